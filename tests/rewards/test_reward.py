import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from PIL import Image, ImageFilter, ImageOps
from skimage import data

from tests.rewards.fakes import BAG, FIDO, RECIPE, REX, STRAY, TOM, Hue, Squares, picture, request
from vacot_agent.checklist import Item
from vacot_agent.errors import BackendError, ConfigError, RequestError
from vacot_agent.rewards import Detection, IdentityReward, Reward, load_recipe, matching
from vacot_agent.rewards.boxes import merge
from vacot_agent.rewards.captions import caption, guess_checklist, pieces
from vacot_agent.rewards.copying import copied, penalised, thumbnail
from vacot_agent.rewards.labels import labels_for
from vacot_agent.transcript import Transcript

ROOT = Path(__file__).parents[2]
DOG = request([picture(REX)], "the dog in image_1")
PASTED = 0.86  # a perfect copy keeps the threshold, 0.8, and 30% of the rest


def reward(*overrides):
    return Reward(load_recipe(RECIPE, overrides))


def values(score):
    return [item.value for item in score.items]


def test_the_same_subject_beats_a_look_alike_and_a_missing_one_scores_the_minimum():
    images = [picture(BAG, each, seed=1) for each in (REX, FIDO, STRAY, BAG)] + [picture()]
    same, close, far, missing, empty = reward().score(DOG, images)
    assert same.total == pytest.approx(1, abs=1e-3)
    assert same.total > close.total > far.total > missing.total == empty.total == 0
    assert missing.items[0].status == "missing"
    assert [(crop.reference, round(crop.box[0] * 192)) for crop in same.items[0].crops] == [(1, 8), (None, 72)]


def test_a_subject_missing_from_its_reference_is_left_out_for_the_whole_group():
    transcript = request([picture(REX), picture(BAG)], "the dog in image_1", "the cat in image_2")
    for score in reward().score(transcript, [picture(REX, TOM, seed=1), picture(REX, seed=2)]):
        assert [item.status for item in score.items] == ["found", "not_in_reference"]
        assert score.total == score.items[0].value


def test_two_subjects_cannot_claim_one_box():
    transcript = request([picture(REX), picture(FIDO)], "the dog in image_1", "the dog in image_2")
    one, swapped = reward().score(transcript, [picture(FIDO, seed=1), picture(FIDO, REX, seed=1)])
    assert values(one) == pytest.approx([0, 1], abs=1e-3)
    assert values(swapped) == pytest.approx([1, 1], abs=1e-3)


def test_two_subjects_of_one_reference_get_a_box_each():
    transcript = request([picture(REX, STRAY)], "the first dog in image_1", "the second dog in image_1")
    [score] = reward().score(transcript, [picture(STRAY, REX, seed=1)])
    assert values(score) == pytest.approx([1, 1], abs=1e-3)


def test_several_photos_of_one_subject_count_by_the_nearest():
    transcript = request([picture(REX), picture(STRAY)], "the dog in image_1 and image_2")
    [score] = reward().score(transcript, [picture(STRAY, seed=1)])
    assert score.total == pytest.approx(1, abs=1e-3)


def test_a_paste_loses_to_a_new_picture_and_beats_a_wrong_subject():
    pasted, drawn, wrong = reward().score(DOG, [picture(REX, TOM), picture(REX, TOM, seed=1), picture(STRAY, seed=1)])
    assert pasted.items[0].similarity >= drawn.items[0].similarity
    assert 0.3 < wrong.total < pasted.total == pytest.approx(PASTED) and drawn.total > 0.99


@given(*[st.floats(0, 1)] * 5)
def test_no_penalty_puts_a_subject_that_passes_below_one_that_fails(one, other, share, other_share, threshold):
    assume(one >= threshold > other)
    assert penalised(one, share, threshold) >= penalised(other, other_share, threshold) - 1e-12


@pytest.mark.parametrize(
    "disguise",
    [
        ImageOps.mirror,
        lambda image: image.resize((150, 190)),
        lambda image: image.crop((60, 20, 420, 290)),
        lambda image: ImageOps.expand(image, 70, "grey"),
        lambda image: image.point(lambda value: value * 0.6).filter(ImageFilter.GaussianBlur(1.5)),
    ],
)
def test_a_paste_is_seen_through_a_disguise(disguise):
    cat = Image.fromarray(data.chelsea())
    assert copied(thumbnail(cat), disguise(cat)) > 0.6
    assert copied(thumbnail(Image.fromarray(data.coffee())), disguise(cat)) == 0


def test_a_paste_is_seen_though_the_detector_boxes_only_part_of_it():
    cat = Image.fromarray(data.chelsea())
    assert copied(thumbnail(cat), cat, box=(0, 0, 0.65, 1)) > 0.6


