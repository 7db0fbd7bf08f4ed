import itertools
import json

import pytest
from PIL import Image

from vacot_agent.checklist import PROMPT_ITEM
from vacot_agent.errors import RequestError
from vacot_agent.sprites.judging import judge, plan
from vacot_agent.sprites.prompts import Brief, Role, parse_prompt
from vacot_agent.sprites.reading import read
from vacot_agent.sprites.records import write_records
from vacot_agent.sprites.sampling import sample_request, vae_images
from vacot_agent.sprites.spec import read_spec
from vacot_agent.sprites.world import SIDES, TRAITS, Creature, draw


@pytest.fixture(scope="module", params=[False, True])
def held_out(request):
    return request.param


@pytest.fixture(scope="module")
def samples(held_out):
    return [sample_request(0, index, held_out) for index in range(150)]


def test_the_prompt_and_pixels_give_back_the_request(samples):
    for sample in samples:
        assert read_spec(sample.prompt, sample.references) == sample.spec
        assert judge(sample.prompt, sample.references, sample.target).satisfied


def test_requests_cover_every_check_type_and_count(samples):
    assert {len(sample.references) for sample in samples} == {1, 2, 3}
    assert {item.check_type for s in samples for item in plan(s.spec)} == {"identity", "style", "attribute"}
    assert {sample.spec.brief.roles[0].creature for sample in samples} == {1, 2, 3}


def test_a_request_stays_on_its_side_of_the_split(samples, held_out):
    slots = [slot for s in samples for picture in (*s.spec.references, s.spec.target) for slot in picture.slots]
    assert {slot.creature.held_out for slot in slots if slot.creature} == {held_out}


def test_a_tenth_is_held_out_with_every_value_on_both_sides():
    everyone = [Creature(*values) for values in itertools.product(*TRAITS.values())]
    assert sum(creature.held_out for creature in everyone) / len(everyone) == pytest.approx(0.1, abs=0.01)
    for trait, values in TRAITS.items():
        assert len({(getattr(creature, trait), creature.held_out) for creature in everyone}) == 2 * len(values)


def test_the_vae_sees_both_sizes_and_no_held_out_identity():
    images = list(vae_images(100))
    assert {image.size for image in images} == {(48, 48), (96, 48)}
    assert {seen.creature.held_out for image in images for seen in read(image) if seen.creature} == {False}


def test_sampling_is_seeded():
    assert sample_request(1, 2) == sample_request(1, 2)
    assert len({sample_request(*key).spec for key in [(1, 2), (2, 1), (1, 3), (1, 2, True)]}) == 4


def test_a_borrowed_trait_shows_and_is_checked_apart_from_the_identity(samples):
    for sample, role in ((s, role) for s in samples for role in s.spec.brief.roles if role.borrowed):
        own, slots = sample.spec.creature(role.creature), list(sample.spec.target.slots)
        slots[SIDES.index(role.side)] = slots[SIDES.index(role.side)]._replace(creature=own)
        unchanged = judge(sample.prompt, sample.references, draw(sample.spec.target._replace(slots=tuple(slots))))
        failing = unchanged.failures([*plan(sample.spec), PROMPT_ITEM])
        assert [item.source for item, _ in failing] == [f"the {t} in image_{n}" for t, n in role.borrowed.items()]
    assert {trait for s in samples for role in s.spec.brief.roles for trait in role.borrowed} == set(TRAITS)


def test_case_and_spacing_are_free():
    prompt = "Image 1 on the RIGHT with the hat of image_3 ,image2  left, style of image_2."
    assert parse_prompt(prompt, 3) == Brief((Role("left", 2), Role("right", 1, (("hat", 3),))), 2)


@pytest.mark.parametrize(
    ("prompt", "references", "message"),
    [
        ("a dog on a beach", 1, "not in the sprites' language"),
        ("", 0, "not in the sprites' language"),
        ("image_1 left, image_2 left", 2, "one on each"),
        ("style of image_1", 1, "one on each"),
        ("image_1 left, image_2 right", 1, "names image_2"),
        ("image_1 left with the hat of image_0", 1, "names image_0"),
        ("image_1 left", 2, "what image_2 is for"),
    ],
)
def test_other_prompts_are_refused(prompt, references, message):
    with pytest.raises(RequestError, match=message):
        parse_prompt(prompt, references)


def test_records_hold_the_samples_under_relative_paths(tmp_path):
    write_records(tmp_path / "first" / "records.jsonl", 5, seed=3, held_out=True)
    folder = (tmp_path / "first").rename(tmp_path / "moved")
    records = [json.loads(line) for line in (folder / "records.jsonl").read_text().splitlines()]
    assert len({record["id"] for record in records}) == 5
    for index, record in enumerate(records):
        sample = sample_request(3, index, held_out=True)
        assert record["instruction"] == sample.prompt
        for name, image in zip(
            [*record["references"], record["target"]], [*sample.references, sample.target], strict=True
        ):
            assert Image.open(folder / name).tobytes() == image.tobytes()
