from dataclasses import replace

import pytest
from PIL import Image

from vacot_agent.backends.registry import backend_class
from vacot_agent.checklist import Item, freeze_checklist
from vacot_agent.errors import RequestError
from vacot_agent.layouts.trained import read_checklist, write_checklist
from vacot_agent.sprites.backends import Checker, Painter
from vacot_agent.sprites.judging import judge
from vacot_agent.sprites.reading import read
from vacot_agent.sprites.sampling import sample_request
from vacot_agent.sprites.world import SCENE_SIZE, Creature, Hat, Picture, Slot, draw
from vacot_agent.transcript import Transcript

CAT = Creature("red", "cat", "shiny", "smile", "patch", "paws")
BAT = Creature("blue", "horns", "shiny", "smile", "patch", "paws")
CROWN = Hat("crown", "gold")
REFERENCES = [
    draw(Picture("sea", (Slot(BAT),))),
    draw(Picture("night", (Slot(CAT),))),
    draw(Picture("candy", (Slot(hat=CROWN),))),
]
FULL = Transcript("image_2 left, image_1 right with the hat of image_3, style of image_1", REFERENCES)
LONE = Transcript("image_1 right", REFERENCES[:1])


def evaluate(request, image):
    checklist = freeze_checklist(Checker().plan(request), len(request.references))
    return Checker().evaluate(replace(request, checklist=checklist, current=image))


def test_a_lower_tolerance_fails_a_near_miss_and_passes_the_target():
    right, other = (draw(Picture("meadow", (Slot(), Slot(creature)))) for creature in (BAT, BAT._replace(mouth="beak")))
    request = replace(LONE, checklist=freeze_checklist(Checker().plan(LONE), 1))

    def passes(blend, tolerance):
        seen = replace(request, current=Image.blend(right, other, blend))
        return Checker(Checker.Config(tolerance=tolerance)).evaluate(seen).satisfied

    assert [passes(blend, 1) for blend in (0, 0.2, 0.4)] == [True, True, False]
    assert [passes(blend, 0.6) for blend in (0, 0.2, 0.4)] == [True, False, False]


def test_the_kinds_are_registered():
    assert (backend_class("reasoner", "checker"), backend_class("generator", "painter")) == (Checker, Painter)


def test_the_plan_survives_the_trained_layout():
    items = Checker().plan(FULL)
    assert [(item.check_type, item.source, item.target) for item in items] == [
        ("identity", "the creature in image_2", "left"),
        ("identity", "the creature in image_1", "right"),
        ("attribute", "the hat in image_3", "right"),
        ("style", "image_1", "the whole image"),
    ]
    assert read_checklist(write_checklist(items), 3) == items


@pytest.mark.parametrize(
    ("asked", "style", "slots", "failing", "instruction"),
    [
        (FULL, "sea", (Slot(CAT), Slot(BAT, CROWN)), [], ""),
        (FULL, "night", (Slot(CAT._replace(eyes="wide", ears="mouse")), Slot(BAT, CROWN)),
         [0, 3], f"make left {CAT.ears} {CAT.eyes}; make style sea"),
        (FULL, "sea", (Slot(CAT), Slot(BAT, Hat("crown", "red"))), [2], "make right hat gold"),
        (FULL, "sea", (Slot(CAT, CROWN), Slot(BAT)), [2, 4], "make right hat crown gold; make left bare"),
        (FULL, "sea", (Slot(CAT), Slot(hat=CROWN)),
         [1, 2, 4], f"make right {' '.join(BAT)}; make right hat crown gold; make right filled"),
        (LONE, "meadow", (Slot(), Slot(BAT)), [], ""),
        (LONE, "sea", (Slot(), Slot(BAT)), [1], "make style meadow"),
        (LONE, "meadow", (Slot(BAT), Slot()), [0, 1], f"make right {' '.join(BAT)}; make left empty; make right bare"),
    ],
)  # fmt: skip
def test_verdicts_name_the_faults(asked, style, slots, failing, instruction):
    evaluation = evaluate(asked, draw(Picture(style, slots)))
    assert [index for index, verdict in enumerate(evaluation.verdicts) if not verdict.passed] == failing
    assert all(("≠" in verdict.reason) != verdict.passed for verdict in evaluation.verdicts)
    assert evaluation.instruction == instruction


def test_a_reason_sets_the_wanted_beside_the_seen():
    evaluation = evaluate(FULL, draw(Picture("sea", (Slot(CAT), Slot(BAT, Hat("crown", "red"))))))
    assert evaluation.verdicts[2].reason == "image_3/right hat crown=crown gold≠red"


def test_a_blank_fails_every_item():
    assert not any(verdict.passed for verdict in evaluate(FULL, Image.new("RGB", SCENE_SIZE, "grey")).verdicts)


def test_both_halves_must_have_the_style():
    scene = draw(Picture("sea", (Slot(CAT), Slot(BAT, CROWN))))
    scene.paste(REFERENCES[1])
    assert evaluate(FULL, scene).instruction == "make style sea"


@pytest.mark.parametrize(
    ("prompt", "image", "message"),
    [
        ("image_1 left", Image.new("RGB", (64, 64)), "is 64x64"),
        ("image_1 left", Image.new("RGB", (48, 48), "grey"), "not a picture of"),
        ("image_1 left", REFERENCES[2], "no creature"),
        ("image_1 left with the hat of image_1", REFERENCES[0], "no hat"),
    ],
)
def test_unusable_references_are_refused(prompt, image, message):
    with pytest.raises(RequestError, match=message):
        Checker().plan(Transcript(prompt, [image]))


def test_foreign_items_and_sizes_are_refused():
    checklist = [Item(check_type="identity", source="the dog in image_1")]
    with pytest.raises(RequestError, match="cannot judge"):
        Checker().evaluate(replace(LONE, checklist=checklist, current=Image.new("RGB", SCENE_SIZE)))
    with pytest.raises(RequestError, match="not 48x48"):
        evaluate(LONE, REFERENCES[0])
    with pytest.raises(RequestError, match="96x48"):
        Painter().choose_size((512, 512), None, 1)
    assert Painter().choose_size(None, (48, 48), 1) == SCENE_SIZE


@pytest.mark.parametrize(("mistakes", "low", "high"), [(0, 0, 0), (0.5, 55, 95), (1, 150, 150)])
def test_the_checker_fails_exactly_the_painters_mistakes(mistakes, low, high):
    painter, wrong = Painter(Painter.Config(mistakes=mistakes)), 0
    for sample in (sample_request(0, index) for index in range(150)):
        [image] = painter.generate(Transcript(sample.prompt, sample.references), SCENE_SIZE, [7])
        assert judge(sample.prompt, sample.references, image).satisfied == (image == sample.target)
        assert not any(seen.creature and seen.creature.held_out for seen in read(image))
        wrong += image != sample.target
    assert low <= wrong <= high


def test_the_painter_is_seeded():
    first, again, other = Painter(Painter.Config(mistakes=1)).generate(FULL, SCENE_SIZE, [1, 1, 2])
    assert first == again != other
