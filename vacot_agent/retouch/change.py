"""Where two aligned pictures differ by more than the editor's own noise."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from vacot_agent.retouch.planes import Planes, blurred, grey, grown, largest, replaced, resized, size_of, within


@dataclass(frozen=True)
class Scale:
    """One look at the difference. An editor redraws every edge a little, so the threshold rises with contrast."""

    shrink: int
    sigma: float
    floor: tuple[float, float]  # the least and the most that the threshold may be on flat ground, in levels
    slope: tuple[float, float]  # and that it may rise by for each level of contrast
    grey: bool = False  # codecs smear colour over a few pixels, so the finest look ignores it


SCALES = (
    Scale(1, 1.0, floor=(7, 16), slope=(0.12, 0.4), grey=True),  # small marks and redrawn detail
    Scale(2, 1.0, floor=(7, 16), slope=(0.1, 0.3)),  # small things in another colour
    Scale(4, 1.2, floor=(3, 9), slope=(0.02, 0.12)),  # faint changes of colour over an area
)
PIXEL_SCALES = (Scale(1, 0, floor=(3, 12), slope=(0, 0)),)  # in a tiny picture, every pixel is a feature
HEADROOM = 3.0  # a threshold is this many times the noise that nine in ten unchanged pixels stay under
FAINT = 0.5  # a change extends over all that touches it and reaches this share of the threshold
HOLE = 0.05  # of the changed area: a larger hole is a part of the picture that was left alone


def _threshold(scale: Scale, gap: np.ndarray, contrast: np.ndarray, calm: np.ndarray | None) -> np.ndarray:
    """It is set by the noise in the `calm` pixels. With none, it is the most lenient."""
    chosen = (
        np.flatnonzero(resized(calm.astype(np.float32), size_of(gap)) > 0.99) if calm is not None else np.empty(0, int)
    )
    if not chosen.size:
        return scale.floor[1] + scale.slope[1] * contrast
    chosen = chosen[:: 1 + chosen.size // 10_000]
    gaps, contrasts = gap.ravel()[chosen], contrast.ravel()[chosen]
    noise = float(np.quantile(gaps[contrasts <= np.median(contrasts)], 0.9))
    rise = float(np.quantile(((gaps - noise) / (contrasts + 1))[contrasts >= np.quantile(contrasts, 0.9)], 0.9))
    return float(np.clip(HEADROOM * noise, *scale.floor)) + float(np.clip(HEADROOM * rise, *scale.slope)) * contrast


def _contrast(planes: Planes) -> np.ndarray:
    return largest(cv2.morphologyEx(planes, cv2.MORPH_GRADIENT, np.ones((5, 5))))


def _score(old: Planes, new: Planes, scale: Scale, calm: np.ndarray | None) -> np.ndarray:
    """Each pixel's difference at one scale, in thresholds."""
    size = within(size_of(old), max(1, max(size_of(old)) // scale.shrink))
    one, other = (grey(planes) if scale.grey else resized(planes, size) for planes in (old, new))
    gap = largest(np.abs(blurred(other - one, scale.sigma)))
    contrast = np.minimum(_contrast(one), _contrast(other))  # an edge that only one picture has is no excuse
    return cv2.resize(gap / _threshold(scale, gap, contrast, calm), size_of(old))


def find_change(old: Planes, new: Planes, scales: Sequence[Scale], calm: np.ndarray | None = None) -> np.ndarray:
    """Each pixel's difference in thresholds, in the regions that pass one at any scale, and 0 elsewhere."""
    score = np.zeros(old.shape[:2], np.float32)
    for scale in scales:
        score = np.maximum(score, _score(old, new, scale, calm))
        count, labels = cv2.connectedComponents((score > FAINT).astype(np.uint8))
        change = (np.bincount(labels[score > 1], minlength=count) > 0)[labels]
        new = replaced(new, change, old)  # or the next scale's blur would spread it over what is beside it
    return score * change


def solid(change: np.ndarray, reach: float) -> np.ndarray:
    """With narrow gaps and small holes closed: where a new subject happens to match the old, it is still new."""
    closed = ~grown(~grown(change, reach), reach) | change
    _, labels, stats, _ = cv2.connectedComponentsWithStats((~closed).astype(np.uint8), connectivity=4)
    return closed | (stats[:, cv2.CC_STAT_AREA] < HOLE * closed.sum())[labels]
