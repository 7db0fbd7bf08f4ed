"""Named subjects: the library, `@name` in a request, and checks that are planned once."""

import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFilter
from skimage import data

from tests.backends.server import Server
from tests.commands import vacot, vacot_json
from tests.fakes import HashPainter, ScriptedJudge, plain, snapshot, swatch
from vacot_agent import RequestError, build_graph, check, load_image, resume
from vacot_agent.batch import Batch
from vacot_agent.runs.folder import RunFolder
from vacot_agent.sprites.sampling import sample_request
from vacot_agent.subjects import Library
from vacot_agent.subjects.naming import names_in


@pytest.fixture(autouse=True)
def library(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    library = Library()
    library.add("Bruno", [swatch(color) for color in ("red", "maroon", "pink", "orange")], notes="the red\ncollar")
    library.add("luna", swatch("blue"))
    library.add("storybook", swatch("green"), kind="style")
    return library


def run(prompt, judge=None, painter=None, **request):
    graph = build_graph(plain(), generator=painter or HashPainter(), reasoner=judge or ScriptedJudge([True]))
    return graph.invoke({"prompt": prompt, "seed": 0, **request})


def checks(out):
    return list(map(str, out["checklist"][:-1]))


def test_names_become_references_and_several_photos_make_one_check():
    painter = HashPainter()
    out = run("@bruno and @Luna share @bruno's picnic, in the style of @storybook.", painter=painter)
    assert painter.calls[0][0].prompt == (
        "image_1 (the same as image_2, image_3; keep: the red collar) and image_4 share image_1's picnic, "
        "in the style of image_5."
    )
    assert checks(out) == [
        "identity of the thing in image_1, image_2, image_3",
        "identity of the thing in image_4",
        "style of image_5",
        "attribute of the red collar, as on the thing in image_1, image_2, image_3 (the thing)",
    ]


def test_a_subject_is_planned_once_until_it_changes(library):
    judge = ScriptedJudge([True])
    for prompt in ("@luna sleeps", "@luna runs", "image_1 meets @luna"):
        out = run(prompt, judge, images=[swatch("white")] * prompt.count("image_1"))
    assert (judge.plans, library.get("luna").description) == (2, "the thing")  # luna, and the unnamed reference
    assert [item.images for item in out["checklist"]] == [[1], [2], []]
    library.add("luna", swatch("navy"), replace=True)
    run("@luna", judge)
    assert judge.plans == 3


def test_a_change_that_the_prompt_asks_for_is_not_held_against_a_subject_or_kept():
    judge = ScriptedJudge([True])
    judge.amend = lambda seen, _: [item.model_copy(update={"changes": "its colour"}) for item in seen.checklist[:1]]
    changed = run("@luna, dyed red, with @bruno", judge)["checklist"]
    assert [item.changes for item in changed if item.check_type == "identity"] == ["its colour", ""]
    assert run("@luna")["checklist"][0].changes == ""


def test_only_as_many_photos_are_sent_as_the_generator_takes():
    def choose_size(requested, shape, references):
        if references > 3:
            raise RequestError("too many")
        return 8, 8

    painter = HashPainter()
    painter.choose_size = choose_size
    assert [part.images for part in RunFolder(run("@bruno @luna", painter=painter)["run_dir"]).request.cast] == [
        [1, 2],
        [3],
    ]


def test_the_sharpest_photo_leads_and_a_folders_other_files_are_left_out(library, tmp_path):
    (folder := tmp_path / "my photos").mkdir()
    sharp = Image.fromarray(data.chelsea())
    for name, photo in {
        "a.JPG": sharp.filter(ImageFilter.GaussianBlur(3)),
        "b.png": sharp,
        "b copy.png": sharp,
        "c.png": sharp.reduce(6),
    }.items():
        photo.save(folder / name)
    for name in ("Thumbs.db", "._a.JPG", "notes.txt"):
        (folder / name).write_text("not a photo")
    photos = library.add("cat", folder).photos
    assert (len(photos), load_image(photos[0])) == (3, sharp)


def test_a_run_keeps_its_own_copy_and_an_edit_can_use_its_names(library):
    out = run("@luna at sea")
    before = snapshot(out["run_dir"] / "inputs")
    assert (library.remove("luna") / "photo_1.png").is_file()
    backends = {"generator": HashPainter(), "reasoner": ScriptedJudge([True])}
    assert resume(out["run_dir"], edit="give @luna a hat", **backends)["rounds"][1].instruction == "give image_1 a hat"
    assert snapshot(out["run_dir"] / "inputs") == before
    with pytest.raises(RequestError, match="@bruno is not in this run, whose subjects are: luna"):
        resume(out["run_dir"], edit="add @bruno", **backends)


def test_a_folder_can_be_moved_and_renamed_and_a_later_format_is_refused(library, tmp_path):
    moved = shutil.move(library.folder / "luna", tmp_path / "elsewhere" / "Moon")
    assert load_image(Library(moved.parent).get("moon").photos[0]) == swatch("blue")
    for change, message in (({"format": 3}, "upgrade"), ({"photos": ["../../secret.png"]}, "photos.0")):
        (moved / "subject.json").write_text(json.dumps({"photos": ["photo_1.png"], **change}))
        with pytest.raises(RequestError, match=message):
            Library(moved.parent).get("moon")


@pytest.mark.parametrize("images", [["rex=a.png", "a.png", "Rex=a=b.png"], {"rex": ["a.png", "a=b.png"]}])
def test_a_name_for_one_request(images):
    for name in ("a.png", "a=b.png"):
        swatch().save(name)
    out = run("@rex and @luna", images=images)
    rex = [1, 3] if isinstance(images, list) else [1, 2]
    assert [item.images for item in out["checklist"]][:: len(images) - 1 or 1][:2] == [rex, [max(rex) + 1]]
    assert RunFolder(run("image_1", images=["a=b.png"])["run_dir"]).request.cast == []  # a file of that name wins


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("mail bob@shop.com or bob+x@luna.org", []),
        ('a sign that says "follow @handle now" held by @luna', ["luna"]),
        ("“@handle” and '@other' and \u2018@third\u2019", []),
        ("@bruno's hat and @luna's scarf, at the kids' party", ["bruno", "luna"]),
        ("medium.com/@writer, @shop.com, @ 5pm, @2x", []),
        ("(@mr-fox), @zoë and 和@小白", ["mr-fox", "zoë", "小白"]),
    ],
)
def test_what_is_a_name(text, names):
    assert names_in(text) == names


