"""What the Verifier says: of made-up squares, and of real photos with DINOv2-small's published weights."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont, ImageOps
from skimage import data

from tests.rewards.fakes import BAG, RECIPE, REX, STRAY, picture, request
from vacot_agent.checklist import Item
from vacot_agent.errors import BackendError, ConfigError
from vacot_agent.images import load_image
from vacot_agent.rewards import Verifier, load_recipe
from vacot_agent.rewards.boxes import area
from vacot_agent.rewards.faces import opencv
from vacot_agent.rewards.leeway import leeway
from vacot_agent.rewards.looks import Likeness, find_subjects
from vacot_agent.rewards.patches import Patches, unit
from vacot_agent.rewards.people import People
from vacot_agent.rewards.references import read_subject
from vacot_agent.transcript import Transcript

DATA = Path(__file__).parents[3] / "shared/data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="needs the photos in ../shared/data")
DOG = request([picture(REX)], "the dog in image_1")
CAT, COFFEE, WOMAN = (Image.fromarray(photo()) for photo in (data.chelsea, data.coffee, data.astronaut))
NO_FACES = load_recipe("auto", ["identity.faces=null"])


def measure(transcript, image, recipe=NO_FACES):
    return Verifier(recipe).measure(replace(transcript, current=image))


def outcome(measurement):
    return {True: "pass", False: "fail", None: "not checked"}[measurement.verdict.passed] + "!" * measurement.sure


def place(measurement):
    return next((crop.box for crop in measurement.verdict.crops if crop.reference is None), None)


def photo(name):
    return load_image(DATA / f"photos/{name}.jpg")


def test_crops_pass_a_copy_and_tell_a_missing_subject_from_a_different_one():
    same, missing, other = (measure(DOG, picture(color), RECIPE)[0] for color in (REX, BAG, STRAY))
    assert list(map(outcome, (same, missing, other))) == ["pass", "fail!", "fail!"]
    assert same.verdict.score == pytest.approx(1) and place(same) and not place(missing)
    assert missing.instruction.startswith("Add the dog") and other.instruction.startswith("Replace the dog")


@pytest.mark.parametrize(
    "item",
    [
        Item(check_type="identity", source="the dog in image_1", changes="its colour"),
        Item(check_type="identity", source="the scene in image_1"),
        Item(check_type="identity", source="the sunny beach in image_1"),
        Item(check_type="attribute", source="the pose of the dog in image_1"),
    ],
)
def test_what_has_no_threshold_is_scored_and_not_checked(item):
    verdict = measure(request([picture(REX)], item), picture(STRAY), RECIPE)[0].verdict
    assert verdict.passed is None and verdict.reason and 0 < verdict.score < 0.8


def test_the_prompt_item_gets_the_other_terms_which_must_be_finite():
    def recipe(name):
        return RECIPE | {"custom": {"mine": {"function": f"tests.rewards.fakes:{name}", "weight": 2}}}

    verdict = measure(DOG, picture(REX), recipe("prompt_length"))[1].verdict
    assert (verdict.passed, verdict.score) == (None, 2 * len(DOG.prompt))
    with pytest.raises(BackendError, match="not finite"):
        measure(DOG, picture(REX), recipe("not_finite"))


def test_verifiers_share_their_models_and_say_how_to_do_without_one(tmp_path):
    assert Verifier("auto").reward is Verifier(load_recipe("auto")).reward
    with pytest.raises(ConfigError, match=r"cannot load the reward model .*loop\.verify=null"):
        Verifier(load_recipe("auto", [f"identity.embedder={tmp_path}"])).check()


@pytest.mark.parametrize(
    ("prompt", "fields", "allowed"),
    [
        ("on a beach", {"changes": "its pose and position"}, set()),
        ("", {"changes": "its colour, from red to blue"}, {"colour"}),
        ("", {"target": "the blue dog"}, {"colour"}),
        ("", {"target": "the dog on the left"}, set()),
        ("", {"changes": 'the change "make the dog blue"'}, {"colour"}),
        ("", {"changes": "made of glass"}, {"colour", "form"}),
        ("a watercolour of it", {}, {"colour", "form", "face"}),
        ("under neon signs", {}, {"light"}),
        ("the cartoon dog in image_1 runs", {"source": "the cartoon dog in image_1"}, set()),
        ("", {"source": "the main subject in image_1"}, {"doubt"}),
    ],
)
def test_a_request_says_what_may_change(prompt, fields, allowed):
    item = Item(**{"check_type": "identity", "source": "the dog in image_1"} | fields)
    assert {key for key, on in vars(leeway(item, Transcript(prompt, [], [item]), CAT)).items() if on} == allowed


def describe_by_colour(image, side):
    """A stand-in for DINOv2, so that the search can be run on many pictures."""
    pixels = np.asarray(image.resize((side, side)), np.float32) / 255
    features = unit(np.cos(pixels @ np.random.default_rng(0).normal(0, 4, (3, 32)).astype(np.float32)))
    return Patches(features, pixels.sum(-1) + 0.01)


@settings(max_examples=20)
@given(st.lists(st.tuples(st.integers(1, 90), st.integers(1, 90), st.integers(1, 6)), min_size=2, max_size=4))
def test_any_pictures_give_scores_and_boxes_in_range(shapes):
    blocks = (np.random.default_rng(side).integers(0, 256, (side, side, 3), np.uint8) for *_, side in shapes)
    image, *references = (
        Image.fromarray(each).resize(shape[:2], 0) for each, shape in zip(blocks, shapes, strict=True)
    )
    subjects = [[read_subject(each, describe_by_colour)] for each in references]
    found = list(filter(None, find_subjects(subjects, image, describe_by_colour)))
    assert all(0 <= each.similarity() <= 1 for each in found)
    for box in [*(each.found.box for each in found), *(view.close.box for [view] in subjects)]:
        assert min(box) >= 0 and max(box) <= 1 and area(box) > 0


def test_a_small_subject_is_found_and_a_missing_one_has_no_box():
    scene, cat = COFFEE.resize((900, 600)), request([CAT], "the cat in image_1")
    absent = measure(cat, scene)[0]
    scene.paste(ImageOps.mirror(CAT).resize((180, 120)), (700, 460))
    small = measure(cat, scene)[0]
    assert (outcome(absent), place(absent), outcome(small)) == ("fail!", None, "pass")
    assert place(small) == pytest.approx((0.78, 0.77, 0.98, 0.97), abs=0.08)


def test_other_colours_fail_unless_they_were_asked_for():
    blue, asked = Image.merge("RGB", CAT.split()[::-1]), Item(check_type="identity", source="the cat in image_1")
    found = measure(request([CAT], asked), blue)[0]
    assert found.verdict.passed is False and found.instruction == "Give the cat the colours of the cat in image_1."
    assert outcome(measure(request([CAT], asked.model_copy(update={"changes": "its colour"})), blue)[0]) == "pass"


def test_two_subjects_of_one_photo_cannot_be_told_apart_without_a_detector():
    found = measure(request([CAT], "the cat in image_1", "the ball in image_1"), COFFEE)
    assert list(map(outcome, found)) == ["not checked"] * 3


@needs_data
def test_another_view_passes_and_one_dog_does_not_stand_for_two():
    dogs = request([photo("dog/00"), photo("dog2/01")], "the dog in image_1", "the dog in image_2")
    corgi, chow = measure(dogs, photo("dog/02"))[:2]
    assert (outcome(corgi), outcome(chow), place(chow)) == ("pass", "fail!", None)


@needs_data
def test_one_brown_bag_is_told_from_another():
    bag = request([load_image(DATA / "generated/references/handbag.jpg")], "the handbag in image_1")
    kept, other = (
        measure(bag, load_image(DATA / f"generated/images/{n}.jpg"))[0] for n in ("03-mosaic-43", "25-psr-42")
    )
    assert (kept.verdict.passed, other.verdict.passed) == (True, False) and "different" in other.verdict.reason
    assert place(kept)[2] < 0.65  # the backpack beside it is left out


def test_a_person_passes_only_by_the_face_and_a_hat_is_not_failed_for_its_wearer():
    person, faces = request([WOMAN], "the woman in image_1"), "identity.faces.model=tests.rewards.dlib_faces:DlibFaces"
    recipe = load_recipe("auto", [faces])
    assert outcome(measure(person, ImageOps.mirror(WOMAN), recipe)[0]) == "pass"
    assert outcome(measure(request([WOMAN], "the hat in image_1"), COFFEE, recipe)[0]) == "not checked"
    faceless = measure(person, WOMAN)[0]
    assert outcome(faceless) == "not checked" and "identity.faces is off" in faceless.verdict.reason
    assert outcome(measure(person, COFFEE)[0]) == "fail"


def test_a_face_model_that_cannot_be_downloaded_is_not_asked_for_again(monkeypatch):
    calls = []

    def refuse(*arguments, **_):
        calls.append(arguments)
        raise OSError("no network")

    monkeypatch.setattr(opencv, "hf_hub_download", refuse)
    person = request([WOMAN], "the woman in image_1")
    for _ in range(2):
        [match] = People(load_recipe("auto").identity.faces).compare(person.checklist[:1], person, WOMAN)
        assert "cannot be downloaded" in match.reason
    assert len(calls) == 1


def test_a_misspelling_fails_the_subject_and_its_lettering_and_is_named():
    def cup(text):
        image = COFFEE.copy()
        ImageDraw.Draw(image).text((290, 215), text, "white", ImageFont.load_default(40), "mm")
        return image

    logo = Item(check_type="attribute", source="the logo or lettering (MORNING) on the cup in image_1")
    found = measure(request([cup("MORNING")], "the cup in image_1", logo), cup("MORKING"))
    assert [each.verdict.passed for each in found] == [False, False, None]
    assert found[1].verdict.reason == 'the cup reads "MORKING" where image_1 has "MORNING"'
    assert found[0].verdict.score < 0.5 and '"MORNING"' in found[0].instruction


def test_a_look_alike_that_matches_one_of_several_photos_by_chance_fails():
    lucky, poor = (Likeness(None, kind=0.8, detail=detail, sameness=0.7, colour=0.15) for detail in (-0.22, -0.4))
    assert replace(lucky, second=poor).similarity() < 0.5 < replace(lucky, second=lucky).similarity()
