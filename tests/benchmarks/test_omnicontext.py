import json
import re

import pytest
import yaml
from PIL import Image

from tests.backends.server import Server, completion, error
from tests.benchmarks.support import read_lines, sprites_context, write_lines
from tests.commands import sets, vacot, vacot_json
from vacot_agent.benchmarks.omnicontext.benchmark import TASKS, OmniContext
from vacot_agent.benchmarks.omnicontext.rubrics import load_judge
from vacot_agent.images import digest, load_image


class Bench:
    """The painter draws, and a server judges: `marks` gives PF and SC for a key."""

    def __init__(self, folder, server):
        self.folder, self.out, self.server, self.marks = folder, folder / "out", server, {}
        loop = {"generator": {"kind": "painter", "mistakes": 0}, "reasoner": {"kind": "checker"}}
        (folder / "painter.yaml").write_text(yaml.safe_dump(loop | {"loop": {"max_edits": 0}}))
        (folder / "judge.yaml").write_text(yaml.safe_dump({"reasoner": server.config("openai", reasks=0)}))
        server.work = self.reply

    def given(self, tasks):
        self.rows = sprites_context(self.folder, tasks)
        return self

    def reply(self, request):
        text = request.body["messages"][0]["content"][-1]["text"]
        references = list(map(digest, request.images[:-1]))
        key = next(row["key"] for row in self.rows if row["instruction"] in text and self.shows(row, references))
        score = self.marks.get(key, (10, 10))["very same" in text]
        return completion(json.dumps({"reasoning": "<script>so \x1b[2J", "score": score}))

    def shows(self, row, references):
        return [digest(load_image(self.folder / name)) for name in row["input_images"]] == references

    def arguments(self, *more, judge="judge.yaml"):
        source = write_lines(self.folder / "rows.jsonl", self.rows)
        options = ["--config", self.folder / "painter.yaml", "--size", "96x48", "--out", self.out]
        return ["eval", "omnicontext", source, *options, *(["--judge", self.folder / judge] if judge else []), *more]

    def run(self, *more, **options):
        result = vacot(*self.arguments(*more, **options), "--json")
        return result.exit_code, json.loads(result.stdout)

    def official(self, pattern):
        return sorted(
            path.relative_to(self.out / "official").as_posix() for path in self.out.glob(f"official/{pattern}")
        )

    def drawn(self):
        return len(list(self.out.glob("batch/runs/*/*")))


@pytest.fixture
def bench(tmp_path):
    with Server() as server:
        yield Bench(tmp_path, server)


def row_of(summary, name):
    [found] = (dict(zip(t[0], row, strict=True)) for t in summary["tables"].values() for row in t if row[0] == name)
    return found


def test_the_papers_six_tasks_are_averaged_as_the_official_statistics_do(bench):
    bench.given([*TASKS, "multi_character", "multi_object"]).marks = {"k0": (9, 4), "k8": (2, 8), "k3": (7, 0)}
    bench.rows[-1]["instruction_language"] = "cn"
    status, summary = bench.run()
    assert (status, summary["counts"]["scored"]) == (0, 7)
    ours, margin = row_of(summary, "this run"), row_of(summary, "  +/- (95%)")
    assert ours["multi char."] == 5  # the mean of the roots, 6 and 4, and not the root of 5.5 x 6
    assert (ours["multi mean"], ours["mean"]) == pytest.approx((25 / 3, 45 / 6))
    assert (margin["multi char."], margin["mean"]) == (pytest.approx(1.96), None)
    assert [row_of(summary, f"{name}, this run")["multi char."] for name in ("PF", "SC")] == [5.5, 6]
    paper = row_of(summary, "VACoT (published)")
    assert (paper["multi mean"], paper["mean"]) == pytest.approx((8.44, 8.26), abs=0.005)

    assert "vacot/fullset/multi_character/k8.png" in bench.official("*/fullset/*/*")
    assert (len(bench.official("*/fullset/*/*")), bench.official("*/gpt4dot1")) == (7, [])
    [scores] = bench.out.glob("official/vacot/judge-*/multi_character/score.jsonl")
    assert [(line["key"], line["PF_score"], line["SC_score"]) for line in read_lines(scores)] == [
        ("k0", 9, 4),
        ("k8", 2, 8),
    ]
    page = (bench.out / "index.html").read_text()
    assert "&lt;script&gt;so" in page and "<script>so" not in page
    assert all((bench.out / link).is_file() for link in re.findall(r'(?:href|src)="((?:batch|thumb).*?)"', page))


