"""From a model's replies about each reference to the checklist's items."""

from collections.abc import Iterator, Sequence

from vacot_agent.checklist import SCENE, Item
from vacot_agent.layouts.non_answers import PlanField, says_nothing
from vacot_agent.layouts.replies import Kept
from vacot_agent.mentions import strip_mentions

UNNAMED = "the main subject"
SHORTEST_ECHO = 4  # words; a phrase this long that is found in the question's wording was copied from it


def read_plan(plans: Sequence[Sequence[Kept]], wording: str) -> list[Item]:
    """`plans` has the reply about each reference, and `wording` is the question that was asked."""
    items: list[Item] = []
    for number, plan in enumerate(plans, 1):
        cleaned = [_cleaned(kept, wording) for kept in plan]
        named = [kept for kept in cleaned if kept.subject or kept.use in ("style", "scene")]
        for kept in named or [cleaned[0].model_copy(update={"subject": UNNAMED, "use": "subject"})]:
            new, twin = list(_kept_items(kept, number)), _twin(items, kept)
            if twin is not None and number not in items[twin].images:
                items[twin] = Item(
                    **dict(items[twin]) | {"source": f"{items[twin].source}, image_{number}", "images": []}
                )
                new = new[1:]
            items += new
    return items


def _cleaned(kept: Kept, wording: str) -> Kept:
    """With each phrase fit for an item: short, naming no image, and empty if it says nothing."""

    def phrase(field: PlanField) -> str:
        text = getattr(kept, field)[:100]
        while (stripped := strip_mentions(text)) != text:
            text = stripped
        echo = len(text.split()) >= SHORTEST_ECHO and text.lower().strip(".") in wording.lower()
        return "" if echo or says_nothing(text, field) else text

    subject, lettering = SCENE if kept.use == "scene" else phrase("subject"), phrase("lettering")
    if lettering.islower() and lettering.removeprefix("the ") == subject.lower().removeprefix("the "):
        lettering = ""  # the model only named the subject again
    return kept.model_copy(update={"subject": subject, "changed": phrase("changed"), "lettering": lettering})


def _kept_items(kept: Kept, number: int) -> Iterator[Item]:
    image = f"image_{number}"
    if kept.use == "style":
        yield Item(check_type="style", source=image)
        return
    source = f"{kept.subject} in {image}"
    yield Item(check_type="attribute" if kept.use == "attribute" else "identity", source=source, changes=kept.changed)
    if kept.lettering:
        yield Item(check_type="attribute", source=f"the logo or lettering ({kept.lettering}) on {source}")


def _twin(items: list[Item], kept: Kept) -> int | None:
    """Which earlier item is about the same individual. The noun must agree too: a wrong merge would lose a check."""
    noun = kept.subject.lower().split()[-1:]
    for index, item in enumerate(items if kept.use in ("subject", "scene") else []):
        same_image = kept.same_as in (f"image_{number}" for number in item.images)
        if item.check_type == "identity" and same_image and item.subject.lower().split()[-1:] == noun:
            return index
    return None
