import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.retouch.support import changed, near, noise, painted, photo, pixels
from vacot_agent.benchmarks.retouch.editor import drifted, to_image
from vacot_agent.retouch import stitch, window

BEFORE = photo(size=(768, 512))
SPANS = st.lists(st.floats(-0.1, 1.1), min_size=2, max_size=2).map(sorted)


@given(SPANS, SPANS, st.tuples(st.integers(1, 2048), st.integers(1, 2048)))
def test_a_window_holds_its_box_and_lies_in_the_picture(across, down, size):
    left, top, right, bottom = window((across[0], down[0], across[1], down[1]), size)
    for start, end, span, side in ((left, right, across, size[0]), (top, bottom, down, size[1])):
        low, high = np.clip(span, 0, 1) * side
        assert 0 <= start <= low <= high <= end <= side
        assert end - start == side or end - start >= max(
            min(64, max(size) / 4), max(right - left, bottom - top) / 1.5 - 2
        )


def test_a_window_has_a_margin_and_takes_in_the_mask():
    assert window((0.4, 0.4, 0.6, 0.6), (1000, 1000)) == (376, 376, 624, 624)
    mask = painted(Image.new("L", (1000, 1000)), (100, 450, 500, 550), 255)
    assert window((0.4, 0.4, 0.6, 0.6), (1000, 1000), mask)[0] < 100


@pytest.mark.parametrize("box", [(300, 200, 420, 330), (0, 0, 90, 120), (500, 100, 530, 130)])
def test_a_redrawn_crop_changes_only_its_subject(box):
    cut = window([edge / side for edge, side in zip(box, BEFORE.size * 2, strict=True)], BEFORE.size)
    crop = painted(BEFORE, box).crop(cut).resize((512, 512), Image.Resampling.LANCZOS)
    result = stitch(BEFORE, cut, drifted(pixels(crop), np.random.default_rng(1)))
    assert result.kind == "local"
    assert near(changed(BEFORE, result.image), box, 8)
    assert pixels(result.image.crop(box))[3:-3, 3:-3].mean((0, 1)) == pytest.approx((20, 60, 230), abs=8)


@pytest.mark.parametrize("shift", [12, 30])
def test_a_recoloured_subject_that_fills_its_crop_is_not_taken_for_a_tint(shift):
    box, wanted = (300, 200, 460, 360), pixels(BEFORE).copy()
    wanted[200:360, 300:460, 2] += shift
    cut = window((300 / 768, 200 / 512, 460 / 768, 360 / 512), BEFORE.size)
    result = stitch(BEFORE, cut, drifted(pixels(to_image(wanted).crop(cut)), np.random.default_rng(1))).image
    assert (pixels(result.crop(box)) - pixels(BEFORE.crop(box)))[..., 2].mean() == pytest.approx(shift, abs=3)


def test_a_crop_that_was_wholly_redrawn_fades_in_at_its_cuts():
    cut, grey = (0, 100, 300, 400), Image.new("RGB", BEFORE.size, (60, 60, 60))
    result = pixels(stitch(grey, cut, Image.new("RGB", (64, 64), (200, 200, 200))).image)[..., 0]
    assert result[250, 0] == result[250, 150] == 200  # the picture's own edge is no cut
    assert max(np.abs(np.diff(result, axis=axis)).max() for axis in (0, 1)) < 12


def test_a_mask_bounds_a_stitch():
    mask = painted(Image.new("L", BEFORE.size), (250, 150, 300, 220), 255)
    assert changed(BEFORE, stitch(BEFORE, (200, 100, 400, 300), noise((90, 90), 0), mask).image) == mask.getbbox()


def test_a_crop_that_comes_back_unchanged_changes_nothing():
    cut = (200, 100, 400, 300)
    result = stitch(BEFORE, cut, drifted(pixels(BEFORE.crop(cut).resize((512, 512))), np.random.default_rng(2)))
    assert (result.kind, result.share, result.image) == ("none", 0, BEFORE)
