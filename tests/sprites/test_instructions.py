from dataclasses import replace
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.sprites.test_backends import BAT, CAT, CROWN, FULL, LONE
from vacot_agent.checklist import PROMPT_ITEM, Item
from vacot_agent.errors import RequestError
from vacot_agent.layouts.trained import TrainedLayout, read_checklist, write_checklist
from vacot_agent.sprites.backends import Checker, Painter
from vacot_agent.sprites.instructions import spell_prompt
from vacot_agent.sprites.judging import judge, plan
from vacot_agent.sprites.mistakes import spoil
from vacot_agent.sprites.sampling import sample_request
from vacot_agent.sprites.wishes import ASPECTS, parse_instruction, write_instruction
from vacot_agent.sprites.world import SCENE_SIZE, SIDES, Hat, Picture, Slot, draw
from vacot_agent.transcript import Answer

SPRITES = TrainedLayout(version=2, language="sprites")


def after(request, *instructions):
    return replace(request, prompt="\n".join([request.prompt, *instructions]))


@pytest.mark.parametrize(
    ("words", "spelt"),
    [
        ("Make the LEFT one red.", "make left red"),
        ("please give the right creature cat ears and a red crown!", "make right cat; make right hat crown red"),
        ("make left horns red", "make left red horns"),
        ("make left red and right blue, with happy eyes", "make left red; make right blue happy"),
        ("turn the left one's hat blue", "make left hat blue"),
        ("change the color of the creature on the right to teal", "make right teal"),
        ("take off the right one's hat", "make right bare"),
        ("make the background night; make left wings", "make left wings; make style night"),
    ],
)
def test_an_instruction_has_many_spellings(words, spelt):
    assert write_instruction(parse_instruction(words, SIDES)) == spelt


def test_a_lone_creature_needs_no_name():
    assert write_instruction(parse_instruction("make it red", ["right"])) == "make right red"


@pytest.mark.parametrize(
    ("words", "why"),
    [
        ("make the left one happier", "'happier'"),
        ("add a spoon", "'spoon'"),
        ("don't make left red", "don't"),
        ("make left not red", "'not'"),
        ("give left red eyes", "'eyes'"),
        ("make left hat pink", "'pink'"),
        ("make the background red", "'red'"),
        ("give left a hat", "'left'|'hat'"),
        ("make left red blue", "both red and blue"),
        ("make left bare with a crown", "both bare and crown"),
        ("make it red", "whether left or right"),
        ("make left right red", "'right'"),
        ("make left empty", "has a creature on the left"),
        ("please", "nothing"),
    ],
)
def test_other_words_are_refused_with_the_reason(words, why):
    with pytest.raises(RequestError, match=why):
        Checker().amend(after(FULL, words), words)
    with pytest.raises(RequestError, match=why):
        SPRITES.amend(after(FULL, words), words, ask=None)


def test_the_checker_leaves_a_foreign_check_unchecked():
    checklist = [Item(check_type="prompt", source=words) for words in ("there is a spoon", "make right blue")]
    scene = draw(Picture("meadow", (Slot(), Slot(BAT))))
    spoon, blue = Checker().evaluate(replace(LONE, checklist=checklist, current=scene)).verdicts
    assert (spoon.passed, "not in the sprites' language" in spoon.reason, blue.passed) == (None, True, True)


def test_a_creature_that_is_not_there_cannot_be_changed():
    with pytest.raises(RequestError, match="no creature on the left"):
        Checker().amend(after(LONE, "make left red"), "make left red")


WORDS = [*SIDES, *ASPECTS, "hat", "and", ";", "no", "make", *(word for values in ASPECTS.values() for word in values)]


@given(st.lists(st.sampled_from(WORDS) | st.text(max_size=3), max_size=5).map(" ".join))
def test_any_words_are_refused_or_have_a_spelling_that_reads_back(words):
    try:
        instruction = parse_instruction(words, ["left"])
    except RequestError:
        return
    assert parse_instruction(write_instruction(instruction), ["left"]) == instruction


def test_a_request_may_still_have_line_breaks():
    assert spell_prompt("image_1 left,\nimage_2 right\nMake left red") == "image_1 left, image_2 right\nmake left red"


