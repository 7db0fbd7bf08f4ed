"""Reading a prompt without a language model: its subjects, and its words as CLIP can take them."""

import re
from collections.abc import Callable

from vacot_agent.checklist import Item, cover_references
from vacot_agent.mentions import normalize_mentions, strip_mentions
from vacot_agent.transcript import Transcript

_MENTION = re.compile(r"(?:\b(?:in|from|of)\s+image_\d+(?:(?:,|,? and)\s+image_\d+)*)|image_(?P<bare>\d+)", re.I)
_ARTICLE = r"(?:the|an?|this|that|my)\s"
_SOURCE = re.compile(rf"\b{_ARTICLE}(?:(?!{_ARTICLE}|image_)[\w'-]+\s){{1,4}}?(?:in|from|of)\simage_\d+", re.I)


def guess_checklist(prompt: str, references: int) -> list[Item]:
    """An item for each 'the dog in image_1' or 'the style of image_2', and one for any other reference."""
    items = [
        Item(check_type="style" if strip_mentions(source).endswith(" style") else "identity", source=source)
        for source in _SOURCE.findall(normalize_mentions(prompt).lower())
    ]
    return cover_references(items, references)


def caption(transcript: Transcript) -> str:
    """'the dog in image_1 wears image_2' becomes 'the dog wears the backpack', by the checklist's names."""
    names = {str(number): item.subject for item in reversed(transcript.checklist) for number in item.images}
    named = _MENTION.sub(lambda found: names.get(found["bare"]) or found[0], normalize_mentions(transcript.prompt))
    return strip_mentions(named) or "an image"


def pieces(text: str, count_tokens: Callable[[str], int], limit: int) -> list[str]:
    """Halve the text, at the sentence or word break nearest its middle, until each piece fits."""
    if count_tokens(text) <= limit:
        return [text]
    middle = len(text) // 2
    breaks = (
        [found.end() for found in re.finditer(pattern, text) if abs(found.end() - middle) < middle / 2]
        for pattern in (r"[.;!?]\s", r"\s")
    )
    cut = min(next(filter(None, breaks), [middle]), key=lambda place: abs(place - middle))
    return pieces(text[:cut].strip(), count_tokens, limit) + pieces(text[cut:].strip(), count_tokens, limit)
