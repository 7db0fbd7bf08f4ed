"""The paper's object similarity score, on its own."""

import warnings
from os import PathLike, fspath
from typing import Any

from vacot_agent.checklist import Item
from vacot_agent.errors import RequestError
from vacot_agent.images import ImageSource, load_image
from vacot_agent.mentions import strip_mentions
from vacot_agent.rewards.protocols import Detector, Embedder
from vacot_agent.rewards.recipe import Recipe
from vacot_agent.rewards.reward import Reward
from vacot_agent.settings import parse
from vacot_agent.transcript import Transcript

_DEFAULTS = Recipe()


class IdentityReward:
    """`detector` and `embedder` are hub ids, folders, import strings or objects. The rest are as in a recipe."""

    def __init__(
        self,
        detector: str | PathLike[str] | Detector | None = _DEFAULTS.identity.detector,
        embedder: str | PathLike[str] | Embedder = _DEFAULTS.identity.embedder,
        *,
        copy_penalty: float = _DEFAULTS.copy_penalty,
        box_threshold: float = _DEFAULTS.identity.box_threshold,
        recognise_above: float = _DEFAULTS.identity.recognise_above,
        **runtime: Any,
    ) -> None:
        parts = {"detector": detector, "embedder": embedder}
        names = {role: fspath(part) for role, part in parts.items() if isinstance(part, str | PathLike)}
        objects: dict[str, Any] = {role: part for role, part in parts.items() if role not in names}
        identity = {**names, "box_threshold": box_threshold, "recognise_above": recognise_above}
        settings = {"identity": identity, "clip": {"weight": 0}, "copy_penalty": copy_penalty, "runtime": runtime}
        self.reward = Reward(parse(Recipe, settings, "IdentityReward"), **objects)

    def compare(self, reference: ImageSource, image: ImageSource, subject: str) -> float:
        """From 0, where `image` lacks the subject, to 1."""
        subject = strip_mentions(subject)
        if not subject:
            raise RequestError("name the subject to compare, like 'dog'")
        references, images = [load_image(reference)], [load_image(image)]
        for source in (f"{subject} in image_1", "image_1"):
            data = {"check_type": "identity", "source": source, "target": subject}
            item = parse(Item, data, "subject", error=RequestError)
            [score] = self.reward.score(Transcript("", references, [item]), images)
            if score.items[0].status != "not_in_reference":
                break
            warnings.warn(f"{subject!r} was not found in the reference, so all of it is compared", stacklevel=2)
        return score.total
