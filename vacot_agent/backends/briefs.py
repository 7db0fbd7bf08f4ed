"""Our segments, for models that take a list of images and a piece of text."""

import re
from dataclasses import dataclass
from typing import Annotated

from PIL.Image import Image
from pydantic import AfterValidator

from vacot_agent.checklist import own_items
from vacot_agent.layouts import StockLayout
from vacot_agent.mentions import normalize_mentions
from vacot_agent.transcript import Segment, Transcript

# The instruction leads, since some text encoders drop the end of a long text.
EDIT = "Edit {current}: {instruction}\nKeep everything else in {current} as it is. It was made for this: {prompt}"
LATER_LINES = "Where the lines above disagree, follow the later one."

_MARKER = re.compile(r"<(?=[^\s<>]+>)|\[(?=/?g?[A-Z_]+\])")  # <|im_end|>, <image>, [INST]


def as_text(text: str) -> str:
    """Chat templates are filled in and then tokenised, so a typed marker would act as the real one. A zero-width
    space inside it keeps it text, whatever the tokenizer."""
    return _MARKER.sub("\\g<0>\u200b", text)


def _check_name(name: str) -> str:
    if "$n" not in name:
        raise ValueError("write $n for the image's number, as in 'Picture $n'")
    return name


ImageName = Annotated[str, AfterValidator(_check_name)]  # what a model calls its nth image


@dataclass(frozen=True)
class Brief:
    """The references in their order, then the image to edit if there is one, and the text that names them."""

    images: list[Segment]
    text: str

    @property
    def segments(self) -> list[Segment]:
        return [*self.images, Segment("prompt", self.text)]

    @property
    def pictures(self) -> list[Image]:
        return [segment.content for segment in self.images if isinstance(segment.content, Image)]


def write_brief(transcript: Transcript, image_name: str, current_first: bool = False) -> Brief:
    """`current_first` puts the image to edit before the references, and renumbers them in the text."""
    context = StockLayout().image_context(transcript)
    images = [segment for segment in context if isinstance(segment.content, Image)]
    texts: dict[str, str] = {
        segment.role: as_text(normalize_mentions(segment.content))
        for segment in context
        if isinstance(segment.content, str)
    }
    if "\n" in transcript.prompt and any(item.check_type == "prompt" for item in own_items(transcript.checklist)):
        texts["prompt"] += f"\n{LATER_LINES}"  # a person's instructions follow the request, a line each
    text = EDIT.format(current=f"image_{len(images)}", **texts) if "instruction" in texts else texts["prompt"]
    numbers = {str(n): str(n % len(images) + 1) for n in range(1, len(images) + 1)} if current_first else {}
    text = re.sub(r"(?a)\bimage_(\d+)\b", lambda name: image_name.replace("$n", numbers.get(name[1], name[1])), text)
    return Brief(images[-1:] + images[:-1] if current_first else images, text)
