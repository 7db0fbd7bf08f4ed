"""Chains of local edits, and single global ones, on a folder of photos. docs/editing.md has the method."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from PIL import Image

from vacot_agent.benchmarks.retouch.editor import GLOBAL, LOCAL, Random, drifted
from vacot_agent.retouch import blend
from vacot_agent.retouch.planes import blurred, grown, largest

BORDER = 0.01  # of the longer side: a change is faded in over its border, which is counted separately
KEPT = 0.8  # a change is kept if this much of it arrives


@dataclass(frozen=True)
class Edit:
    change: str
    kind: str
    arrived: float  # how much of the change is in the result: 1 is all
    seconds: float  # of CPU time


@dataclass(frozen=True)
class Chain:
    edits: list[Edit]
    identical: float  # the share of the untouched pixels that are as they first were
    identical_beyond_border: float


def _arrived(before: np.ndarray, wanted: np.ndarray, got: np.ndarray) -> float:
    """The result's difference projected on the wanted one. Both are smoothed, since the editor blurs thin strokes."""
    meant, made = (blurred(pixels - before, 0.004 * len(before)) for pixels in (wanted, got))
    return float((meant * made).sum() / (meant * meant).sum())


def local_chain(photo: Image.Image, rng: Random, local: bool | None) -> Chain:
    """One edit of each local kind, in a random order, each made to the result of the last."""
    image, edits, touched = photo, [], np.zeros(photo.size[::-1], bool)
    for name in rng.permutation(list(LOCAL)):
        before = np.asarray(image, np.float32)
        wanted = LOCAL[name](before, rng).round().clip(0, 255)
        edited, began = drifted(wanted, rng), time.process_time()
        result = blend(image, edited, local=local)
        seconds, image = time.process_time() - began, result.image
        edits.append(Edit(str(name), result.kind, _arrived(before, wanted, np.asarray(image, np.float32)), seconds))
        touched |= largest(np.abs(wanted - before)) > 0
    same = (np.asarray(image) == np.asarray(photo)).all(-1)
    return Chain(edits, same[~touched].mean(), same[~grown(touched, BORDER * max(photo.size))].mean())


def global_edits(photo: Image.Image, rng: Random) -> Iterator[tuple[str, bool]]:
    """Each global change, with no hint that it is one, and whether the editor's image was kept."""
    for name, change in GLOBAL.items():
        edited = drifted(change(np.asarray(photo, np.float32), rng), rng)
        yield name, blend(photo, edited).image == edited