@pytest.mark.parametrize("size", [(1, 1), (2000, 3), (64, 64)])
def test_flat_and_thin_pictures_are_not_pastes(size):
    flat = Image.new("RGB", size, "red")
    assert copied(thumbnail(flat), flat) == 0


def test_an_attribute_shares_its_box_and_may_be_copied_exactly():
    logo = Item(check_type="attribute", source="the mark on the dog in image_1")
    reference, elsewhere = picture(REX, TOM, TOM), picture(BAG, BAG, BAG, seed=1)
    elsewhere.paste(reference.crop((0, 0, 64, 64)))
    among_others, whole_copy = reward().score(request([reference], "the dog in image_1", logo), [elsewhere, reference])
    assert values(among_others) == pytest.approx([PASTED, 1])
    assert values(whole_copy) == pytest.approx([PASTED, PASTED])


def test_scenes_and_styles_compare_whole_pictures_without_the_detector():
    scorer, style = reward("style.weight=3"), Item(check_type="style", source="image_2")
    transcript = request([picture(TOM, TOM), picture(BAG, BAG)], "the scene in image_1", style)
    [score] = scorer.score(transcript, [picture(TOM, BAG, seed=1)])
    half = 0.5**0.5 / 2
    assert score.terms == pytest.approx({"identity": half, "style": 3 * half}, abs=0.02)
    assert score.total == sum(score.terms.values())
    assert scorer.detector.seen == []


def test_a_term_with_no_weight_is_left_out_and_never_loaded():
    transcript = request([picture(REX)], "the dog in image_1", Item(check_type="style", source="image_1"))
    [score] = reward("style={weight: 0, model: no/such-model}").score(transcript, [picture(REX, seed=1)])
    assert score.items[1].status == "off" and list(score.terms) == ["identity"]


def test_a_subject_that_the_detector_cannot_name_is_found_by_its_looks():
    transcript = request([picture(TOM, BAG, TOM)], "the gadget in image_1")  # the middle one is the most prominent
    found, missing = reward().score(transcript, [picture(BAG, REX, seed=1), picture(TOM, REX, seed=1)])
    assert found.total > 0.99 and missing.items[0].status == "missing"


def test_references_are_seen_once_across_threads_and_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(matching, "CACHED_REFERENCES", 1)
    scorer = reward()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda seed: scorer.score(DOG, [picture(REX, seed=seed)] * 2), range(1, 5)))
    assert scorer.detector.seen.count(DOG.references[0]) == 1 and scorer.embedder.count == 1 + 8
    for transcript in (request([picture(TOM)], "the cat in image_1"), DOG):
        scorer.score(transcript, [picture()])
    assert scorer.detector.seen.count(DOG.references[0]) == 2


def test_embeddings_that_are_not_finite_are_a_fault():
    class Broken(Hue):
        def embed(self, images):
            return np.full((len(images), 3), np.nan)

    with pytest.raises(BackendError, match="not finite"):
        Reward(RECIPE, embedder=Broken()).score(DOG, [picture(REX)])


def test_compare_gives_a_float_and_warns_of_a_reference_without_the_subject(tmp_path):
    identity = IdentityReward(detector=Squares(), embedder="tests.rewards.fakes:Hue")
    picture(REX).save(tmp_path / "rex.png")
    assert identity.compare(tmp_path / "rex.png", picture(TOM, REX, seed=1), "dog") == pytest.approx(1, abs=1e-3)
    with pytest.warns(UserWarning, match="not found in the reference"):
        assert identity.compare(picture(BAG), picture(REX), "dog") == 0
    with pytest.raises(RequestError, match="name the subject"):
        identity.compare(picture(REX), picture(REX), " ")


def test_the_term_in_the_docs_runs(tmp_path):
    section = (ROOT / "docs/rewards.md").read_text().partition("## Your own term")[2]
    code, recipe = (re.search(rf"```{kind}\n(.*?)```", section, re.S)[1] for kind in ("python", "yaml"))
    (tmp_path / "sharpness.py").write_text(code)
    (tmp_path / "sharp.yaml").write_text(recipe)
    cat = Image.fromarray(data.chelsea())
    scorer = Reward(load_recipe(tmp_path / "sharp.yaml", ["clip.weight=0"]))
    sharp, blurred = scorer.score(Transcript("a cat"), [cat, cat.filter(ImageFilter.GaussianBlur(3))])
    assert 0.2 >= sharp.terms["sharpness"] == sharp.total > 2 * blurred.total


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("identiy.weight=1", "did you mean 'identity'"),
        ("identity.weight=-1", "greater than or equal to 0"),
        ("custom.clip.function=a:b", "name is taken"),
        ("custom.mine.function=sharpness", "package.module:name"),
        ("custom.mine.function=no_such_module:f", "cannot import no_such_module:f"),
        ("custom.mine.function=no_such_file.py:f", "cannot import no_such_file.py:f"),
        ("custom.mine.function=tests.rewards.fakes:too_few", "one number for each of the 2 images"),
        ("identity.detector=tests.rewards.fakes:Hue", "must make a vacot_agent.rewards.Detector"),
    ],
)
def test_a_bad_recipe_is_one_line(override, message):
    with pytest.raises(ConfigError, match=message) as caught:
        reward(override).score(DOG, [picture(), picture()])
    assert "\n" not in str(caught.value)


