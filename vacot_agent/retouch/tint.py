"""The colour drift that an editor gave to the whole picture, as a smooth function of a pixel's colour."""

from dataclasses import dataclass

import cv2
import numpy as np

from vacot_agent.retouch.planes import Planes, resized, size_of, within

SIDE = 64  # colours are compared at this size, where noise and small misalignments have averaged out
# Each channel moves by an offset, and by terms in its value, the value's square, and its distance from grey.
# The last three are held towards zero, so that they cannot explain away a subject of a colour all its own.
RIDGE = np.diag([1e-6, 3e-4, 2e-3, 4e-3])
TOLERANCES = (12, 8, 5, 4, 3, 2.5, 2, 2)  # in levels, by round: a pixel further from the fit has little weight


def _terms(colours: np.ndarray) -> list[np.ndarray]:
    value = colours / 128 - 1
    return [np.ones_like(value), value, value * value, cv2.transform(value, np.eye(3) - 1 / 3)]


@dataclass(frozen=True)
class Tint:
    weights: np.ndarray  # (term, channel), in levels
    strength: float  # the mean move of the channel that moves most, in levels

    def _shift(self, planes: Planes) -> np.ndarray:
        value = planes[..., :3] / 128 - 1
        offset, gain, curve, saturation = self.weights
        linear = np.column_stack([np.diag(gain) + saturation[:, None] * (np.eye(3) - 1 / 3), offset])
        shift = cv2.transform(value, linear) + cv2.transform(value * value, np.diag(curve))
        return (
            shift if planes.shape[2] == 3 else np.dstack([shift * planes[..., 3:] / 255, np.zeros_like(shift[..., 0])])
        )

    def added(self, planes: Planes) -> Planes:
        return (planes + self._shift(planes)).clip(0, 255) if self.strength else planes

    def removed(self, planes: Planes) -> Planes:
        return (planes - self._shift(planes - self._shift(planes))).clip(0, 255) if self.strength else planes


NO_TINT = Tint(np.zeros((4, 3)), 0)


def find_tint(old: Planes, new: Planes, trust: np.ndarray) -> Tint:
    """A robust fit to two aligned pictures. `trust`, from 0 to 1, is how likely each pixel is to be unchanged."""
    size = within(size_of(old), SIDE)
    colours, drifted = (resized(planes, size)[..., :3].astype(np.float64) for planes in (old, new))
    prior = resized(trust.astype(np.float32), size).ravel() ** 4
    if not prior.any():
        return NO_TINT
    terms = np.stack(_terms(colours)).reshape(4, -1, 3).T  # (channel, pixel, term)
    colours, drifted = colours.reshape(-1, 3).T, drifted.reshape(-1, 3).T
    moves = drifted - colours
    unclipped = (drifted > 1) & (drifted < 254)  # a channel at its limit does not show how far it was pushed
    fit = np.quantile(moves, 0.5, axis=1, weights=prior, method="inverted_cdf")[:, None]
    for tolerance in TOLERANCES:
        misses = np.abs((colours + fit).clip(0, 255) - drifted).max(0)
        weight = prior / (1 + (misses / tolerance) ** 2) ** 2 * (unclipped + 1e-3)
        weighted = (terms * (weight / weight.sum(1, keepdims=True))[..., None]).mT
        weights = np.linalg.solve(weighted @ terms + RIDGE, weighted @ moves[..., None])
        fit = (terms @ weights)[..., 0]
    strength = np.average(np.abs((colours + fit).clip(0, 255) - colours).max(0), weights=prior)
    return Tint(weights[..., 0].T, float(strength)) if strength >= 0.5 else NO_TINT
