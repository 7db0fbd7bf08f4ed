import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageFilter, ImageOps

from tests.retouch.support import changed, near, noise, painted, photo, pixels
from vacot_agent.benchmarks.retouch.editor import GLOBAL, drifted, to_image
from vacot_agent.errors import RequestError
from vacot_agent.images import to_srgb
from vacot_agent.retouch import blend

BOX = (60, 80, 120, 130)
BLUE = (20, 60, 230)


def drift(image, seed=0):
    return drifted(pixels(image), np.random.default_rng(seed))


def mask_of(size, box):
    return painted(Image.new("L", size), box, 255)


@pytest.mark.parametrize("name", ["coffee", "chelsea", "astronaut"])
@pytest.mark.parametrize("local", [None, True])
def test_only_the_change_is_taken_and_in_its_true_colour(name, local):
    before = photo(name)
    result = blend(before, drift(painted(before, BOX), len(name)), local=local)
    assert result.kind == "local"
    assert near(changed(before, result.image), BOX, 8)
    assert pixels(result.image.crop(BOX))[4:-4, 4:-4].mean((0, 1)) == pytest.approx(BLUE, abs=7)
    assert result.share == (pixels(before) != pixels(result.image)).any(-1).mean()


def test_a_faint_change_is_kept():
    wanted = pixels(photo()).copy()
    wanted[80:130, 60:120, 2] += 12
    result = blend(photo(), drift(to_image(wanted)))
    assert near(changed(photo(), result.image), BOX, 12)
    assert (pixels(result.image) - pixels(photo()))[85:125, 65:115, 2].mean() == pytest.approx(12, abs=2)


@pytest.mark.parametrize("name", GLOBAL)
def test_a_global_change_survives_whole(name):
    rng = np.random.default_rng(0)
    edited = drifted(GLOBAL[name](pixels(photo()), rng), rng)
    result = blend(photo(), edited)
    assert (result.kind, result.image) == ("whole", edited)


@pytest.mark.parametrize("effect", [ImageFilter.GaussianBlur(2), ImageFilter.UnsharpMask(2, 120, 0)])
def test_a_change_of_sharpness_survives_whole(effect):
    edited = photo().filter(effect)
    assert blend(photo(), edited).image == edited


def test_a_grade_that_clips_is_no_local_change():
    before = painted(photo("chelsea"), BOX, (252, 252, 252))
    edited = to_image((pixels(before) * (1.07, 1, 0.93)).clip(0, 255) * 0.98)
    assert blend(before, edited).image == edited


def test_the_hint_decides_what_a_tint_is():
    warm = to_image(pixels(photo()) * (1.06, 1, 0.94))
    assert [blend(photo(), warm, local=local).kind for local in (True, None, False)] == ["none", "whole", "whole"]
    both = painted(warm, BOX)
    assert [blend(photo(), both, local=local).kind for local in (True, False)] == ["local", "whole"]


def test_a_strong_zoom_is_undone_when_only_a_subject_was_to_change():
    zoomed = ImageOps.crop(painted(photo(), BOX), (36, 24)).resize(photo().size, Image.Resampling.LANCZOS)
    assert near(changed(photo(), blend(photo(), zoomed, local=True).image), BOX, 8)


def test_a_black_frame_that_a_zoom_left_is_not_taken():
    framed = ImageOps.expand(painted(photo(), BOX), (6, 4)).resize(photo().size, Image.Resampling.BILINEAR)
    assert near(changed(photo(), blend(photo(), framed).image), BOX, 8)


def test_a_subject_that_was_moved_stays_moved():
    scene, cat = photo().filter(ImageFilter.GaussianBlur(3)), photo("chelsea", (150, 120))
    before, wanted = painted(scene, (100, 60), cat), painted(scene, (110, 64), cat)
    result = blend(before, drift(wanted), local=True).image
    assert np.abs(pixels(result) - pixels(wanted)).mean() < 0.2 * np.abs(pixels(before) - pixels(wanted)).mean()


def test_a_large_picture_keeps_its_own_pixels_around_a_smaller_edit():
    before = Image.blend(photo(size=(1536, 1024)), noise((1536, 1024), 0), 0.04)
    result = blend(before, drift(painted(before.resize((384, 256)), BOX).resize((392, 248))))
    assert result.image.size == before.size
    assert near(changed(before, result.image), [4 * edge for edge in BOX], 32)