def test_the_ready_recipes_load_and_hold_the_rows_of_table_7():
    terms = {path.stem: set(load_recipe(path.stem).weights) for path in (ROOT / "rewards").glob("*.yaml")}
    assert terms["objsim"] == {"identity"}
    assert terms["objsim-clip"] == {"identity", "clip"}
    assert terms["objsim-clip-pickscore"] == {"identity", "clip", "pickscore"}
    assert terms["full"] == {"identity", "attribute", "style", "clip"}


def test_making_a_reward_does_not_import_torch():
    code = "import sys, vacot_agent.rewards as r; r.Verifier(); r.IdentityReward(); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)


def test_a_detectors_boxes_become_one_per_object():
    dog = Detection((0.1, 0.1, 0.5, 0.9), {"dog": 0.9}, 0.9)
    without_legs = Detection((0.1, 0.1, 0.5, 0.5), {"dog": 0.8}, 0.8)
    its_bag = Detection((0.1, 0.5, 0.5, 0.9), {"bag": 0.7}, 0.7)
    faintly_a_cat = Detection((0.1, 0.1, 0.5, 0.85), {"cat": 0.01}, 0.01)
    noise = Detection((0.6, 0.6, 0.9, 0.9), {"cat": 0.1}, 0.1)
    merged = merge([noise, faintly_a_cat, its_bag, without_legs, dog], threshold=0.3)
    assert merged == [Detection(dog.box, {"dog": 0.9, "cat": 0.01}, 0.9), its_bag]


@pytest.mark.parametrize(
    ("subject", "labels"),
    [
        ("the brown Dogs", {"dog"}),
        ("the dog backpack", {"backpack"}),
        ("the woman with a backpack", {"person"}),
        ("the phone", {"cell phone"}),
        ("the dog plushie", set()),
        ("the toy dog", set()),
    ],
)
def test_a_phrase_names_labels_by_its_head_noun(subject, labels):
    assert labels_for(subject, ["dog", "backpack", "person", "cell phone"]) == labels


@pytest.mark.parametrize(
    ("prompt", "words"),
    [
        ("the dog in Image 1 wears image_2", "the dog wears the hat"),
        ("the dog from image_1 and image_2 runs", "the dog runs"),
        ("image_1 sleeps", "the dog sleeps"),
        ("image_3", "an image"),
    ],
)
def test_clip_is_not_shown_image_numbers(prompt, words):
    checklist = request([], "the dog in image_1", "the hat in image_2").checklist
    assert caption(Transcript(prompt, checklist=checklist)) == words


@pytest.mark.parametrize("text", ["One two three. " * 30, "word " * 100, "犬" * 300])
def test_a_long_prompt_is_cut_into_pieces_that_fit_and_none_is_lost(text):
    parts = pieces(text, len, 75)
    assert max(map(len, parts)) <= 75 and "".join(parts).replace(" ", "") == text.replace(" ", "")


@pytest.mark.parametrize(
    ("prompt", "items"),
    [
        (
            "A photo of the red dog in image_1 on a sofa, in the style of Image 2",
            ["identity of the red dog in image_1", "the style of image_2"],
        ),
        ("The dog in image_1 and image_2 runs", ["identity of the dog in image_1 and image_2"]),
        ("Alice from image_1 hugs image_2's dog", ["identity of Alice in image_1", "identity of the dog in image_2"]),
        (
            "the woman with a hat in image_1 holds my bag shown in image_2",
            ["identity of the woman with a hat in image_1", "identity of the bag in image_2"],
        ),
        (
            "the man on the left (image 1) with the pose of image_2",
            ["identity of the man on the left in image_1", "attribute of the pose in image_2"],
        ),
        (
            "make the vase in image_1 blue",
            [
                "identity of the vase in image_1 (the vase, apart from its colour)",
                "identity of the main subject in image_2",
            ],
        ),
        (
            "the dog in image_1 in red boots, and a photo of image_2",
            ["identity of the dog in image_1", "identity of the main subject in image_2"],
        ),
        (
            "the dog in image_1 with the cat in image_2",
            ["identity of the dog in image_1", "identity of the cat in image_2"],
        ),
    ],
)
def test_a_checklist_is_guessed_from_a_prompts_phrases(prompt, items):
    assert list(map(str, guess_checklist(prompt, 2))) == items