@pytest.mark.parametrize(
    ("instructions", "checks", "scene"),
    [
        (["make left blue"], ["left, apart from colour", "right", "hat right", "style", "make left blue"],
         ("sea", Slot(CAT._replace(colour="blue")), Slot(BAT, CROWN))),
        (["make left blue mouse", "make left teal"],
         ["left, apart from colour and ears", "right", "hat right", "style", "make left mouse", "make left teal"],
         ("sea", Slot(CAT._replace(colour="teal", ears="mouse")), Slot(BAT, CROWN))),
        (["make right hat red; make style night"],
         ["left", "right", "hat right, apart from colour", "make right hat red; make style night"],
         ("night", Slot(CAT), Slot(BAT, Hat("crown", "red")))),
        (["make right bare"], ["left", "right", "style", "make right bare"], ("sea", Slot(CAT), Slot(BAT))),
        (["make right bare", "make right hat cone"], ["left", "right", "style", "make right hat cone"],
         ("sea", Slot(CAT), Slot(BAT, Hat("cone", "gold")))),
    ],
)  # fmt: skip
def test_an_instruction_replaces_what_it_contradicts_and_is_drawn(instructions, checks, scene):
    def short(item):
        kinds = {"identity": item.target_and_changes, "attribute": f"hat {item.target_and_changes}", "style": "style"}
        return kinds.get(item.check_type, item.source)

    request = after(FULL, *instructions)
    assert list(map(short, Checker().plan(request))) == checks
    [image] = Painter(Painter.Config(mistakes=0)).generate(request, SCENE_SIZE, [0])
    assert image == draw(Picture(scene[0], scene[1:]))
    unchanged = judge(request.prompt, request.references, draw(Picture("sea", (Slot(CAT), Slot(BAT, CROWN)))))
    assert unchanged.verdicts[-2].passed is False


def test_sampled_instructions_are_judged_exactly_and_amended_as_they_are_planned():
    for index in range(120):
        sample = sample_request(0, index, instructions=1 + index % 4)
        request = after(replace(FULL, prompt=sample.prompt, references=sample.references), *sample.instructions)
        items, last = plan(sample.spec), sample.instructions[-1]
        assert Checker().amend(replace(request, checklist=plan(sample.spec.earlier)), last) == items[:-1]
        assert read_checklist(write_checklist(items), 3) == items
        assert judge(request.prompt, sample.references, sample.target).satisfied
        assert not any(slot.creature and slot.creature.held_out for slot in sample.spec.target.slots)
        wrong = judge(request.prompt, sample.references, draw(spoil(sample.spec, Random(index))))
        assert wrong.fails or "hat" in request.prompt  # what an instruction leaves unsaid of a hat is free


def test_the_checkers_own_instructions_are_in_the_language():
    for index in range(120):
        sample = sample_request(0, index)
        said = judge(sample.prompt, sample.references, draw(spoil(sample.spec, Random(index)))).instruction
        assert judge(f"{sample.prompt}\n{said}", sample.references, sample.target).satisfied


def test_a_model_of_the_language_is_shown_its_own_spelling_and_nothing_foreign():
    own = [Item(check_type="prompt", source=words) for words in ("Make it RED.", "a spoon", "make right wings")]
    foreign = Item(check_type="identity", source="the dog in image_1")
    request = after(LONE, "Make it RED.")
    request = replace(request, checklist=[*Checker().plan(request)[:1], foreign, *own, PROMPT_ITEM])

    def ask(questions):
        assert [segment.content for segment in questions[0].segments[1:]] == [
            "image_1 right\nmake right red",
            "identity: the creature in image_1 -> right, apart from colour\nprompt: make right red",
        ]
        return [Answer("-> pass\n" * 3 + "ALL_IS_WELL")]

    verdicts = SPRITES.evaluate(request, ask).verdicts
    assert [verdict.passed for verdict in verdicts] == [True, None, True, None, None, True]


def test_a_model_of_the_language_plans_the_request_alone_and_the_language_amends_that():
    def ask(questions):
        assert [question.segments[-1].content for question in questions] == [FULL.prompt]
        return [Answer(write_checklist(Checker().plan(FULL)))]

    request = after(FULL, "Make left blue horns.", "make left teal; make style night")
    assert SPRITES.plan(request, ask) == Checker().plan(request)
