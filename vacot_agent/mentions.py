"""How a text names the references: `image_1`, `Image 2`, `<image3>`."""

import re
from collections.abc import Iterable
from functools import lru_cache

from vacot_agent.errors import RequestError

# With a space, the number may be a quantity instead: "make the image 2 times brighter", "an image 16:9".
_QUANTITY = r"[%°]|[:./]\d|-?\s*(?:times|x|by \d+|percent|pixels?|px|degrees?|cm|mm|inch(?:es)?|stops?|shades?)\b"
_MENTION = re.compile(
    rf"<\s*image[ _]?(\d{{1,4}})\s*>|(?<![a-z0-9_])image(?:_?(\d{{1,4}})|\s(\d\d?)(?!{_QUANTITY}))(?![a-z0-9_])",
    re.IGNORECASE,
)
_PLACE = re.compile(r"(?:\b(?:in|from|of|on|and)\s+|,\s*)?image_\d+(?:'s)?")


def _number(mention: re.Match[str]) -> int:
    return int(next(filter(None, mention.groups())))


@lru_cache(maxsize=1024)  # every record that is read holds the same few phrases
def normalize_mentions(text: str) -> str:
    """`Image 1` and `<image1>` become `image_1`."""
    return _MENTION.sub(lambda mention: f"image_{_number(mention)}", text)


@lru_cache(maxsize=1024)
def _numbers(text: str) -> tuple[int, ...]:
    return tuple(dict.fromkeys(map(_number, _MENTION.finditer(text))))


def mentioned_images(text: str) -> list[int]:
    """The references that a text names, counted from 1, each once."""
    return list(_numbers(text))


@lru_cache(maxsize=1024)
def strip_mentions(text: str) -> str:
    """'the dog in image_1 and image_2' becomes 'the dog'."""
    return " ".join(_PLACE.sub("", normalize_mentions(text)).split())


def check_mentions(text: str, references: int, where: str) -> None:
    for number in mentioned_images(text):
        if not 1 <= number <= references:
            given = {0: "no image was", 1: "only image_1 was"}.get(
                references, f"only image_1 to image_{references} were"
            )
            raise RequestError(f"{where} names image_{number}, but {given} given")


def name_images(numbers: Iterable[int]) -> str:
    return ", ".join(f"image_{number}" for number in numbers)
