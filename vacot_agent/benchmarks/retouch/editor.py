"""A simulated editor. It makes a known change, and then drifts as real editors do."""

import io
from collections.abc import Callable

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageOps

Random = np.random.Generator
Pixels = np.ndarray  # (height, width, 3), float32 from 0 to 255


def to_image(pixels: Pixels) -> Image.Image:
    return Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8))


def _patch(pixels: Pixels, rng: Random, radii: tuple[float, float], softness: float = 0.001) -> np.ndarray:
    """An ellipse somewhere, as (height, width, 1) weights. Lengths are shares of the picture's side."""
    height, width = pixels.shape[:2]
    centre, axes = rng.uniform(0.1, 0.9, 2) * (width, height), 2 * rng.uniform(*radii, 2) * width
    shape = cv2.ellipse(np.zeros((height, width), np.float32), (tuple(centre), tuple(axes), rng.uniform(0, 180)), 1, -1)
    return cv2.GaussianBlur(shape, (0, 0), softness * width)[..., None]


def _away(pixels: Pixels, where: np.ndarray, levels: np.ndarray) -> Pixels:
    """Each channel moved by its `levels` towards the end of the range that has room."""
    mean = np.array(cv2.mean(pixels, (where > 0.5).astype(np.uint8))[:3])
    return pixels + where * (np.where(mean < 128, 1, -1) * levels).astype(np.float32)


def new_object(pixels: Pixels, rng: Random) -> Pixels:
    texture = cv2.resize(rng.uniform(0, 255, (40, 40, 3)).astype(np.float32), pixels.shape[1::-1])
    return pixels + _patch(pixels, rng, (0.04, 0.14)) * (texture - pixels)


def new_colour(pixels: Pixels, rng: Random) -> Pixels:
    return _away(pixels, _patch(pixels, rng, (0.04, 0.14)), rng.permutation([rng.uniform(30, 80), 20, 0]))


def faint_colour(pixels: Pixels, rng: Random) -> Pixels:
    return _away(pixels, _patch(pixels, rng, (0.04, 0.1), 0.004), rng.permutation([rng.uniform(10, 16), 8, 4]))


def small_mark(pixels: Pixels, rng: Random) -> Pixels:
    return _away(pixels, _patch(pixels, rng, (0.004, 0.008)), np.full(3, rng.uniform(50, 100)))


def lettering(pixels: Pixels, rng: Random) -> Pixels:
    height, width = pixels.shape[:2]
    ink = Image.new("L", (width, height))
    place = tuple(rng.uniform(0.1, 0.7, 2) * (width, height))
    ImageDraw.Draw(ink).text(place, "Fresh 24", 255, font_size=rng.uniform(0.025, 0.05) * width)
    return _away(pixels, np.asarray(ink, np.float32)[..., None] / 255, np.full(3, 100))


def _grid(pixels: Pixels) -> tuple[np.ndarray, np.ndarray]:
    height, width = pixels.shape[:2]
    return np.linspace(-1, 1, width, dtype=np.float32)[:, None], np.linspace(-1, 1, height, dtype=np.float32)[
        :, None, None
    ]


def _vignette(pixels: Pixels, rng: Random) -> Pixels:
    x, y = _grid(pixels)
    return pixels * (1 - rng.uniform(0.2, 0.4) * (x * x + y * y))


def _painted(pixels: Pixels, rng: Random) -> Pixels:
    return np.asarray(
        ImageOps.posterize(to_image(pixels).filter(ImageFilter.BoxBlur(rng.uniform(2, 5))), 3), np.float32
    )


def _reframed(pixels: Pixels, rng: Random) -> Pixels:
    image = to_image(pixels)
    return np.asarray(
        ImageOps.crop(image, round(rng.uniform(0.08, 0.2) * min(image.size))).resize(image.size), np.float32
    )


Change = Callable[[Pixels, Random], Pixels]
LOCAL: dict[str, Change] = {
    change.__name__.replace("_", " "): change
    for change in (new_object, new_colour, faint_colour, small_mark, lettering)
}
GLOBAL: dict[str, Change] = {
    "darker": lambda pixels, rng: pixels * rng.uniform(0.6, 0.88),
    "mild warm grade": lambda pixels, rng: pixels * (1 + rng.uniform(0.05, 0.09) * np.array([1, 0, -1], np.float32)),
    "black and white": lambda pixels, _: cv2.transform(pixels, np.full((3, 3), 1 / 3)),
    "more contrast": lambda pixels, rng: 128 + (pixels - 128) * rng.uniform(1.2, 1.5),
    "light from one side": lambda pixels, rng: pixels * (1 + rng.uniform(0.15, 0.35) * _grid(pixels)[0]),
    "vignette": _vignette,
    "painted": _painted,
    "film grain": lambda pixels, rng: pixels + rng.normal(0, rng.uniform(10, 18), (*pixels.shape[:2], 1)),
    "reframed": _reframed,
}


def drifted(pixels: Pixels, rng: Random) -> Image.Image:
    """Shifted by up to 1.5%, zoomed by up to 3%, tinted, blurred, made noisy and saved as a JPEG."""
    height, width = pixels.shape[:2]
    zoom = rng.uniform(0.975, 1.025) + rng.uniform(-0.005, 0.005, 2)
    shift = (rng.uniform(-0.015, 0.015, 2) + (1 - zoom) / 2) * (width, height)
    motion = np.column_stack([np.diag(zoom), shift])
    pixels = pixels.clip(0, 255).astype(np.float32)
    pixels = cv2.warpAffine(pixels, motion, (width, height), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
    pixels = 255 * cv2.pow(pixels.clip(0, 255) / 255, rng.uniform(0.97, 1.03))
    pixels = cv2.transform(pixels, np.column_stack([np.diag(rng.uniform(0.97, 1.03, 3)), rng.uniform(-4, 4, 3)]))
    pixels = cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.1, 0.8))
    pixels = pixels + rng.uniform(0, 2.5) * rng.standard_normal(pixels.shape, np.float32)
    file = io.BytesIO()
    to_image(pixels).save(file, "JPEG", quality=int(rng.integers(70, 96)))
    return Image.open(file).convert("RGB")
