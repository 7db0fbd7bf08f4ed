"""Faces where a face model can be had. Without one, people are not checked, and everything else still is."""

import hashlib
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from PIL.Image import Image

from vacot_agent.checklist import Item
from vacot_agent.errors import ConfigError
from vacot_agent.files import cache_folder, write_atomic
from vacot_agent.rewards.boxes import WHOLE, Box, intersection, within
from vacot_agent.rewards.faces import FaceMatch, FaceMatcher, FaceSettings, person_in
from vacot_agent.rewards.labels import UNNAMED, any_word
from vacot_agent.transcript import Transcript

RETRY_AFTER = 3600  # seconds
_PRONOUN = any_word("his hers?")


class People:
    def __init__(self, settings: FaceSettings | None) -> None:
        self.matcher = FaceMatcher(settings) if settings else None

    def check(self) -> None:
        """A model that the user chose must load. The default one is fetched only when a person needs it."""
        if self.matcher and not _is_default(self.matcher.settings):
            self.matcher.model  # noqa: B018

    def compare(self, items: Sequence[Item], transcript: Transcript, image: Image) -> list[FaceMatch]:
        if not any(person_in(item.subject) for item in items):
            return [FaceMatch("not_a_person")] * len(items)
        if self.matcher and not self._obstacle:
            return self.matcher.compare(items, transcript.references, image)
        unseen = FaceMatch("no_face_in_reference", self._obstacle)
        return [unseen if _may_be_person(item, transcript.prompt) else FaceMatch("not_a_person") for item in items]

    def shown_in(self, reference: Image) -> bool:
        """Whether a photo shows someone's face, as far as can be told."""
        anyone = Item(check_type="identity", source="the person in image_1")
        return self.compare([anyone], Transcript("", [reference]), reference)[0].status == "same"

    @cached_property
    def _obstacle(self) -> str:
        """Why faces cannot be compared, if they cannot. A failed download is remembered, since it can take long."""
        if not self.matcher:
            return "identity.faces is off"
        self.check()
        note = cache_folder() / f"faces-{hashlib.sha256(repr(self.matcher.settings).encode()).hexdigest()[:16]}.txt"
        with suppress(OSError):
            if time.time() - note.stat().st_mtime < RETRY_AFTER:
                return note.read_text()
        try:
            self.matcher.model  # noqa: B018
        except ConfigError:
            reason = f"the face model {self.matcher.settings.model} cannot be downloaded"
            with suppress(OSError):
                write_atomic(note, reason)
            return reason
        return ""


def _is_default(settings: FaceSettings) -> bool:
    return (settings.model, settings.detector) == (FaceSettings().model, FaceSettings().detector)


def _may_be_person(item: Item, prompt: str) -> bool:
    """With no face model to look, an unnamed subject is a person only if the prompt speaks of one."""
    if item.subject != UNNAMED:
        return bool(person_in(item.subject))
    words = prompt.lower().split()
    return bool(_PRONOUN.search(prompt.lower())) or any(person_in(word) in ("one", "several") for word in words)


def head(face: Box) -> Box:
    """A face with its hair and shoulders, which a judge should see and an edit must be free to change."""
    return intersection(within(face, (-0.7, -0.5, 1.7, 1.7)), WHOLE)
