"""What a client may ask for. No field can name a path or a URL: a picture is its own bytes."""

import base64
import binascii
import io
import re
from contextlib import suppress
from typing import Annotated, Any, Literal

from PIL import Image
from pydantic import Discriminator, Field, PlainSerializer, PlainValidator, Tag, WithJsonSchema

from vacot_agent.checklist import Item
from vacot_agent.images import FORMATS, data_url
from vacot_agent.runs.request import MAX_ITEMS, MAX_REFERENCES, Prompt
from vacot_agent.settings import Settings
from vacot_agent.subjects.library import MAX_NAME, MAX_PHOTOS, Kind, Notes

MAX_FILE = 50 * 2**20  # bytes in one picture, as OpenAI allows
MAX_UPLOAD_PIXELS = 64_000_000  # a small file can unpack to gigabytes; a JPEG is decoded at a reduced size instead
_DATA_URL = r"^data:[^,]{0,100};base64,"


def _too_many_pixels(data: bytes) -> bool:
    with suppress(Exception):  # `load_image` says what is wrong with a file that cannot be opened
        try:
            width, height = Image.open(io.BytesIO(data), formats=[name for name in FORMATS if name != "JPEG"]).size
        except Image.DecompressionBombError:
            return True
        return width * height > MAX_UPLOAD_PIXELS
    return False


def read_upload(value: Any) -> bytes:
    """A file's bytes, from themselves or from a data URL."""
    if isinstance(value, str) and (start := re.match(_DATA_URL, value)):
        try:
            value = base64.b64decode(value[start.end() :])
        except (binascii.Error, ValueError):
            raise ValueError("the data URL is not valid base64") from None
    if not isinstance(value, bytes):
        raise ValueError("send the picture itself, as a base64 data URL: this server reads no path and fetches no URL")
    if len(value) > MAX_FILE:
        raise ValueError(f"the picture has {len(value):,} bytes, and the limit is {MAX_FILE:,}")
    if _too_many_pixels(value):
        raise ValueError(f"the picture has over {MAX_UPLOAD_PIXELS:,} pixels: shrink it, or send it as a JPEG")
    return value


Upload = Annotated[
    bytes,
    PlainValidator(read_upload),
    PlainSerializer(lambda file: data_url(file), when_used="json"),
    WithJsonSchema({"type": "string", "pattern": _DATA_URL, "description": "A picture, as a base64 data URL."}),
]
References = Annotated[
    Annotated[list[Upload], Field(max_length=MAX_REFERENCES), Tag("[listed]")]
    | Annotated[dict[str, Upload], Field(max_length=MAX_REFERENCES), Tag("[named]")],
    Discriminator(lambda images: "[named]" if isinstance(images, dict) else "[listed]"),
]
Items = Annotated[list[Item], Field(max_length=MAX_ITEMS)]
Whole = Annotated[int, Field(strict=True, ge=0)]
Switch = Annotated[bool, Field(strict=True)]
JobId = Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]


class LoopSettings(Settings):
    """The loop's settings for one job. Those that are left out are the server's."""

    max_edits: Annotated[Whole, Field(le=100)] | None = None
    candidates: Annotated[Whole, Field(ge=1, le=64)] | None = None
    keep: Literal["best", "last"] | None = None
    plan: Switch | None = None
    blend: Switch | None = None
    local_edits: Switch | None = None
    redraw: Switch | None = None


class _Judged(Settings):
    prompt: Prompt = Field(description="Names the references `image_1`, `image_2`... and subjects `@name`.")
    images: References = Field([], description="The references. As an object, each key is an `@name` for this job.")
    checklist: Items | None = Field(None, description="Your own items, in place of planning.")


class Make(_Judged):
    """Make an image, check it, and mend it."""

    kind: Literal["make"] = "make"
    size: Annotated[str, Field(max_length=30)] | None = Field(None, description="Like `1024x768`.")
    seed: Annotated[Whole, Field(lt=2**63)] | None = None
    start_image: Upload | None = Field(None, description="A first image to check and repair.")
    mask: Upload | None = Field(None, description="White or transparent where `start_image` may change.")
    edit: Prompt | None = Field(None, description="An edit to make to `start_image`, even if it passes every check.")
    loop: LoopSettings = LoopSettings()
    review: list[Literal["checklist", "rounds"]] | None = Field(
        None, max_length=2, description="Where the job waits for your answer. Left out, the server's config decides."
    )


class Refine(Settings):
    """Edit an earlier job's image once. That job stays as it is."""

    kind: Literal["refine"] = "refine"
    job: JobId
    round: Whole | None = Field(None, description="The round to go on from. Left out, it is that of the job's image.")
    edit: Prompt
    mask: Upload | None = Field(None, description="White or transparent where the image may change.")
    loop: LoopSettings = LoopSettings()


class Check(_Judged):
    """Judge a picture from anywhere. It needs no generator."""

    kind: Literal["check"] = "check"
    image: Upload


JobRequest = Make | Refine | Check


class Answer(Settings):
    """To a checklist: `accept`, with your own `checklist` if you changed it. To a round: `accept` lets the loop go
    on, `stop` ends it, and `edit` takes an `instruction` and perhaps a `mask`."""

    action: Literal["accept", "stop", "edit"] = "accept"
    checklist: Items | None = None
    instruction: Prompt | None = None
    mask: Upload | None = None
    question: Whole | None = Field(None, description="The question's `number`, so that no later one gets this answer.")


class NewSubject(Settings):
    name: str = Field(min_length=1, max_length=MAX_NAME)
    photos: list[Upload] = Field(min_length=1, max_length=MAX_PHOTOS)
    kind: Kind = "subject"
    notes: Notes = Field("", description="What must be kept.")
    replace: Switch = False
