import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.retouch.support import painted, photo
from vacot_agent.errors import RequestError
from vacot_agent.retouch import read_mask

SIZE, BOX = (120, 80), (20, 10, 60, 40)
MASK = painted(Image.new("L", SIZE), BOX, 255)


def saved(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def with_alpha(image, alpha):
    image = image.convert("RGBA")
    image.putalpha(alpha)
    return image


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(MASK.transpose(Image.Transpose.ROTATE_90), "JPEG", exif=exif)


FORMS = {
    "an image": lambda: MASK,
    "one bit": lambda: saved(MASK.convert("1")),
    "palette": lambda: saved(MASK.convert("RGB").quantize(2)),
    "sixteen bits": lambda: saved(Image.fromarray(np.asarray(MASK).astype(np.uint16) * 257)),
    "JPEG": lambda: saved(MASK.convert("RGB"), "JPEG", quality=40),
    "turned by EXIF": turned,
    "opaque alpha": lambda: saved(with_alpha(MASK, 255)),
    "nearly opaque alpha": lambda: saved(with_alpha(MASK, 254)),
    "a hole in the photo": lambda: saved(with_alpha(photo(size=SIZE), ImageOps.invert(MASK))),
    "a hole in black": lambda: saved(with_alpha(Image.new("L", SIZE), ImageOps.invert(MASK)).convert("LA")),
    "a hole in white": lambda: saved(with_alpha(Image.new("L", SIZE, 255), ImageOps.invert(MASK))),
    "a transparent colour": lambda: saved(MASK.point(lambda value: value // 255).convert("P"), transparency=1),
    "white strokes on an empty layer": lambda: saved(with_alpha(MASK, MASK)),
    "larger": lambda: saved(MASK.resize((480, 320))),
    "smaller": lambda: saved(MASK.resize((60, 40), Image.Resampling.NEAREST)),
}


@pytest.mark.parametrize("form", FORMS)
def test_masks_as_people_save_them(form):
    mask = read_mask(FORMS[form](), SIZE)
    assert (mask.mode, mask.size, mask.getbbox()) == ("L", SIZE, BOX)
    assert np.count_nonzero(np.asarray(mask) != np.asarray(MASK)) <= 4  # scaling rounds the corners


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (Image.new("L", (80, 120), 255), "mask.png is 80x120, and the picture is 120x80"),
        (Image.new("RGBA", SIZE, "black"), "mask.png allows no change"),
        (photo(size=SIZE), "mask.png is in colour"),
        (None, "mask.png: no such file"),
    ],
)
def test_a_mask_that_cannot_be_used_is_named(tmp_path, mask, message):
    if mask:
        mask.save(tmp_path / "mask.png")
    with pytest.raises(RequestError, match=message):
        read_mask(tmp_path / "mask.png", SIZE)
