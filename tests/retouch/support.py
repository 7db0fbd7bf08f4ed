from functools import cache

import numpy as np
from PIL import Image
from skimage import data


@cache
def photo(name="coffee", size=(384, 256)):
    return Image.fromarray(getattr(data, name)()).resize(size, Image.Resampling.LANCZOS)


def pixels(image):
    return np.asarray(image, np.float32)


def painted(image, box, colour=(20, 60, 230)):
    image = image.copy()
    image.paste(colour, box)
    return image


def changed(before, after):
    """The box around every pixel that differs."""
    return Image.fromarray((np.asarray(before.convert("RGBA")) != np.asarray(after.convert("RGBA"))).any(-1)).getbbox()


def near(box, expected, slack):
    return box is not None and max(abs(a - b) for a, b in zip(box, expected, strict=True)) <= slack


def noise(size, seed, mode="RGB"):
    return Image.frombytes(mode, size, np.random.default_rng(seed).bytes(size[0] * size[1] * len(mode)))
