"""What an editor did to a picture: its drift, its real change, and whether the two can be told apart."""

from dataclasses import dataclass

import cv2
import numpy as np

from vacot_agent.retouch.alignment import STILL, Warp, covered, find_warp, travel, warped
from vacot_agent.retouch.change import PIXEL_SCALES, SCALES, find_change, solid
from vacot_agent.retouch.look import is_grading, relighting, saturation, texture
from vacot_agent.retouch.planes import Planes, depth, grown, largest, replaced, resized, size_of, within
from vacot_agent.retouch.tint import Tint, find_tint

SIDE = 640  # pictures are compared at this size at most
REACH = 0.012  # of the longer side: gaps of twice this within a change are closed
PLAIN, PLAIN_AREA = 1.4, 0.0015  # a change is plain at this many thresholds, or if it covers this share of the picture
LIT_AREA = 0.02  # a change of light covers at least this share


@dataclass(frozen=True)
class Limits:
    """The most that is put down to drift. Beyond any of them, the editor meant to change the whole picture."""

    travel: float  # of a corner, as a share of the picture
    tint: float  # in levels
    area: float  # the share of the picture that changed
    overhang: float = 0.04  # how far a change runs on beyond what the editor shows, where there is nothing to take
    spread: float = 1  # the share of a coarse grid's cells in which something changed
    grain: float = np.inf  # this and the rest are measured in `look`
    sharpening: tuple[float, float] = (-np.inf, np.inf)
    saturation: tuple[float, float] = (-np.inf, np.inf)
    relighting: float = np.inf


MENDING = Limits(travel=0.25, tint=40, area=0.9)  # only subjects were to change
UNKNOWN = Limits(
    travel=0.13, tint=14, area=0.8, spread=0.85, grain=3, sharpening=(0.4, 1.25), saturation=(0.7, 1.3), relighting=0.7
)
# An edit is asked to do something. If it plainly changed no part, a slight change to the whole may be what was asked.
ALONE = Limits(travel=0.02, tint=3, area=0.15, grain=2, sharpening=(0.8, 1.12), saturation=(0.88, 1.12), relighting=0.7)
PALETTE = Limits(travel=0, tint=0.99, area=0.8)  # the colours of pixel art are never corrected


@dataclass(frozen=True)
class Comparison:
    warp: Warp
    tint: Tint
    change: np.ndarray  # boolean, at the size of the comparison
    plain: bool  # whether any of it stands well clear of the noise
    overhang: float
    grain: float
    sharpening: float
    saturation: float
    relighting: float

    def is_global(self, local: bool | None, tiny: bool) -> bool:
        limits = PALETTE if tiny else MENDING if local else UNKNOWN if self.plain else ALONE
        return local is False or not (
            travel(self.warp) <= limits.travel
            and np.hypot(self.tint.strength / limits.tint, self.change.mean() / limits.area) <= 1  # the two add up
            and self.overhang <= limits.overhang
            and (resized(self.change.astype(np.float32), (6, 6)) > 0.1).mean() <= limits.spread
            and self.grain <= limits.grain
            and limits.sharpening[0] <= self.sharpening <= limits.sharpening[1]
            and limits.saturation[0] <= self.saturation <= limits.saturation[1]
            and self.relighting <= limits.relighting
        )


def keeps_pixels(old: Planes, new: Planes) -> bool:
    """Whether the editor copied what it left alone, as one that inpaints does. Then every difference is meant."""
    same = cv2.erode((largest(cv2.absdiff(old, new)) == 0).astype(np.uint8), np.ones((3, 3))) > 0
    detailed = largest(cv2.morphologyEx(old, cv2.MORPH_GRADIENT, np.ones((3, 3)))) > 0
    return bool(same.mean() > 0.97 or (same & detailed).sum() > 0.25 * detailed.sum())


def _beyond(change: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """A change that runs up to the edge of the editor's view goes on to the picture's. This is how far, by pixel."""
    unseen = depth(~seen)
    return unseen * (depth(~change) <= unseen + 2)


def compare(before: Planes, edited: Planes, trust: np.ndarray, tiny: bool) -> Comparison:
    """`trust`, of any size, is from 0 to 1: how likely each part of the picture is to have been left alone."""
    size = within(size_of(before), min(SIDE, max(size_of(edited))))
    old, new = resized(before, size), resized(edited, size)
    warp = STILL if tiny else find_warp(old, new)
    old, new = old.astype(np.float32), warped(new, warp).astype(np.float32)
    seen, reach = covered(warp, size), 0 if tiny else REACH * max(size)
    trust, scales = cv2.resize(trust, size) * seen, PIXEL_SCALES if tiny else SCALES

    # A first, lenient look finds the plain changes. The tint and the noise are then measured away from them.
    expected = find_tint(old, new, trust).added(old)
    calm = seen & ~grown(find_change(expected, replaced(new, ~seen, expected), scales[-1:]) > 0, reach)
    tint = find_tint(old, new, trust * calm if calm.mean() > 0.05 else trust)
    expected = tint.added(old)
    score = find_change(expected, replaced(new, ~seen, expected), scales, calm)
    change, plain = score > 0, bool(score.max() > PLAIN or (score > 0).mean() > PLAIN_AREA)
    plain = plain and not is_grading(expected, new, change, seen)
    beyond = _beyond(change, seen)
    change |= beyond > 0
    change = change if tiny else solid(change, reach)
    light = relighting(old, new, seen) if change.mean() > LIT_AREA else 0
    return Comparison(
        warp,
        tint,
        change,
        plain,
        beyond.max() / max(size),
        *texture(old, new, seen & ~change),
        saturation(old, new, calm),
        light,
    )
