"""What each version of the trained layout does with a person's instructions."""

from dataclasses import replace

import pytest

from tests.fakes import swatch
from vacot_agent.checklist import PROMPT_ITEM, Evaluation, Item, Verdict
from vacot_agent.layouts.trained import TrainedLayout, write_checklist, write_evaluation
from vacot_agent.transcript import Answer, Transcript


def asked(words):
    return Item(check_type="prompt", source=words)


DOG, HAT = Item(check_type="identity", source="the dog in image_1"), Item(check_type="style", source="image_1")
RED, BLUE = asked("make it red"), asked("make it blue")
PASS = Verdict(passed=True)
EDIT = Transcript(
    "a dog\nmake it red",
    [swatch("red")],
    [DOG, RED, PROMPT_ITEM],
    swatch("blue"),
    Evaluation(verdicts=[PASS, Verdict(passed=False), PASS], instruction="make it red"),
)


def replying(*texts):
    def ask(questions):
        assert [question.fault(text) for question, text in zip(questions, texts, strict=True)] == [None] * len(texts)
        return [Answer(text) for text in texts]

    return ask


def texts(segments):
    return [segment.content for segment in segments if segment.role in ("checklist", "evaluation")]


def test_version_1_is_never_shown_an_instructions_item_and_leaves_it_unchecked():
    layout, plan = TrainedLayout(), "identity: the dog in image_1 -> the dog"
    assert texts(layout.image_context(EDIT)) == [plan, "-> pass\n-> fail\nedit: make it red"]
    assert texts(layout.evaluation_question(EDIT).segments) == [plan]
    evaluation = layout.evaluate(EDIT, replying("-> pass\nno dog -> fail\nedit: a dog"))
    assert [verdict.passed for verdict in evaluation.verdicts] == [True, None, False]
    assert "not trained" in evaluation.verdicts[1].reason
    assert layout.before_edit(EDIT, replying()) == EDIT
    assert layout.amend(replace(EDIT, checklist=[DOG, PROMPT_ITEM]), "make it red", replying()) == [DOG]


def test_version_2_judges_a_new_instruction_once_before_it_edits():
    layout, plan = TrainedLayout(version=2), "identity: the dog in image_1 -> the dog\nprompt: make it red"
    reply = "-> pass\nit is blue -> fail\n-> pass\nedit: make it red"
    judged = layout.before_edit(EDIT, replying(reply))
    assert texts(layout.image_context(judged)) == [plan, reply]
    assert layout.before_edit(judged, replying()) == judged


def test_a_persons_edit_is_made_even_if_the_model_sees_no_need():
    judged = TrainedLayout(version=2).before_edit(EDIT, replying("-> pass\nit is red -> pass\n-> pass\nALL_IS_WELL"))
    assert write_evaluation(judged.evaluation) == "-> pass\nit is red -> fail\n-> pass\nedit: make it red"


RECOLOURED = DOG.model_copy(update={"changes": "its colour"})


@pytest.mark.parametrize(
    ("checklist", "before", "after", "amended"),
    [
        ([DOG], [DOG], [RECOLOURED, RED], [RECOLOURED, RED]),
        ([RECOLOURED, BLUE], [RECOLOURED, BLUE], [RECOLOURED, RED], [RECOLOURED, RED]),
        ([DOG], [DOG], [RECOLOURED], [RECOLOURED, RED]),  # the model forgot the instruction
        ([DOG, HAT, asked("it sits")], [DOG], [RECOLOURED, RED], [RECOLOURED, HAT, asked("it sits"), RED]),
        ([HAT], [DOG, HAT], [RECOLOURED, HAT, RED], [HAT, RED]),  # a person had left the dog out
    ],
)
def test_amending_changes_only_what_the_instruction_changed_in_the_plan(checklist, before, after, amended):
    transcript = replace(EDIT, prompt="a dog\nmake it blue\nmake it red", checklist=[*checklist, PROMPT_ITEM])
    ask = replying(write_checklist(before), write_checklist(after))
    assert TrainedLayout(version=2).amend(transcript, "make it red", ask) == amended
