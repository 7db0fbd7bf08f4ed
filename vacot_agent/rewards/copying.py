"""Tell a pasted reference from a new picture of its subject. Embeddings cannot: both are close. Fine detail can."""

import math

import cv2
import numpy as np
from PIL import Image

from vacot_agent.rewards.boxes import WHOLE, Box, crop, intersection

SIDE = 72
MIDDLE = 0.55  # the share of the reference's width and height that is looked for
MARGIN = 0.2  # a detector may box only part of what was pasted
ZOOMS = 1.06 ** np.arange(-10, 8)  # two boxes around one pasted subject can differ this much
NEW, PASTED = 0.75, 0.9  # correlations, measured in docs/rewards.md


def _shape(image: Image.Image, side: int) -> np.ndarray:
    """Width and height with the image's proportions, within 1:9, and an area of `side` squared."""
    stretch = np.clip(math.sqrt(image.width / image.height), 1 / 3, 3)
    return np.array([side * stretch, side / stretch])


def _resize(image: Image.Image, shape: np.ndarray) -> Image.Image:
    return image.resize((round(shape[0]), round(shape[1])), Image.Resampling.BICUBIC)


def thumbnail(image: Image.Image) -> Image.Image:
    """All of a reference that `copied` needs."""
    return _resize(image.convert("L"), _shape(image, 3 * SIDE))


def _detail(image: Image.Image, shape: np.ndarray) -> np.ndarray:
    """Without its broad shapes, which any two pictures in one pose share."""
    pixels = np.asarray(_resize(image, shape), dtype=np.float32)
    return cv2.GaussianBlur(pixels, (0, 0), 0.7) - cv2.GaussianBlur(pixels, (0, 0), 2.0)


def _middle(pixels: np.ndarray) -> np.ndarray:
    top, left = (round(side * (1 - MIDDLE) / 2) for side in pixels.shape)
    return pixels[top:-top, left:-left]


def _best_match(pixels: np.ndarray, patch: np.ndarray) -> float:
    """Normalised cross-correlation at the best place, mirrored or not. A flat patch matches nothing."""
    if patch.shape[0] > pixels.shape[0] or patch.shape[1] > pixels.shape[1]:
        return 0.0
    products = np.maximum(*(cv2.matchTemplate(pixels, each, cv2.TM_CCORR) for each in (patch, patch[:, ::-1])))
    energy = cv2.matchTemplate(pixels**2, np.ones_like(patch), cv2.TM_CCORR).clip(min=0)
    return float((products / (np.sqrt(energy * (patch**2).sum()) + 1)).max())


def correlation(reference: Image.Image, image: Image.Image, box: Box = WHOLE) -> float:
    """How well the middle of a reference's thumbnail matches in or near `box`, zoomed or stretched to fit it."""
    left, top, right, bottom = box
    dx, dy = MARGIN * (right - left), MARGIN * (bottom - top)
    subject, around = crop(image, box), crop(image, intersection((left - dx, top - dy, right + dx, bottom + dy), WHOLE))
    pixels = _detail(thumbnail(around), _shape(subject, SIDE) * around.size / subject.size)
    shapes = [_shape(each, SIDE) * zoom for each in (reference, subject) for zoom in ZOOMS]
    return max(_best_match(pixels, _middle(_detail(reference, shape))) for shape in shapes)


def copied(reference: Image.Image, image: Image.Image, box: Box = WHOLE) -> float:
    """0 for a new picture, rising to 1 for a paste."""
    return float(np.interp(correlation(reference, image, box), (NEW, PASTED), (0, 1)))


def penalised(similarity: float, share: float, threshold: float) -> float:
    """A paste is still the right subject, so it loses only from what it has above the threshold."""
    return similarity - share * max(similarity - threshold, 0)
