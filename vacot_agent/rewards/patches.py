"""A picture as a grid of DINOv2 patches, and how a subject is cut out of it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from PIL import Image, ImageOps
from scipy import ndimage

from vacot_agent.rewards.boxes import Box, crop

Mask = np.ndarray  # (rows, columns) of bool, on a picture's grid of patches

CLOSE_UP = 16  # patches to a side, where two subjects are compared


@dataclass(frozen=True)
class Patches:
    features: np.ndarray  # (rows, columns, width), of unit length
    attention: np.ndarray  # (rows, columns): how much the class token looks at each patch

    @cached_property
    def _neighbours(self) -> np.ndarray:
        flat = self.features.reshape(self.attention.size, -1)
        weights = np.exp((flat @ flat.T - 1) / 0.1)
        np.fill_diagonal(weights, 0)
        return weights / weights.sum(1, keepdims=True)

    def smooth(self, values: np.ndarray) -> np.ndarray:
        """Average a value for each patch over the patches that look like it, which keeps the edges of objects."""
        return (self._neighbours @ values.ravel()).reshape(values.shape)


Describe = Callable[[Image.Image, int], Patches]  # a picture, as about this many patches to a side


@dataclass(frozen=True)
class CloseUp:
    """A subject's own patches, from a crop around it."""

    box: Box
    features: np.ndarray  # (patches, width)
    weights: np.ndarray  # (patches,), adding up to 1: a face or a buckle counts for more than plain fur or leather
    colours: np.ndarray  # (lights, patches, 3): see `_shades`


def unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True).clip(min=1e-12)


def upper_class(values: np.ndarray) -> np.ndarray:
    """Which values lie above Otsu's threshold."""
    levels = cv2.normalize(values.reshape(1, -1), np.empty(0), 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    return cv2.threshold(levels, 0, 1, cv2.THRESH_OTSU)[1].reshape(values.shape).astype(bool)


def heaviest_part(mask: Mask, weights: np.ndarray | float = 1.0) -> Mask:
    """The connected part of a mask with the most weight, its holes filled."""
    labels, _ = ndimage.label(mask)
    return ndimage.binary_fill_holes(labels == np.bincount(labels.ravel(), (mask * weights).ravel()).argmax())


def bounds(mask: Mask) -> Box:
    """The box around a mask, with a margin of one patch."""
    [(rows, columns)] = ndimage.find_objects(ndimage.binary_dilation(mask).astype(int))
    height, width = mask.shape
    return columns.start / width, rows.start / height, columns.stop / width, rows.stop / height


def with_room(image: Image.Image) -> tuple[Image.Image, int]:
    """Widen a plain backdrop that the subject touches, or part of a tight cut-out would be taken for background."""
    small = np.asarray(image.resize((64, 64)), dtype=int)
    rim = np.concatenate([small[0], small[-1], small[:, 0], small[:, -1]])
    backdrop = np.median(rim, axis=0).astype(int)
    distances = abs(rim - backdrop).max(1)
    margin = max(image.size) // 7 if (distances < 6).mean() > 0.4 and distances.max() > 30 else 0
    return ImageOps.expand(image, margin, tuple(backdrop.tolist())), margin


def foreground(patches: Patches) -> Mask:
    """A photo's main subject: what the class token looks at, grown to all that is more like it than like the rim."""
    features, attention = patches.features, patches.attention
    rim = ~ndimage.binary_erosion(np.ones(attention.shape, bool))
    mask = upper_class(patches.smooth(patches.smooth(np.sqrt(attention))))
    for _ in range(2):
        if not mask.any() or not (rim & ~mask).any():
            break
        background = features[~mask].mean(0) + features[rim & ~mask].mean(0)
        mask = upper_class(patches.smooth(features @ (unit(attention[mask] @ features[mask]) - unit(background))))
    rows, columns = ((np.arange(side) + 0.5) / side - 0.5 for side in mask.shape)
    central = np.exp(-(rows[:, None] ** 2 + columns**2) / 0.18)
    return heaviest_part(mask, attention * central)


def close_up(image: Image.Image, mask: Mask, describe: Describe) -> CloseUp:
    """Describe the masked subject again from a crop, so that large and small subjects compare at one scale."""
    box = bounds(mask)
    picture = crop(image, box)
    patches = describe(picture, CLOSE_UP)
    features, grid = patches.features, patches.attention.shape[::-1]
    edges = np.multiply(box, mask.shape[::-1] * 2).round().tolist()
    own = np.asarray(Image.fromarray(mask.astype(np.float32)).crop(edges).resize(grid, Image.Resampling.BILINEAR)) > 0.5
    if own.any() and not own.all():  # the finer grid shows which patches at the mask's edge are background
        leaning = features @ (unit(features[own].mean(0)) - unit(features[~own].mean(0)))
        own &= leaning >= (leaning[own].mean() + leaning[~own].mean()) / 2
    if not own.any():
        own = ~own
    colours = np.asarray(picture.resize(grid, Image.Resampling.BOX), np.float32)[own]
    weights = np.sqrt(patches.attention[own])
    return CloseUp(box, features[own], weights / weights.sum(), _shades(colours, image))


def _shades(colours: np.ndarray, image: Image.Image) -> np.ndarray:
    """Colours as they are, and as they would be if the picture's brightest tones were white."""
    white = np.quantile(np.asarray(image.resize((64, 64), Image.Resampling.NEAREST)), 0.99, axis=(0, 1))
    white = white.clip(
        min=max(32, 0.55 * white.max())
    )  # or a red vase on black would pass for a white one in red light
    lights = np.stack([colours / 255, colours / white]).clip(0, 1).astype(np.float32)
    lab = cv2.cvtColor(lights, cv2.COLOR_RGB2Lab)
    lightness = lab[..., :1] + 16
    tint = lab[..., 1:] / lightness  # the same in sun and in shade
    # Saturation is flattened: brown is far from grey, but hardly from a richer brown.
    return np.concatenate([0.3 * np.log(lightness), tint / (np.linalg.norm(tint, axis=-1, keepdims=True) + 0.25)], -1)
