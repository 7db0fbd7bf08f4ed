"""Signs that an edit was to the whole look of a picture, read from two aligned pictures and their unchanged pixels."""

import cv2
import numpy as np

from vacot_agent.retouch.planes import Planes, grey, resized, size_of, within

SIDE = 48  # colour and light are read at this size
KNOTS = (16, 32, 64, 128, 192, 224, 240)  # where a tone curve may bend: most near black and white, where it clips
MILD = 35  # levels: a stronger change is a subject's new colour, even if a tone curve could make it


def _small(*arrays: np.ndarray, side: int = SIDE) -> list[np.ndarray]:
    size = within(size_of(arrays[0]), side)
    return [resized(array.astype(np.float32, copy=False), size) for array in arrays]


def _detail(planes: Planes) -> np.ndarray:
    values = grey(planes)
    return values - cv2.blur(values, (5, 5))


def texture(old: Planes, new: Planes, calm: np.ndarray) -> tuple[float, float]:
    """The grain that was added to flat ground, in levels, and the ratio of the new fine detail to the old."""
    if calm.sum() < 100:
        return 0, 1
    before, after = (cv2.blur(_detail(planes) ** 2, (7, 7))[calm][::5] for planes in (old, new))
    grain = np.median((after - before)[before <= np.quantile(before, 0.3)])
    return float(np.sqrt(max(grain, 0))), float(np.sqrt((after.mean() + 4) / (before.mean() + 4)))


def saturation(old: Planes, new: Planes, calm: np.ndarray) -> float:
    """How much of the old variety of hue is left: 0 in black and white, where grey things seem unchanged."""
    old, new, weight = _small(old, new, calm)
    if (chosen := weight > 0.9).sum() < 20:
        return 1
    colours = (planes[chosen][:, :3] for planes in (old, new))
    before, after = (hue - hue.mean(0) for hue in (rgb - rgb.mean(1, keepdims=True) for rgb in colours))
    return float(((before * after).mean() + 1) / ((before * before).mean() + 1))


def _unexplained(terms: np.ndarray, values: np.ndarray) -> float:
    return float(np.square(values - terms @ np.linalg.lstsq(terms, values)[0]).sum())


def relighting(old: Planes, new: Planes, seen: np.ndarray) -> float:
    """Of the difference that no tint explains, the share that light varying smoothly across the picture would."""
    old, new, weight = _small(old, new, seen)
    y, x = (np.indices(weight.shape) / SIDE)[:, weight > 0.9]
    before, after = (planes[weight > 0.9][:, :3].T for planes in (old, new))
    field = np.column_stack([np.ones_like(x), x, y, x * x, x * y, y * y])
    by_tint = by_light = 1e-6
    for value, result in zip(before, after, strict=True):
        terms = np.column_stack([np.ones_like(value), field * value[:, None]])[result < 250]  # white gets no brighter
        by_tint += _unexplained(terms[:, :2], result[result < 250])
        by_light += _unexplained(terms, result[result < 250])
    return 1 - by_light / by_tint


def is_grading(old: Planes, new: Planes, change: np.ndarray, seen: np.ndarray) -> bool:
    """Whether a change is only where a grade bends away from the fitted tint, as in highlights that it clips.

    `old` has that tint already. It is so if one curve for each channel, over the whole picture, explains the change.
    """
    old, new, changed, weight = _small(old, new, change, seen, side=3 * SIDE)
    inside = changed[weight > 0.9] > 0.3
    values, moves = (planes[weight > 0.9][:, :3].T for planes in (old, new - old))
    if inside.sum() < 4 or np.square(moves[:, inside]).mean() > MILD**2:
        return False
    left = 0.0
    for value, move in zip(values, moves, strict=True):
        terms = np.column_stack([np.ones_like(value), value, *(np.maximum(value - knot, 0) for knot in KNOTS)])
        left += np.square(move - terms @ np.linalg.lstsq(terms, move)[0])[inside].sum()
    return bool(left < 0.3 * np.square(moves[:, inside]).sum())