def test_the_judge_sees_the_image_last_and_the_setting_only_in_a_scene(bench):
    for task in bench.given(["multi_object", "scene_object"]).rows:
        bench.server.requests.clear()
        bench.run("--task", task["task_type"])
        image = Image.open(bench.out / "official/vacot/fullset" / task["task_type"] / f"{task['key']}.png")
        assert [digest(request.images[-1]) for request in bench.server.requests] == [digest(image)] * 2
        about_setting = sum("is the setting" in json.dumps(request.body) for request in bench.server.requests)
        assert about_setting == (task["task_type"] == "scene_object")


@pytest.mark.parametrize("unreadable", [11, "seven"])
def test_gaps_are_counted_and_never_scored_and_a_rerun_fills_only_them(bench, unreadable):
    bench.given(["multi_object"] * 3 + ["scene_object"]).marks = {"k0": (4, 4), "k1": (10, unreadable)}
    bench.rows[3]["input_images"], whole = ["lost.png"] * 3, bench.rows[3]["input_images"]
    tasks = ["--task", "multi_object", "--task", "scene_object"]
    status, summary = bench.run(*tasks)
    assert (status, summary["counts"]) == (1, {"images": 4, "scored": 2, "missing": 1, "unreadable": 1, "unjudged": 0})
    assert row_of(summary, "this run") == {"": "this run", "multi object": 7, "scene object": None, "mean": None}
    assert [gap["status"] for gap in summary["gaps"]] == ["unreadable", "missing"]
    assert "INCOMPLETE" in summary["headline"] and "lost.png" in (bench.out / "index.html").read_text()

    bench.rows[3]["input_images"], bench.marks = whole, {}
    bench.server.requests.clear()
    status, summary = bench.run(*tasks)
    assert (status, row_of(summary, "this run")["mean"], len(bench.server.requests), bench.drawn()) == (0, 9, 4, 4)


def test_a_row_that_changes_is_judged_again_and_one_that_breaks_leaves_no_old_image(bench):
    bench.given(["multi_object"] * 3).run()
    bench.rows[0] = bench.rows.pop() | {"key": "k0"}
    bench.rows[1]["instruction"], bench.marks = "", {"k0": (1, 1)}
    _, summary = bench.run()
    assert row_of(summary, "this run")["multi object"] == 1
    assert bench.official("*/fullset/*/k[01].png") == ["vacot/fullset/multi_object/k0.png"]


def test_images_are_drawn_once_for_any_number_of_judges(bench):
    status, summary = bench.given(["multi_object"]).run(judge=None)
    assert (status, summary["counts"]["unjudged"], list(summary["tables"])) == (0, 1, ["Coverage"])
    assert len(bench.official("*/fullset/*/*")) == 1
    for more in ([], sets(judge__model="another"), sets(judge__timeout=9)):
        bench.run(*more)
    assert [request.body["model"] for request in bench.server.requests] == ["some-model"] * 2 + ["another"] * 2
    assert (len(bench.official("*/judge-*")), bench.drawn()) == (2, 1)


def test_a_spent_quota_stops_the_judge_and_the_images_are_still_laid_out(bench):
    bench.given(["multi_object"]).server.script = [error(429, "insufficient_quota")] * 2
    status, summary = bench.run()
    assert (status, list(summary), len(bench.official("*/fullset/*/*"))) == (1, ["error"], 1)
    assert json.loads((bench.out / "summary.json").read_text())["counts"]["unjudged"] == 1


