"""The checklist of a request, and exact verdicts on a scene.

A reason sets each wanted trait beside the one that is seen, like "image_2/left pink=pink horns≠rabbit". A small model
learns to name what it sees long before it would learn to compare two pictures in silence.
"""

from collections.abc import Sequence
from typing import NamedTuple

from PIL import Image

from vacot_agent.checklist import PROMPT_ITEM, Checklist, Evaluation, Item, Verdict
from vacot_agent.errors import RequestError
from vacot_agent.sprites.prompts import ATTRIBUTES, HAT, Brief
from vacot_agent.sprites.reading import Reading, read
from vacot_agent.sprites.spec import Spec, read_spec
from vacot_agent.sprites.world import DEFAULT_STYLE, SCENE_SIZE, SIDES, SLOT, TRAITS, Hat

UNREADABLE = "blur"


class Finding(NamedTuple):
    reason: str
    fixes: list[str]  # none for a pass


def plan(brief: Brief) -> list[Item]:
    """From left to right, each identity and then what it borrows. The style comes last."""
    items = []
    for role in brief.roles:
        source, changes = f"the creature in image_{role.creature}", " and ".join(role.borrowed)
        items.append(Item(check_type="identity", source=source, target=role.side, changes=changes))
        items += [
            Item(check_type="attribute", source=f"the {what} in image_{n}", target=role.side) for what, n in role.loans
        ]
    if brief.style:
        items.append(Item(check_type="style", source=f"image_{brief.style}"))
    return items


def evaluate(spec: Spec, checklist: Checklist, image: Image.Image, tolerance: float = 1) -> Evaluation:
    if image.size != SCENE_SIZE:
        raise RequestError(f"the checker reads scenes of {2 * SLOT}x{SLOT}, not {image.width}x{image.height}")
    scene = dict(zip(SIDES, read(image, tolerance), strict=True))
    findings = [_examine(item, spec, scene) for item in checklist]
    return Evaluation(
        verdicts=[Verdict(passed=not found.fixes, reason=found.reason) for found in findings],
        instruction="; ".join(dict.fromkeys(fix for found in findings for fix in found.fixes)),
    )


def judge(prompt: str, references: Sequence[Image.Image], image: Image.Image) -> Evaluation:
    """The ground truth: verdicts on the request's own checklist, whatever a model may have planned."""
    spec = read_spec(prompt, references)
    return evaluate(spec, [*plan(spec.brief), PROMPT_ITEM], image)


def _examine(item: Item, spec: Spec, scene: dict[str, Reading]) -> Finding:
    if item.check_type == "prompt":
        return _examine_prompt(spec.brief, scene)
    side, changed, what = item.target, item.changes, item.subject.removeprefix("the ")
    known = item.check_type == "style" or (side in SIDES and (item.check_type == "identity" or what in ATTRIBUTES))
    if len(item.images) != 1 or not known:
        raise RequestError(
            f"the checker cannot judge '{item}': write it like 'the ears in image_1', with a side as target"
        )
    [image] = item.images
    if item.check_type == "style":
        return _compare(f"image_{image}/style", "style", [spec.style(image)], [_style(scene)])
    seen = scene[side]
    if item.check_type == "attribute" and what == HAT:
        worn = ["none"] * len(Hat._fields) if seen.bare or not seen.occupied else seen.hat or [None] * len(Hat._fields)
        return _compare(f"image_{image}/{side} hat", f"{side} hat", spec.hat(image), worn)
    traits = [what] if item.check_type == "attribute" else [trait for trait in TRAITS if trait not in changed.split()]
    wanted = [getattr(spec.creature(image), trait) for trait in traits]
    heading = f"image_{image}/{side}" + (f" {what}" if item.check_type == "attribute" else "")
    return _compare(heading, side, wanted, ["none" if seen.empty else seen.traits[trait] for trait in traits])


def _compare(heading: str, place: str, wanted: Sequence[str], seen: Sequence[str | None]) -> Finding:
    pairs = list(zip(wanted, seen, strict=True))
    words = [f"{want}{'=' if want == got else '≠'}{got or UNREADABLE}" for want, got in pairs]
    wrong = [want for want, got in pairs if want != got]
    return Finding(" ".join([heading, *words]), [f"make {place} {' '.join(wrong)}"] if wrong else [])


def _style(scene: dict[str, Reading]) -> str | None:
    styles = {seen.style for seen in scene.values()}
    return styles.pop() if len(styles) == 1 else None


def _examine_prompt(brief: Brief, scene: dict[str, Reading]) -> Finding:
    """What no other item covers: which slots are filled, hats that nobody asked for, and the default style."""
    roles, findings = {role.side: role for role in brief.roles}, []
    for side, seen in scene.items():
        wanted = "empty" if side not in roles else "filled" if roles[side].hat else "bare"
        got = "empty" if seen.empty else None
        if seen.occupied:
            got = "bare" if seen.bare and wanted != "filled" else "filled"
        findings.append(_compare(side, side, [wanted], [got]))
    if not brief.style:
        findings.append(_compare("style", "style", [DEFAULT_STYLE], [_style(scene)]))
    return Finding(" ".join(found.reason for found in findings), [fix for found in findings for fix in found.fixes])