def test_an_editor_that_copies_pixels_is_believed_to_the_level():
    wanted = pixels(photo()).copy()
    wanted[100:103, 100:103] -= 1
    assert blend(photo(), to_image(wanted)).image == to_image(wanted)
    assert blend(photo(), photo()).kind == "none"


@pytest.mark.parametrize("local", [None, True])
@pytest.mark.parametrize("seed", range(3))
def test_a_few_pixels_of_pixel_art_arrive_exactly(seed, local):
    rng = np.random.default_rng(seed)
    art = noise((24, 12), seed).resize((96, 48), Image.Resampling.NEAREST)
    wanted = pixels(art).copy()
    wanted[20, 30:32] = (wanted[20, 30:32] + 40) % 256
    before, edited = (to_image(values + rng.normal(0, 1, values.shape)) for values in (pixels(art), wanted))
    result = blend(before, edited, local=local)
    assert result.image.crop((30, 20, 32, 21)) == edited.crop((30, 20, 32, 21))
    assert result.share < 0.01


@pytest.mark.parametrize("local", [None, True])
@pytest.mark.parametrize("colour", [(0, 0, 255), (200, 1, 0), (190, 0, 0)])
def test_a_flat_swatch_takes_its_new_colour(colour, local):
    edited = Image.new("RGB", (8, 8), colour)
    assert blend(Image.new("RGB", (8, 8), (200, 0, 0)), edited, local=local).image == edited


def cutout():
    image = photo().convert("RGBA")
    image.putalpha(mask_of(image.size, (100, 0, 384, 256)))
    return image


@pytest.mark.parametrize("reply", [lambda image: image, to_srgb])
def test_transparency_stays_where_nothing_was_drawn(reply):
    edited = reply(painted(cutout(), BOX, (*BLUE, 255)))
    result = blend(cutout(), edited.resize((576, 384), Image.Resampling.LANCZOS)).image
    assert near(changed(cutout(), result), BOX, 8)
    assert result.getpixel((70, 100)) == pytest.approx((*BLUE, 255), abs=2)
    assert result.getpixel((57, 100))[3] < 8  # no white halo


def test_a_background_can_be_removed():
    result = blend(photo(), cutout().resize((576, 384))).image
    assert (result.getpixel((20, 20))[3], result.getpixel((300, 100))[3]) == (0, 255)


@pytest.mark.parametrize("local", [None, False])
def test_a_global_change_is_kept_within_a_mask(local):
    result = blend(photo(), to_image(pixels(photo()) * 0.6), mask_of(photo().size, BOX), local=local).image
    assert changed(photo(), result) == BOX
    ratio = pixels(result.crop(BOX)).sum(-1) / pixels(photo().crop(BOX)).sum(-1)
    assert ratio[5:-5, 5:-5].mean() == pytest.approx(0.6, abs=0.01)
    assert ratio[0, 10:-10].mean() > 0.8  # the edge is softened inwards


def test_a_thin_stroke_of_a_mask_still_changes():
    result = blend(photo(), Image.new("RGB", photo().size, BLUE), mask_of(photo().size, (50, 50, 300, 52))).image
    assert result.getpixel((100, 50)) == BLUE


def test_a_mask_of_another_size_is_refused():
    with pytest.raises(RequestError, match="read_mask"):
        blend(photo(), photo(), Image.new("L", (8, 8)))


SIZES = st.tuples(st.integers(1, 200), st.integers(1, 200))
MODES = st.sampled_from(["RGB", "RGBA"])


@settings(max_examples=60)
@given(SIZES, SIZES, MODES, MODES, st.sampled_from([None, True, False]), st.integers(0, 99))
def test_nothing_outside_a_mask_changes_whatever_the_editor_sends(size, other, mode, reply, local, seed):
    before = photo(size=size).convert(mode) if seed % 2 else noise(size, seed, mode)
    edited = before.resize(other).rotate(seed % 5).convert(reply) if seed % 3 else noise(other, seed + 1, reply)
    mask = noise((3, 3), seed, "L").resize(size).point(lambda value: 255 * (value > 127))
    result = blend(before, edited, mask, local=local)
    outside = np.asarray(mask) == 0
    assert (np.asarray(result.image.convert("RGBA")) == np.asarray(before.convert("RGBA")))[outside].all()
    assert result == blend(before, edited, mask, local=local)


def test_opencv_is_loaded_only_to_blend():
    code = "import sys, vacot_agent.retouch; sys.exit('cv2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
