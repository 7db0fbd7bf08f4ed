"""Whether a picture shows the very subject of a reference: find it, look closely, and compare patch by patch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from PIL.Image import Image
from scipy.special import expit

from vacot_agent.rewards.boxes import crop, within
from vacot_agent.rewards.locating import SMALL, Search, locate
from vacot_agent.rewards.patches import CLOSE_UP, CloseUp, Describe, Mask, close_up
from vacot_agent.rewards.references import Subject, detail_match

PICTURE = 28  # patches to a side
# A logistic regression for DINOv2-small. docs/rewards.md says what it was fitted to.
DETAIL, SAMENESS, COLOUR, BIAS = 11.6, 5.0, 8.9, 7.9
USUAL_COLOUR = 0.15  # the distance between two photos of one subject, used where colour may change
OTHER_COLOUR = 0.35  # from this distance no likeness of form makes up for the colour
ABSENT_BELOW = 0.56  # a `kind` this poor is nothing of the subject's kind
PROMISING = 0.7  # a `kind` from which a small subject is worth a still closer look
TRACE_BELOW = 0.3  # a coverage this poor is not worth a close look


@dataclass(frozen=True)
class Likeness:
    found: CloseUp
    kind: float  # the cosine between the patches that correspond best
    detail: float  # how well the subject's details are matched, less how well they match themselves
    sameness: float  # how alike the subject's own patches are: all leather is easier to match than a robot
    colour: float  # the mean distance in colour between matched patches
    second: "Likeness | None" = None  # to the next nearest photo, where the subject has several

    def similarity(self, colour: bool = True) -> float:
        """From 0 to 1. It passes from 0.5. The two nearest photos count: a look-alike may match one by chance."""
        distance = self.colour if colour else USUAL_COLOUR
        evidence = DETAIL * self.detail - SAMENESS * self.sameness - COLOUR * distance + BIAS
        own = float(expit(min(evidence, 2 * COLOUR * (OTHER_COLOUR - distance))))
        return (own + self.second.similarity(colour)) / 2 if self.second else own


def compare(subject: Subject, found: CloseUp) -> Likeness:
    cosines = subject.close.features @ found.features.T
    return Likeness(
        found=found,
        kind=(_best_quarter(cosines.max(0)) + _best_quarter(cosines.max(1))) / 2,
        detail=detail_match(subject.close, subject.common, found.features) - subject.steadiness,
        sameness=float(np.linalg.norm(subject.close.weights @ subject.close.features)),
        colour=_colour_distance(subject.close, found, cosines),
    )


def _best_quarter(cosines: np.ndarray) -> float:
    """Two views of a subject share only some of its parts."""
    return float(np.sort(cosines)[-max(1, len(cosines) // 4) :].mean())


def _colour_distance(reference: CloseUp, found: CloseUp, cosines: np.ndarray) -> float:
    """From each patch to the nearest in colour of its three best matches, in the lights that agree best."""
    ahead, back = np.argsort(-cosines, 1)[:, :3], np.argsort(-cosines.T, 1)[:, :3]
    return min(
        float(weights @ np.linalg.norm(these[:, None] - those[matches], axis=-1).min(1))
        for ours, its in product(reference.colours, found.colours)
        for these, those, matches, weights in [(ours, its, ahead, reference.weights), (its, ours, back, found.weights)]
    )


def find_subjects(subjects: Sequence[Sequence[Subject]], image: Image, describe: Describe) -> list[Likeness | None]:
    """For each subject, given as its photos, the best likeness in the image. None is nothing of its kind."""
    picture = describe(image, PICTURE)
    searches = [Search(views, picture) for views in subjects]

    regions = locate(searches)
    likenesses = [
        _look(views, image, region, describe) if search.coverage(region) >= TRACE_BELOW else None
        for views, search, region in zip(subjects, searches, regions, strict=True)
    ]
    # A small subject covers too few patches to win the search, so one that is not yet recognised gets a second look.
    for index in sorted(range(len(subjects)), key=lambda index: -searches[index].glimpse.max()):
        if (before := _rank(likenesses[index])) >= 0.5:
            continue
        taken = [region for region, each in zip(regions, likenesses, strict=True) if each and region.sum() <= SMALL]
        speck = searches[index].speck(~np.any([np.zeros_like(regions[index]), *taken], axis=0))
        if speck is not None and _rank(second := _look(subjects[index], image, speck, describe)) > before:
            regions[index], likenesses[index] = speck, second
    return likenesses


def _look(views: Sequence[Subject], image: Image, region: Mask, describe: Describe) -> Likeness | None:
    def best(found: CloseUp) -> Likeness:
        nearest, *others = sorted((compare(view, found) for view in views), key=Likeness.similarity, reverse=True)
        return replace(nearest, second=others[0] if others else None)

    likeness = best(close_up(image, region, describe))
    if region.sum() <= SMALL and likeness.kind >= PROMISING and likeness.similarity() < 0.5:
        # A few patches outline a subject badly, so it is searched for again inside its own crop.
        zoom = crop(image, box := likeness.found.box)
        if (finer := locate([Search(views, describe(zoom, CLOSE_UP))])[0]).any():
            found = close_up(zoom, finer, describe)
            likeness = max(likeness, best(replace(found, box=within(box, found.box))), key=Likeness.similarity)
    return likeness if likeness.kind >= ABSENT_BELOW else None


def _rank(likeness: Likeness | None) -> float:
    return likeness.similarity() if likeness else 0.0
