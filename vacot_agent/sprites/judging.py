"""The checklist of a request, and exact verdicts on a scene.

A reason sets each wanted trait beside the one that is seen, like "image_2/left pink=pink horns≠rabbit". A small model
learns to name what it sees long before it would learn to compare two pictures in silence.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from PIL import Image

from vacot_agent.checklist import PROMPT_ITEM, Checklist, Evaluation, Item, Verdict
from vacot_agent.errors import RequestError
from vacot_agent.sprites.instructions import amend, changes_of, check_known, item_for, part_of
from vacot_agent.sprites.prompts import HAT
from vacot_agent.sprites.reading import Reading, read
from vacot_agent.sprites.spec import Spec, read_spec
from vacot_agent.sprites.wishes import BARE, HAT_ASPECTS, STYLE, Wish, clauses, parse_instruction
from vacot_agent.sprites.world import DEFAULT_STYLE, SCENE_SIZE, SIDES, SLOT, TRAITS, Hat

UNREADABLE = "blur"


class Finding(NamedTuple):
    reason: str
    fixes: list[str]  # none for a pass
    checked: bool = True


def plan(spec: Spec) -> list[Item]:
    """From left to right, each identity and then what it borrows. Then come the style and the instructions."""
    items, brief = [], spec.brief
    for role in brief.roles:
        source, changes = f"the creature in image_{role.creature}", " and ".join(role.borrowed)
        items.append(Item(check_type="identity", source=source, target=role.side, changes=changes))
        items += [
            Item(check_type="attribute", source=f"the {what} in image_{n}", target=role.side) for what, n in role.loans
        ]
    if brief.style:
        items.append(Item(check_type="style", source=f"image_{brief.style}"))
    for instruction in spec.instructions:
        items = [*amend(items, instruction, brief), item_for(instruction)]
    return items


def evaluate(spec: Spec, checklist: Checklist, image: Image.Image, tolerance: float = 1) -> Evaluation:
    if image.size != SCENE_SIZE:
        raise RequestError(f"the checker reads scenes of {2 * SLOT}x{SLOT}, not {image.width}x{image.height}")
    scene = dict(zip(SIDES, read(image, tolerance), strict=True))
    findings = [_examine(item, spec, scene) for item in checklist]
    return Evaluation(
        verdicts=[Verdict(passed=not each.fixes if each.checked else None, reason=each.reason) for each in findings],
        instruction="; ".join(dict.fromkeys(fix for found in findings for fix in found.fixes)),
    )


def judge(prompt: str, references: Sequence[Image.Image], image: Image.Image) -> Evaluation:
    """The ground truth: verdicts on the request's own checklist, whatever a model may have planned."""
    spec = read_spec(prompt, references)
    return evaluate(spec, [*plan(spec), PROMPT_ITEM], image)


def _examine(item: Item, spec: Spec, scene: dict[str, Reading]) -> Finding:
    if item.check_type == "prompt":
        return _examine_prompt(spec, scene) if item == PROMPT_ITEM else _examine_instruction(item, spec, scene)
    check_known(item)
    [image], side, what = item.images, item.target, part_of(item)
    if item.check_type == "style":
        return _compare(f"image_{image}/style", "style", [spec.style(image)], [_style(scene)])
    if item.check_type == "attribute" and what == HAT:
        fields = [field for field in Hat._fields if field not in changes_of(item)]
        wanted, worn = [getattr(spec.hat(image), f) for f in fields], [_worn(scene[side], f) for f in fields]
        return _compare(f"image_{image}/{side} hat", f"{side} hat", wanted, worn)
    traits = [what] if item.check_type == "attribute" else [trait for trait in TRAITS if trait not in changes_of(item)]
    wanted = [getattr(spec.creature(image), trait) for trait in traits]
    heading = f"image_{image}/{side}" + (f" {what}" if item.check_type == "attribute" else "")
    return _compare(heading, side, wanted, [_trait(scene[side], trait) for trait in traits])


def _examine_instruction(item: Item, spec: Spec, scene: dict[str, Reading]) -> Finding:
    try:
        instruction = parse_instruction(item.source, spec.brief.sides)
    except RequestError as error:
        return Finding(str(error), [], checked=False)
    return _together(
        _compare(f"make/{place}", place, [wish.value for wish in wishes], [_seen(wish, scene) for wish in wishes])
        for place, wishes in clauses(instruction)
    )


def _seen(wish: Wish, scene: dict[str, Reading]) -> str | None:
    if wish.place == STYLE:
        return _style(scene)
    seen = scene[wish.place]
    if wish.aspect in TRAITS:
        return _trait(seen, wish.aspect)
    if wish.aspect in HAT_ASPECTS:
        return _worn(seen, wish.aspect.removeprefix("hat "))
    return _filling(seen, wish.value)


def _trait(seen: Reading, trait: str) -> str | None:
    return "none" if seen.empty else seen.traits[trait]


def _worn(seen: Reading, field: str) -> str | None:
    return "none" if seen.bare or not seen.occupied else getattr(seen.hat, field, None)


def _filling(seen: Reading, wanted: str) -> str | None:
    """A slot is "empty", or "bare" with a creature that has no hat. Where "filled" is wanted, any creature is that."""
    if seen.occupied:
        return BARE if seen.bare and wanted != "filled" else "filled"
    return "empty" if seen.empty else None


def _together(findings: Iterable[Finding]) -> Finding:
    reasons, fixes, _ = zip(*findings, strict=True)
    return Finding(" ".join(reasons), [fix for some in fixes for fix in some])


def _compare(heading: str, place: str, wanted: Sequence[str], seen: Sequence[str | None]) -> Finding:
    pairs = list(zip(wanted, seen, strict=True))
    words = [f"{want}{'=' if want == got else '≠'}{got or UNREADABLE}" for want, got in pairs]
    wrong = [want for want, got in pairs if want != got]
    return Finding(" ".join([heading, *words]), [f"make {place} {' '.join(wrong)}"] if wrong else [])


def _style(scene: dict[str, Reading]) -> str | None:
    styles = {seen.style for seen in scene.values()}
    return styles.pop() if len(styles) == 1 else None


def _examine_prompt(spec: Spec, scene: dict[str, Reading]) -> Finding:
    """What no other item covers: which slots are filled, hats that nobody asked for, and the default style."""
    findings = []
    for (side, seen), slot in zip(scene.items(), spec.target.slots, strict=True):
        wanted = "empty" if not slot.creature else "filled" if slot.hat else BARE
        findings.append(_compare(side, side, [wanted], [_filling(seen, wanted)]))
    if not spec.brief.style and all(wish.place != STYLE for wish in spec.wishes):
        findings.append(_compare("style", "style", [DEFAULT_STYLE], [_style(scene)]))
    return _together(findings)
