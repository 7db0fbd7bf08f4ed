"""DETR, DINOv2-small and CLIP with their published weights."""

import random
from pathlib import Path

import pytest
from PIL import Image, ImageOps

from tests.rewards.fakes import request
from vacot_agent.benchmarks.judge.cases import kind_of
from vacot_agent.images import load_image
from vacot_agent.rewards import Reward
from vacot_agent.transcript import Transcript

PHOTOS = Path(__file__).parents[3] / "shared/data/photos"
needs_photos = pytest.mark.skipif(not PHOTOS.is_dir(), reason="needs the DreamBooth photos in ../shared/data/photos")


@pytest.fixture(scope="module")
def photos():
    return {folder.name: list(map(load_image, sorted(folder.glob("*.jpg")))) for folder in sorted(PHOTOS.glob("*/"))}


def collage(photos, subject, photo, index, seed):
    """`photo` in a 2x2 picture with three subjects of other kinds. These and their places do not depend on `photo`."""
    kinds = {name: kind_of(name, photos) for name in photos}
    draw = random.Random(f"{kinds[subject]} {index} {seed}")
    chosen = draw.sample(sorted(set(kinds.values()) - {kinds[subject]}), 3)
    others = [draw.choice(photos[draw.choice([name for name in photos if kinds[name] == each])]) for each in chosen]
    picture = Image.new("RGB", (768, 768))
    for place, tile in zip(draw.sample(range(4), 4), [photo, *others], strict=True):
        picture.paste(ImageOps.fit(tile, (384, 384)), (place % 2 * 384, place // 2 * 384))
    return picture


@pytest.fixture(scope="module")
def reward():
    return Reward("small")


@needs_photos
def test_a_subject_among_others_beats_its_look_alike_and_its_pasted_reference(photos, reward):
    reference, another = photos["wolf_plushie"][1:3]
    tiles = [another, photos["grey_sloth_plushie"][0], reference]
    images = [collage(photos, "wolf_plushie", tile, 0, seed=0) for tile in tiles]
    scores = reward.score(request([reference], "the plushie in image_1"), images)  # a name that DETR lacks
    same, look_alike, pasted = (score.items[0] for score in scores)
    assert same.value > max(look_alike.value, pasted.value, 0.5)
    assert pasted.value > 0.5 > look_alike.value
    assert pasted.similarity > same.similarity


@needs_photos
def test_clip_prefers_the_prompts_subject_even_past_77_tokens(photos, reward):
    images = [photos["dog"][1], photos["teapot"][0]]
    padding = "A sharp and well lit photograph of high quality. " * 9
    for start in ("", padding):
        dog, teapot = reward.score(Transcript(f"{start}The corgi dog in image_1, a happy dog."), images)
        not_dog, is_teapot = reward.score(Transcript(f"{start}The clay teapot in image_1, a brown teapot."), images)
        assert dog.total > not_dog.total and is_teapot.total > teapot.total
