"""The parts of a reward that a recipe can replace, and the import strings that name them."""

import re
import runpy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pkgutil import resolve_name
from typing import Annotated, Any

from PIL.Image import Image
from pydantic import AfterValidator, Field, TypeAdapter, ValidationInfo

from vacot_agent.errors import ConfigError
from vacot_agent.rewards.boxes import Detection
from vacot_agent.settings import Location
from vacot_agent.transcript import Transcript

IMPORT_STRING = re.compile(r"(?P<place>.+\.py|[\w.]+):(?P<name>\w+)")

Term = Callable[[Transcript, Sequence[Image]], Sequence[float]]  # one value per image; higher is better


def _anchor_code(source: str, info: ValidationInfo) -> str:
    match = IMPORT_STRING.fullmatch(source)
    if not match or not match["place"].endswith(".py"):
        return source
    return f"{TypeAdapter(Location).validate_python(match['place'], context=info.context)}:{match['name']}"


Part = Annotated[Location, Field(min_length=1), AfterValidator(_anchor_code)]  # hub id, folder or import string


class Detector(ABC):
    @abstractmethod
    def detect(self, images: Sequence[Image], subjects: Sequence[str]) -> list[list[Detection]]:
        """Per image, one detection per object, marked with those of `subjects` that name it."""

    def knows(self, subject: str) -> bool:
        """Whether it can tell this subject by name. If not, a reference's most prominent object stands for it."""
        return True


class Embedder(ABC):
    @abstractmethod
    def embed(self, images: Sequence[Image]) -> Any:
        """An array or a CPU tensor of shape (images, width). Its rows are compared by cosine."""


def import_object(source: str) -> Any:
    """`package.module:name` or `path/to/file.py:name`."""
    place, _, name = source.rpartition(":")
    try:
        found = runpy.run_path(place).get(name) if place.endswith(".py") else resolve_name(source)
    except (ImportError, AttributeError, OSError, SyntaxError) as error:
        raise ConfigError(f"cannot import {source}: {error}") from error
    if not callable(found):
        raise ConfigError(f"cannot import {source}: {place} has no function or class {name!r}")
    return found
