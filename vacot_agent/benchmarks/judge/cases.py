"""Pictures whose right verdicts are known, from a labels.jsonl or from a folder of photos for each subject."""

import json
import random
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from pathlib import Path
from typing import Self

from pydantic import BaseModel, Field, StrictBool, model_validator

from vacot_agent.checklist import Item, Phrase
from vacot_agent.errors import RequestError
from vacot_agent.mentions import check_mentions, strip_mentions
from vacot_agent.settings import parse

LABELS = "labels.jsonl"
PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".avif", ".heic", ".tif", ".tiff", ".bmp")


@dataclass(frozen=True)
class Case:
    """One picture to judge. `kept` has each item's right verdict, or None where that is not known."""

    image: Path
    references: Sequence[Path]
    prompt: str
    items: Sequence[Item]
    kept: Sequence[bool | None]


class _Line(BaseModel):
    """Other keys are the user's own notes. A misspelt one shows as a missing key."""

    image: str = Field(min_length=1)
    references: list[str] = Field(min_length=1)
    subjects: list[Phrase]
    kept: list[StrictBool | None]
    prompt: str

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        for name in ("subjects", "kept"):
            if (count := len(getattr(self, name))) != len(self.references):
                raise ValueError(f"`{name}` has {count} entries and `references` has {len(self.references)}")
        return self


def read_cases(source: Path) -> list[Case]:
    """From a folder with a labels.jsonl, from that file itself, or from a folder of subjects' folders."""
    source = source.expanduser()
    if not source.exists():
        raise RequestError(f"{source}: no such folder")
    labels = source / LABELS if source.is_dir() else source
    if not labels.exists():
        return list(_photo_cases(source))
    cases = [case for case in _labelled_cases(labels) if any(kept is not None for kept in case.kept)]
    if not cases:
        raise RequestError(f"{labels} has no subject whose `kept` is true or false")
    return cases


def sample(cases: Sequence[Case], checks: int, seed: int) -> list[Case]:
    """The cases with only `checks` of their items: half right and half wrong, while both kinds last."""
    sides = [
        [(at, index) for at, case in enumerate(cases) for index, kept in enumerate(case.kept) if kept is side]
        for side in (True, False)
    ]
    for side in sides:
        random.Random(seed).shuffle(side)
    chosen: dict[int, list[int]] = {}
    for at, index in sorted([place for place in chain(*zip_longest(*sides)) if place][:checks]):
        chosen.setdefault(at, []).append(index)
    return [
        replace(cases[at], items=[cases[at].items[i] for i in some], kept=[cases[at].kept[i] for i in some])
        for at, some in chosen.items()
    ]


def _identity(subject: str, number: int, where: str) -> Item:
    fields = {"check_type": "identity", "source": f"{strip_mentions(subject) or 'the main subject'} in image_{number}"}
    return parse(Item, fields, where, error=RequestError)


def _labelled_cases(labels: Path) -> Iterator[Case]:
    for number, text in enumerate(labels.read_bytes().splitlines(), 1):
        if not text.strip():
            continue
        where = f"{labels}, line {number}"
        try:
            fields = json.loads(text.decode("utf-8-sig"))
        except UnicodeDecodeError:
            raise RequestError(f"{where} is not UTF-8 text: save the file as UTF-8") from None
        except (ValueError, RecursionError):
            fields = None
        if not isinstance(fields, dict):
            raise RequestError(f"{where} is not a JSON object: write one picture on each line")
        line = parse(_Line, fields, where, error=RequestError)
        check_mentions(line.prompt, len(line.references), f"{where}: the prompt")
        image, *references = paths = [labels.parent / name for name in (line.image, *line.references)]
        if missing := next((path for path in paths if not path.is_file()), None):
            raise RequestError(f"{where}: {missing}: no such file")
        items = [_identity(subject, index, where) for index, subject in enumerate(line.subjects, 1)]
        yield Case(image, references, line.prompt, items, line.kept)


def kind_of(name: str, names: Collection[str]) -> str:
    """The last word of a folder's name, as in `dog2` and `wolf_plushie`. The first word wins where it is another
    folder's whole name, so `backpack_dog` is a backpack."""
    words = re.findall(r"[^\W\d_]+", name) or ["subject"]
    return (words[0] if words[0] in names else words[-1]).lower()


def _photo_cases(folder: Path) -> Iterator[Case]:
    """Each photo is a reference for its subject's other photos, which are right, and for those of its look-alikes."""
    photos: dict[str, list[Path]] = {}
    for path in sorted(folder.glob("[!.]*/[!.]*")):
        if path.suffix.lower() in PHOTO_SUFFIXES:
            photos.setdefault(path.parent.name, []).append(path)
    kinds = {name: kind_of(name, photos) for name in photos}
    if len(set(kinds.values())) == len(kinds) or all(len(own) < 2 for own in photos.values()):
        raise RequestError(
            f"{folder} needs a {LABELS}, or a folder of two photos or more for each subject, "
            "with look-alikes named like dog and dog2"
        )
    for name, own in photos.items():
        item = _identity(f"the {kinds[name]}", 1, str(folder / name))
        alike = [path for other in photos if kinds[other] == kinds[name] for path in photos[other]]
        for reference in own:
            yield from (
                Case(image, [reference], item.source, [item], [image in own]) for image in alike if image != reference
            )