@pytest.mark.parametrize(("mistakes", "right"), [(0, True), (1, False)])
def test_a_reasoner_that_reads_no_rubric_judges_by_its_checklist(bench, mistakes, right):
    arguments = bench.given(["multi_object"] * 3).arguments(*sets(generator__mistakes=mistakes), judge="painter.yaml")
    summary = vacot_json(*arguments)
    assert (row_of(summary, "this run")["multi object"] == 10) == right
    assert "checker, with a checklist" in summary["headline"]


def test_a_generator_that_reasons_is_a_judge_with_its_own_weights(tmp_path):
    (tmp_path / "mine.yaml").write_text("generator: {kind: bagel, model: me/tuned}")
    config = load_judge(str(tmp_path / "mine.yaml"), ["judge.device=cpu"]).reasoner.config
    assert (config.model, config.device) == ("me/tuned", "cpu")


def test_two_ranks_share_the_work_and_give_one_table(bench, monkeypatch):
    bench.given(["multi_object"] * 3).marks = {"k1": (1, 1)}
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in "10":
        monkeypatch.setenv("RANK", rank)
        printed = vacot(*bench.arguments("--json")).stdout
        assert bool(printed) == (rank == "0")
    summary = json.loads(printed)
    assert (row_of(summary, "this run")["multi object"], len(bench.server.requests), bench.drawn()) == (7, 6, 3)
    for ledger in ("batch/ledger", "scores/*/ledger"):
        assert [len(read_lines(path)) for path in sorted(bench.out.glob(f"{ledger}/*.jsonl"))] == [2, 1]


def test_a_saved_dataset_and_a_parquet_file_hold_their_images(bench, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", bench.folder / "cache")
    rows = bench.given(["multi_object", "scene_object"]).rows
    pictures = [[load_image(bench.folder / name) for name in row["input_images"]] for row in rows]
    features = {name: datasets.Value("string") for name in rows[0]} | {"input_images": datasets.List(datasets.Image())}
    held = [row | {"input_images": images} for row, images in zip(rows, pictures, strict=True)]
    table = datasets.Dataset.from_list(held, datasets.Features(features))
    datasets.DatasetDict(train=table).save_to_disk(bench.folder / "saved")
    table.to_parquet(bench.folder / "rows.parquet")
    for name in ("saved", "rows.parquet"):
        cases = OmniContext(str(bench.folder / name)).cases
        assert [list(map(load_image, case.references())) for case in cases] == pictures


def test_a_key_is_only_ever_a_files_name(bench):
    bench.given(["multi_object"]).rows[0]["key"] = "../../up"
    assert bench.run(judge=None)[0] == 0
    assert bench.official("**/*.png") == ["vacot/fullset/multi_object/%2E.%2F..%2Fup.png"]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"task_type": "../multi_object"}, [], "line 2: task_type: unknown task"),
        ({"key": "K0"}, [], "line 2: its key is taken by"),
        ({"input_images": None}, [], "line 2: it needs a list of `input_images`"),
        ({}, ["--task", "mutli"], "did you mean 'multi'"),
        ({}, ["--task", "scene"], "no English row of scene_character"),
        ({}, ["--size", "1024x1024"], "its size is 96x48"),
        ({}, sets(judge__modle="x"), "did you mean 'model'"),
        ({}, sets(judge__api_key_env="VACOT_UNSET_KEY"), "needs a key"),
    ],
)
def test_bad_input_is_one_line_before_anything_is_drawn(bench, change, options, message):
    bench.given(["multi_object"] * 2).rows[1] |= change
    result = vacot(*bench.arguments(*options))
    assert (result.exit_code, result.stderr.count("\n"), bench.out.exists()) == (2, 1, False)
    assert message in result.stderr


def test_a_folder_holds_one_experiment(bench):
    shown = vacot(*bench.given(["multi_object"]).arguments("--task", "multi_object")).stdout
    assert re.search(r"this run +10\.00 +10\.00\n.* - +-\nBAGEL \(published\) +6\.64 +6\.64\n", shown)
    for options, message in [
        (sets(loop__max_edits=1), "another benchmark, config"),
        (["--seed", "1"], "another benchmark, config"),
        (["--out", bench.folder], "holds other files"),
    ]:
        status, summary = bench.run(*options)
        assert (status, message in summary["error"], bench.drawn()) == (2, True, 1)
