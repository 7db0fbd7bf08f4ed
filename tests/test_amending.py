import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.test_layouts import PHOTOS, Parrot
from vacot_agent.backends.briefs import LATER_LINES, write_brief
from vacot_agent.checklist import Item, freeze_checklist
from vacot_agent.transcript import Transcript

ITEMS = {
    "mug": Item(check_type="identity", source="the mug in image_1"),
    "logo": Item(check_type="attribute", source="the logo or lettering (COLA) on the mug in image_1"),
    "dog": Item(check_type="identity", source="the dog in image_2"),
    "style": Item(check_type="style", source="image_3"),
    "sky": Item(check_type="prompt", source="make the sky pink"),
}
EFFECTS = st.sampled_from(["unaffected", "changed", "removed"])


def amend(instruction, control="unaffected", **effects):
    """The names of the items that were dropped, and of those that were changed."""
    answers = [*(effects.get(name, "unaffected") for name in ITEMS), control]
    parrot = Parrot({f"check_{number}": effect for number, effect in enumerate(answers, 1)})
    transcript = Transcript(f"a prompt\n{instruction}", PHOTOS, freeze_checklist(ITEMS.values(), 3))
    after = {item.source: item for item in parrot.amend(transcript, instruction)}
    assert [[segment.role for segment in question.segments] for question in parrot.asked] == [["question"]]
    dropped = {name for name, item in ITEMS.items() if item.source not in after}
    return dropped, {name for name, item in ITEMS.items() if after.get(item.source, item) != item}


@pytest.mark.parametrize(
    ("instruction", "effects", "dropped", "changed"),
    [
        ("make the mug blue", {"mug": "changed"}, set(), {"mug"}),
        ("make the cup blue", {"mug": "changed"}, set(), {"mug"}),
        ("add a spoon to the mug", {}, set(), set()),
        ("Remove the mug.", {"mug": "removed", "logo": "removed"}, {"mug", "logo"}, set()),
        ("replace the big dog with a cat", {"dog": "removed"}, {"dog"}, set()),
        ("turn the dog into a cat", {"dog": "removed"}, {"dog"}, set()),
        ("get rid of Image 2", {"dog": "removed"}, {"dog"}, set()),
        ("make the sky green", {"sky": "changed"}, {"sky"}, set()),
        ("no, make it green", {"sky": "changed"}, {"sky"}, set()),
        ("write PEPSI instead of cola", {"logo": "changed"}, {"logo"}, set()),
        ("make the mug say TEA", {"logo": "changed"}, {"logo"}, set()),
        ("make the mug blue", {"logo": "removed"}, set(), set()),
        ("give it a hat", {"sky": "changed", "logo": "changed"}, set(), set()),
        ("as a pencil sketch", {"style": "changed"}, {"style"}, set()),
    ],
)
def test_an_instruction_replaces_what_it_contradicts(instruction, effects, dropped, changed):
    assert amend(instruction, **effects) == (dropped, changed)


@pytest.mark.parametrize(
    "instruction",
    ["remove the dog's hat", "remove the hat from the dog", "replace the cat with the dog", "no dog collar"],
)
def test_a_subject_is_dropped_only_if_it_is_itself_to_go(instruction):
    assert amend(instruction, dog="removed") == (set(), {"dog"})


@given(st.fixed_dictionaries(dict.fromkeys(ITEMS, EFFECTS)), EFFECTS)
def test_no_reply_can_drop_a_check_that_the_instruction_is_not_about(effects, control):
    dropped, changed = amend("give the dog a hat", control, **effects)
    assert not dropped and changed <= {"dog"}


def test_a_model_that_fails_the_control_drops_nothing():
    assert amend("remove the mug and the sky", "removed", **dict.fromkeys(ITEMS, "removed")) == (set(), {"mug"})


def test_changes_add_up_in_the_persons_words_and_stay_within_the_limit():
    mug = ITEMS["mug"]
    for instruction in ("make the mug blue", "crack the mug", "mug " * 200):
        parrot = Parrot({"check_1": "changed", "check_2": "unaffected"})
        earlier, [mug] = mug, parrot.amend(Transcript("", PHOTOS, freeze_checklist([mug], 3)), instruction)
    assert earlier.changes == 'the change "make the mug blue", and the change "crack the mug"'
    assert mug.changes.startswith('the change "mug mug')


def test_nothing_is_asked_where_nothing_could_be_contradicted():
    assert Parrot().amend(Transcript("a mug", [], freeze_checklist([], 0)), "make it blue") == []


def test_a_generator_is_told_that_instructions_win_and_a_prompt_of_two_lines_is_left_alone():
    prompt = "a blue sky\nmake the sky pink"
    assert write_brief(Transcript(prompt, [], freeze_checklist([], 0)), "image $n").text == prompt
    amended = Transcript(prompt, [], freeze_checklist([ITEMS["sky"]], 0))
    assert write_brief(amended, "image $n").text == f"{prompt}\n{LATER_LINES}"