@given(st.text("@ab \"'._-\n", max_size=12))
def test_quoted_text_is_never_a_name(text):
    assert names_in('say "' + text.replace('"', "").replace("\n", "") + '"') == []


def test_a_check_takes_a_name():
    out = check(swatch(), prompt="@bruno on a beach", config=plain() | {"reasoner": {"kind": "measurement"}})
    assert out["checklist"][0].images == [1, 2, 3]
    assert "<title>@bruno on a beach" in (out["run_dir"] / "report.html").read_text()
    swatch().save("picture.png")
    done = vacot("check", "picture.png", "--prompt", "@bruno on a beach", "--set", "loop.verify=null")
    assert "Not checked: identity of the main subject in @bruno (" in done.stdout


def test_an_unknown_name_suggests_the_nearest(tmp_path):
    with pytest.raises(RequestError, match=r"did you mean '@bruno'.*in quotes"):
        run("@burno sleeps")
    assert not (tmp_path / "runs").exists()


def test_a_batch_redoes_only_the_rows_of_a_subject_that_changed(library, tmp_path):
    (tmp_path / "shots").mkdir()
    swatch().save(tmp_path / "shots/mug.png")
    (tmp_path / "shots/rows.csv").write_text("id,prompt,images\na,@luna,\nb,@bruno with @mug,mug=mug.png\nc,@nobody,\n")

    def drawn():
        painter = HashPainter()
        result = Batch("shots/rows.csv", "out", plain(), generator=painter, reasoner=ScriptedJudge([True])).run()
        assert [row.status for row in result.rows] == ["satisfied", "satisfied", "invalid"]
        return len(painter.calls)

    assert (drawn(), drawn()) == (2, 0)
    library.add("luna", swatch("navy"), replace=True)
    assert drawn() == 1


def test_a_language_model_is_shown_a_known_subject_no_more_to_plan():
    with Server() as server:
        graph = build_graph(plain() | {"reasoner": server.config("openai")}, generator=HashPainter())
        for _ in range(2):
            out = graph.invoke({"prompt": "@luna on a beach"})
    asked = [request.body["response_format"]["json_schema"]["schema"]["properties"] for request in server.requests]
    assert (sum("keep" in keys for keys in asked), checks(out)) == (1, ["identity of the dog in image_1"])


def test_the_commands_in_the_practice_world():
    sample = next(each for each in (sample_request(0, n) for n in range(20)) if len(each.references) == 2)
    for name, image in zip(("pip", "moss"), sample.references, strict=True):
        image.save(f"{name}.png")
    assert "@pip: subject, 1 photo" in vacot("subject", "add", "pip", "pip.png").stdout
    prompt = sample.prompt.replace("image_1", "@pip").replace("image_2", "@moss")
    painter = ["--set", "generator={kind: painter, mistakes: 0}", "--set", "reasoner.kind=checker"]
    out = vacot_json("run", prompt, "-i", "moss=moss.png", *painter)
    assert (out["stop_reason"], load_image(out["image"])) == ("satisfied", sample.target)
    assert [each["name"] for each in vacot_json("subject", "list")["subjects"]] == ["bruno", "luna", "pip", "storybook"]
    assert "keep: the red collar" in vacot("subject", "show", "@bruno").stdout
    assert vacot("subject", "remove", "pip").exit_code == 0
    for arguments, message in (
        (["add", "luna", "pip.png"], "--replace"),
        (["add", "../up", "pip.png"], "cannot be a name"),
        (["add", "new", "pip.png", "lost.png"], "no such file"),
        (["show", "pip"], "unknown subject"),
    ):
        done = vacot("subject", *arguments)
        assert (done.exit_code, message in done.stderr) == (2, True)
