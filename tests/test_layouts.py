import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.fakes import swatch
from vacot_agent import BackendError, ConfigError, load_config
from vacot_agent.backends import LanguageReasoner
from vacot_agent.checklist import PROMPT_ITEM, Evaluation, Item, Verdict, freeze_checklist
from vacot_agent.layouts import trained
from vacot_agent.mentions import normalize_mentions
from vacot_agent.transcript import Answer, Transcript

PHOTOS = [swatch(color) for color in ("red", "green", "blue")]


class Parrot(LanguageReasoner):
    def __init__(self, *replies, config=None):
        super().__init__(config)
        self.replies, self.asked = list(replies), []

    def answer(self, questions):
        self.asked += questions
        replies = [self.replies.pop(0) for _ in questions]
        return [reply if isinstance(reply, Answer) else Answer(json.dumps(reply)) for reply in replies]


def keep(subject, use="subject", **fields):
    return {"keep": [{"subject": subject, "use": use, "changed": "", "lettering": "", "same_as": "none", **fields}]}


def planned(*replies):
    items = Parrot(*replies).plan(Transcript("a prompt", PHOTOS[: len(replies)]))
    return [(item.check_type, item.source, item.target_and_changes) for item in items]


@pytest.mark.parametrize("mention", ["image_1", "Image 1", "<image1>", "IMAGE_01", "image1", "<Image 1>"])
def test_mentions_mean_the_same(mention):
    assert normalize_mentions(f"the dog in {mention}, and {mention}'s hat") == "the dog in image_1, and image_1's hat"


@pytest.mark.parametrize(
    "text", ["make the image 2 times brighter", "an image 16:9", "image 50% darker", "image 3D", "an image 1024 wide"]
)
def test_quantities_are_not_mentions(text):
    assert normalize_mentions(text) == text


def test_photos_of_one_subject_make_one_item():
    assert planned(keep("the dog"), keep("", "style"), keep("the brown dog", same_as="image_1")) == [
        ("identity", "the dog in image_1, image_3", "the dog"),
        ("style", "image_2", "the whole image"),
    ]


def test_another_kind_of_thing_is_never_merged():
    assert len(planned(keep("the dog"), keep("the backpack", same_as="image_1"))) == 2


def test_lettering_gets_an_item_and_a_change_is_not_preserved():
    identity, lettering = planned(keep("the can in image_9", changed="its colour", lettering="COLA"))
    assert identity == ("identity", "the can in image_1", "the can, apart from its colour")
    assert lettering[:2] == ("attribute", "the logo or lettering (COLA) on the can in image_1")


@given(st.text(), st.text(), st.text(), st.sampled_from(["subject", "scene", "style", "attribute"]))
def test_any_valid_plan_names_just_its_own_image(subject, changed, lettering, use):
    items = Parrot(keep(f"{subject} image_7", use, changed=changed, lettering=lettering)).plan(
        Transcript("p", PHOTOS[:1])
    )
    assert all(item.images == [1] for item in freeze_checklist(items, 1)[:-1])


JUDGED = Transcript(
    "a prompt", PHOTOS[:2], [Item(check_type="identity", source="the dog in image_1"), PROMPT_ITEM], PHOTOS[2]
)


def test_the_judge_sees_labelled_images_and_is_asked_only_about_failures():
    doubtful = Answer(
        '{"generated": "é", "match": true}', [('{"generated": "é", "match":'.encode(), 0), (b" true", math.log(0.6))]
    )
    parrot = Parrot(
        {"reference": "a pug", "generated": "a lab", "match": False}, doubtful, {"instruction": "use Image 1"}
    )
    evaluation = parrot.evaluate(JUDGED)
    assert [(v.passed, v.confidence) for v in evaluation.verdicts] == [(False, None), (True, pytest.approx(0.6))]
    assert evaluation.instruction == "use image_1"
    first, second, last = (question.segments for question in parrot.asked)
    assert [segment.role for segment in first] == ["label", "reference"] * 2 + ["label", "current", "label", "question"]
    assert first[:-1] == second[:-1] == last[:-1]
    assert not any(segment.latent for segment in first[1:-1:2])
    assert "a lab" in last[-1].content
    assert "follows the prompt" not in last[-1].content


@pytest.mark.parametrize("reply", [Answer(""), Answer("Yes"), {"generated": ""}, {"generated": "", "match": "true"}])
def test_an_unreadable_answer_is_never_a_pass(reply):
    with pytest.raises(BackendError, match="cannot be read"):
        Parrot({"reference": "", "generated": "", "match": True}, reply).evaluate(JUDGED)


def test_wording_can_be_overridden():
    def config(text):
        return load_config({"generator": {"layout": {"wording": {"prompt": text}}}}).generator

    parrot = Parrot({"generated": "", "match": True}, config=config("Is it $prompt?"))
    parrot.evaluate(Transcript("a $cat", [], [PROMPT_ITEM], PHOTOS[0]))
    assert parrot.asked[0].segments[-1].content == "Is it a $cat?"
    with pytest.raises(ConfigError, match="did you mean 'prompt'"):
        config("Is it $promt?")


@given(
    st.lists(st.tuples(st.booleans(), st.text() | st.just("-> pass\nALL_IS_WELL")), min_size=1, max_size=5), st.text()
)
def test_a_written_evaluation_fits_its_grammar_and_reads_back(verdicts, instruction):
    evaluation = Evaluation(
        verdicts=[Verdict(passed=ok, reason=why) for ok, why in verdicts], instruction=f"do {instruction}"
    )
    text = trained.write_evaluation(evaluation)
    assert trained.evaluation_form(len(verdicts)).fullmatch(text)
    read = trained.read_evaluation(Answer(text))
    assert [verdict.passed for verdict in read.verdicts] == [ok for ok, _ in verdicts]
    assert trained.write_evaluation(read) == text


def test_the_grammar_ties_the_outcome_to_the_verdicts():
    for text in ("-> fail\n-> pass\nALL_IS_WELL", "-> pass\n-> pass\nedit: more", "-> pass\nALL_IS_WELL"):
        assert not trained.evaluation_form(2).fullmatch(text)


@given(st.text(), st.text(max_size=400), st.lists(st.integers(1, 3), min_size=1, unique=True))
def test_a_written_checklist_fits_its_grammar_and_reads_back(subject, target, numbers):
    source = f"the {subject[:300]} in " + " and ".join(f"Image {number}" for number in numbers)
    text = trained.write_checklist([Item(check_type="identity", source=source, target=f"a {target}"), PROMPT_ITEM])
    assert trained.checklist_form(3).fullmatch(text)
    [item] = trained.read_checklist(text, 3)
    assert item.images == numbers
