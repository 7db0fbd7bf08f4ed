"""The shift and zoom that an editor gave to the whole picture, found by following points."""

import cv2
import numpy as np

from vacot_agent.images import Size
from vacot_agent.retouch.planes import Planes, grey, resized, size_of, within

Warp = np.ndarray  # (2, 3): from a place in the earlier picture to the same place in the edited one, in fractions

STILL: Warp = np.eye(2, 3)
SIDE = 448  # points are tracked at this size
FEWEST = 10  # points that must agree on a motion
FURTHEST = 0.6  # of the picture: a longer way is a false match
ALIGNED = 5.5  # a misfit below which no better motion is looked for, as there is not after a clear gain
RIM = 3  # pixels
CORNERS = np.array([[0, 0, 1], [1, 0, 1], [0, 1, 1], [1, 1, 1]]).T


def _to_fractions(size: Size) -> np.ndarray:
    """OpenCV counts from the first pixel's centre."""
    width, height = size
    return np.array([[1 / width, 0, 0.5 / width], [0, 1 / height, 0.5 / height], [0, 0, 1]])


def in_pixels(warp: Warp, size: Size) -> np.ndarray:
    return (np.linalg.inv(_to_fractions(size)) @ np.vstack([warp, [0, 0, 1]]) @ _to_fractions(size))[:2]


def travel(warp: Warp) -> float:
    """How far the corner that moves most goes along either axis, as a share of the picture."""
    return float(np.abs((warp - STILL) @ CORNERS).max())


def warped(planes: np.ndarray, warp: Warp) -> np.ndarray:
    """An edited picture, moved back to lie on the earlier one. Its edge is repeated where it falls short."""
    if not travel(warp):
        return planes
    size, flags = size_of(planes), cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(planes, in_pixels(warp, size), size, flags=flags, borderMode=cv2.BORDER_REPLICATE)


def covered(warp: Warp, size: Size) -> np.ndarray:
    """Where the edited picture shows the earlier one. If it was moved, the rim has mixed with whatever lay beyond."""
    shown = cv2.warpAffine(np.ones(size[::-1], np.uint8), in_pixels(warp, size), size, flags=cv2.WARP_INVERSE_MAP)
    return cv2.erode(shown, np.ones((3, 3)), iterations=RIM if travel(warp) else 0, borderValue=(0,)) > 0


def _detail(planes: Planes, size: Size, sigma: float) -> np.ndarray:
    """Grey less its local mean, so that a tint is not taken for motion."""
    values = resized(grey(planes), size).astype(np.float32)
    box = (2 * round(sigma) + 1,) * 2
    return (128 + 1.5 * (values - cv2.blur(values, box))).clip(0, 255).astype(np.uint8)


def _track(old: np.ndarray, new: np.ndarray, points: np.ndarray, levels: int) -> tuple[np.ndarray, np.ndarray]:
    """The points that can be followed to `new` and back again, and where they went."""

    def follow(start: np.ndarray, end: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        found, status, _ = cv2.calcOpticalFlowPyrLK(
            start, end, places, places.copy(), winSize=(15, 15), maxLevel=levels
        )
        return found, status.ravel() > 0

    there, went = follow(old, new, points)
    back, returned = follow(new, old, there)
    sure = went & returned & (np.abs(back - points).max(1) < 0.5)
    return points[sure], there[sure]


def _scene_motion(here: np.ndarray, there: np.ndarray, rough: bool = False) -> np.ndarray | None:
    """A subject that was moved has a motion of its own. Of two, the scene's is the one whose points spread wider."""
    # Rough matches are fitted with no stretch or shear, which a few wrong ones could otherwise supply.
    estimate, tolerance = (cv2.estimateAffinePartial2D, 3.0) if rough else (cv2.estimateAffine2D, 0.7)
    motions: list[tuple[float, np.ndarray]] = []
    while len(here) >= FEWEST and len(motions) < 2:
        matrix, agree = estimate(here, there, ransacReprojThreshold=tolerance)
        if matrix is None or agree.sum() < FEWEST:
            break
        motions.append((cv2.contourArea(cv2.convexHull(here[agree.ravel() > 0])) * agree.sum() ** 0.25, matrix))
        apart = np.abs(here @ matrix[:, :2].T + matrix[:, 2] - there).max(1) > 3 * tolerance
        here, there = here[apart], there[apart]
    return max(motions, key=lambda motion: motion[0])[1] if motions else None


def _misfit(old: np.ndarray, new: np.ndarray) -> float:
    """Capped, so that what was really changed counts alike under any warp."""
    return float(np.minimum(cv2.blur(cv2.absdiff(old, new), (3, 3)), 8).mean())


def _then(warp: Warp, motion: np.ndarray, size: Size) -> Warp:
    """`warp`, corrected by a motion in pixels that was found after applying it."""
    return warp @ _to_fractions(size) @ np.vstack([motion, [0, 0, 1]]) @ np.linalg.inv(_to_fractions(size))


def _tracked(old: np.ndarray, new: np.ndarray, warp: Warp, pyramid: int) -> Warp | None:
    # Weak corners count too, and few to a place, so that a soft background outvotes a detailed subject.
    corners = cv2.goodFeaturesToTrack(old, 400, 0.0005, max(3, max(old.shape) / 28), blockSize=5)
    found = None
    for levels in () if corners is None else (pyramid, 1):  # a zoom blurs the first match, so a second refines it
        motion = _scene_motion(*_track(old, warped(new, warp), corners.reshape(-1, 2), levels))
        if motion is None:
            break
        found = warp = _then(warp, motion, size_of(old))
    return found


def _matched(old: np.ndarray, new: np.ndarray) -> Warp | None:
    """Slower and coarser than tracking, but it copes with a long way and a strong zoom."""
    sift = cv2.SIFT.create(500)
    (here, one), (there, other) = (sift.detectAndCompute(picture, np.ones_like(picture)) for picture in (old, new))
    if min(len(here), len(there)) < FEWEST:
        return None
    matches = cv2.BFMatcher(cv2.NORM_L2, crossCheck=True).match(one, other)
    pairs = np.array([(here[match.queryIdx].pt, there[match.trainIdx].pt) for match in matches], np.float32)
    motion = _scene_motion(pairs[:, 0].copy(), pairs[:, 1].copy(), rough=True)
    return None if motion is None else _tracked(old, new, _then(STILL, motion, size_of(old)), pyramid=2)


def find_warp(before: Planes, edited: Planes) -> Warp:
    """`STILL` unless a motion is found that makes the pictures agree better."""
    size = within(size_of(before), SIDE)
    old, new = (_detail(planes, size, max(size) / 12) for planes in (before, edited))
    best, misfit = STILL, _misfit(old, new)
    enough = max(ALIGNED, 0.85 * misfit)
    for search in (lambda: _tracked(old, new, STILL, pyramid=4), lambda: _matched(old, new)):
        warp = search()
        if warp is not None and 0.1 / max(size) < travel(warp) < FURTHEST:
            best, misfit = min((best, misfit), (warp, _misfit(old, warped(new, warp))), key=lambda pair: pair[1])
        if warp is not None and misfit < enough:
            break
    return best
