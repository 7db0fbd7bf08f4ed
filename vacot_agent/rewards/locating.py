"""Find a reference's subject in a picture by matching patches, with no detector and no name."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
from scipy import linalg, ndimage
from scipy.spatial.distance import cdist

from vacot_agent.rewards.patches import Mask, Patches, heaviest_part, upper_class
from vacot_agent.rewards.references import Subject

LEVELS = 12  # thresholds of the heat map that are tried
NARROW = 0.18  # two objects that touch are joined by less than this: see `_halves`
SPARE = 0.04  # a part of a region holds the whole subject if it loses less coverage than this
SMALL = 30  # patches: a subject this small is searched for by its miniature
GLIMPSE = 0.25  # the cosine to a miniature from which a spot is worth a close look


class Search:
    """One subject's search of one picture. With several photos of the subject, the nearest counts."""

    def __init__(self, views: Sequence[Subject], picture: Patches) -> None:
        self.picture = picture
        features = picture.features
        self._cosines = [(features @ view.close.features.T, view.close.weights) for view in views]
        own = np.concatenate([each for view in views for each in (view.close.features, view.distant)])
        nearest = (features @ own.T).max(-1)
        background = (features @ np.concatenate([view.background for view in views]).T).max(-1, initial=0)
        self.nearest = picture.smooth(nearest)
        self.glimpse = np.max([features @ view.miniature for view in views], axis=0)
        self.heat = (nearest - background / 2 + picture.smooth(nearest - background / 2)) / 2

    def coverage(self, region: Mask) -> float:
        """How well the subject's patches are matched somewhere in the region."""
        return max(float(cosines[region].max(0, initial=0) @ weights) for cosines, weights in self._cosines)

    def find(self, free: Mask) -> Mask:
        """The free region that holds most of the subject and stands out from what is around it. It may be empty."""
        levels = np.linspace(np.quantile(self.heat, 0.2), self.heat.max(), LEVELS)[2:-1]
        regions = (region for level in levels for region in _parts(free & (self.heat >= level)))
        region = ndimage.binary_fill_holes(max(regions, key=self._merit, default=np.zeros_like(free)))
        return self._one_object(self._one_object(region & free)) & free

    def speck(self, free: Mask) -> Mask | None:
        """The free spot that looks most like the subject from afar, if it is small."""
        peak = np.unravel_index(np.where(free, self.glimpse, -1).argmax(), free.shape)
        labels, _ = ndimage.label(self.glimpse >= 0.65 * self.glimpse[peak])
        region = labels == labels[peak]
        return region if self.glimpse[peak] >= GLIMPSE and region.sum() <= SMALL and free[region].all() else None

    def _merit(self, region: Mask) -> float:
        ring = ndimage.binary_dilation(region) & ~region
        around = self.heat[ring].mean() if ring.any() else self.heat.min()
        return self.coverage(region) + float(self.heat[region].mean() - around) / 2

    def _one_object(self, region: Mask) -> Mask:
        """Two bags side by side make one region. Keep the half that holds the subject, if the other is of its kind."""
        half = max(_halves(self.picture, region), key=self.coverage, default=None)
        if half is None or not self.holds(half, region) or self.coverage(region & ~half) < self.coverage(half) / 2:
            return region
        return heaviest_part(half)

    def holds(self, part: Mask, region: Mask) -> bool:
        return self.coverage(part) > self.coverage(region) - SPARE


def _parts(mask: Mask) -> Iterator[Mask]:
    labels, _ = ndimage.label(mask)
    return (labels == label for label in np.flatnonzero(np.bincount(labels.ravel()) >= 2) if label)


def _halves(picture: Patches, region: Mask) -> Iterator[Mask]:
    """Both sides of each normalised cut that crosses little: a narrow neck, or an edge between unlike patches."""
    places, features = np.argwhere(region), picture.features[region]
    if (count := len(places)) < 24:
        return
    distances = cdist(places, places)
    links = np.exp((features @ features.T - 1) / 0.2) * ((distances > 0) & (distances < 1.5)) + 1e-7
    degrees = links.sum(1)
    _, vectors = linalg.eigh(links / np.sqrt(np.outer(degrees, degrees)), subset_by_index=(count - 4, count - 2))
    for vector in vectors.T:
        side = upper_class(vector / np.sqrt(degrees))
        smaller = side if side.mean() < 0.5 else ~side
        # A cut through one solid object crosses a share of its links that falls with the root of its area.
        crossed = links[smaller][:, ~smaller].sum() * np.sqrt(smaller.sum())
        if smaller.mean() > 0.15 and crossed < NARROW * degrees[smaller].sum():
            half = np.zeros_like(region)
            half[region] = smaller
            yield from (half, region & ~half)


def locate(searches: Sequence[Search]) -> list[Mask]:
    """A region for each subject, so that no object stands for two of them. A subject that loses looks elsewhere."""
    free = [np.ones(search.heat.shape, bool) for search in searches]
    regions = [search.find(each) for search, each in zip(searches, free, strict=True)]
    while pair := next((pair for pair in combinations(range(len(searches)), 2) if _clash(regions, *pair)), None):
        for index, lost in zip(pair, _settle(*((searches[each], regions[each]) for each in pair)), strict=True):
            if lost.any():
                free[index] &= ~lost
                regions[index] = searches[index].find(free[index])
    return regions


def _clash(regions: Sequence[Mask], one: int, other: int) -> bool:
    """A hat on a dog lies inside the dog's region, and is no rival for it."""
    return bool((regions[one] & regions[other]).sum() > 0.35 * (regions[one] | regions[other]).sum())


def _settle(first: tuple[Search, Mask], second: tuple[Search, Mask]) -> tuple[Mask, Mask]:
    """What each of two rivals gives up. They divide a region that holds both, and otherwise the better match has it."""
    (one, its), (other, others) = first, second
    share = one.nearest >= other.nearest
    if one.holds(its & share, its) and other.holds(others & ~share, others):
        return others & ~share, its & share
    nothing = np.zeros_like(its)
    return (nothing, its) if one.coverage(its) >= other.coverage(others) else (others, nothing)
