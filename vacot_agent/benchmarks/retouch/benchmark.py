"""Chains of local edits, and single global ones, with no hint of which is which. docs/editing.md has the method."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from vacot_agent.benchmarks.retouch.editor import GLOBAL, LOCAL, Random, drifted
from vacot_agent.images import load_image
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

    @property
    def kept(self) -> bool:
        return self.kind == "whole" or self.arrived >= KEPT


@dataclass(frozen=True)
class Chain:
    edits: list[Edit]
    identical: float  # the share of the untouched pixels that are as they first were
    identical_beyond_border: float


def _arrived(before: np.ndarray, wanted: np.ndarray, got: np.ndarray) -> float:
    """The result's difference projected on the wanted one. Both are smoothed, since the editor blurs thin strokes."""
    meant, made = (blurred(pixels - before, 0.004 * len(before)) for pixels in (wanted, got))
    return float((meant * made).sum() / (meant * meant).sum())


def local_chain(photo: Image.Image, rng: Random) -> Chain:
    """One edit of each local kind, in a random order, each made to the result of the last."""
    image, edits, touched = photo, [], np.zeros(photo.size[::-1], bool)
    for name in rng.permutation(list(LOCAL)):
        before = np.asarray(image, np.float32)
        wanted = LOCAL[name](before, rng).round().clip(0, 255)
        edited, began = drifted(wanted, rng), time.process_time()
        result = blend(image, edited)
        seconds, image = time.process_time() - began, result.image
        edits.append(Edit(str(name), result.kind, _arrived(before, wanted, np.asarray(image, np.float32)), seconds))
        touched |= largest(np.abs(wanted - before)) > 0
    same = (np.asarray(image) == np.asarray(photo)).all(-1)
    return Chain(edits, float(same[~touched].mean()), float(same[~grown(touched, BORDER * max(photo.size))].mean()))


def global_edits(photo: Image.Image, rng: Random) -> Iterator[tuple[str, bool]]:
    """Each global change, and whether the editor's image was kept."""
    for name, change in GLOBAL.items():
        edited = drifted(change(np.asarray(photo, np.float32), rng), rng)
        yield name, blend(photo, edited).image == edited


def run_blend_benchmark(paths: Sequence[Path], side: int, seed: int, progress: Callable[..., Any]) -> dict[str, Any]:
    chains, survived = [], dict.fromkeys(GLOBAL, 0)
    photos = [load_image(path, side) for path in paths]
    for number, small in enumerate(progress(photos, total=len(photos))):
        photo, rng = (
            ImageOps.contain(small, (side, side), Image.Resampling.LANCZOS),
            np.random.default_rng([seed, number]),
        )
        chains.append(local_chain(photo, rng))
        for name, whole in global_edits(photo, rng):
            survived[name] += whole
    edits = [edit for chain in chains for edit in chain.edits]
    return {
        "photos": len(photos),
        "identical": [chain.identical for chain in chains],
        "identical_beyond_border": [chain.identical_beyond_border for chain in chains],
        "kept": {name: sum(edit.kept for edit in edits if edit.change == name) for name in LOCAL},
        "blended": {name: sum(edit.kind == "local" for edit in edits if edit.change == name) for name in LOCAL},
        "survived": survived,
        "seconds": {"median": median(edit.seconds for edit in edits), "slowest": max(edit.seconds for edit in edits)},
    }


def tables(result: dict[str, Any]) -> dict[str, list[list[Any]]]:
    def shares(label: str, key: str) -> list[Any]:
        return [label, *(100 * summary(result[key]) for summary in (fmean, median, min))]

    count = result["photos"]
    return {
        f"Untouched pixels that are identical after {len(LOCAL)} edits, in percent": [
            ["", "mean", "median", "worst"],
            shares("all", "identical"),
            shares("beyond a change's border", "identical_beyond_border"),
        ],
        f"Local changes, of {count}": [
            ["", "kept", "blended in"],
            *([name, result["kept"][name], result["blended"][name]] for name in LOCAL),
        ],
        f"Global changes, of {count}": [["", "kept whole"], *map(list, result["survived"].items())],
        "CPU seconds to blend": list(map(list, result["seconds"].items())),
    }
