import json
import shutil
from dataclasses import replace
from functools import cache

import diffusers
import pytest
import torch
from safetensors.torch import load_file

from tests.backends.support import REQUEST, TO_EDIT, A, C, hearing, make
from vacot_agent.backends.local.diffusers import FAMILIES
from vacot_agent.errors import BackendError, ConfigError, RequestError
from vacot_agent.images import digest
from vacot_agent.transcript import Transcript

KLEIN, QWEN = "Flux2KleinPipeline", "QwenImageEditPlusPipeline"


@pytest.fixture(scope="module")
def generator(tiny_pipeline):
    return cache(lambda name, **more: make("generator", {"kind": "diffusers", "model": tiny_pipeline(name), **more}))


def draw(generator, transcript):
    [image] = generator.generate(transcript, (48, 32), [0])
    assert image.size == (48, 32)
    return digest(image)


@pytest.mark.parametrize("name", FAMILIES)
def test_the_last_of_several_images_reaches_the_picture(generator, name):
    pipeline = generator(name, num_inference_steps=1)
    assert draw(pipeline, TO_EDIT) != draw(pipeline, replace(TO_EDIT, current=C.rotate(180)))


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        (KLEIN, {}, {"prompt": "the dog in image 1 wears the hat in image 2", "num_inference_steps": 4}),
        (
            QWEN,
            {"num_inference_steps": 1, "guidance_scale": 3},
            {"prompt": "the dog in Picture 1 wears the hat in Picture 2", "true_cfg_scale": 3, "negative_prompt": " "},
        ),
    ],
)
def test_each_model_is_addressed_in_its_own_way(generator, monkeypatch, name, settings, expected):
    given, real = {}, getattr(diffusers, name).__call__
    monkeypatch.setattr(getattr(diffusers, name), "__call__", lambda self, **kw: given.update(kw) or real(self, **kw))
    with hearing() as heard:
        draw(generator(name, **settings), REQUEST)
    assert given.items() >= expected.items()
    assert heard.steps == [(step + 1, given["num_inference_steps"]) for step in range(given["num_inference_steps"])]
    assert heard.calls[0][0][-1].content == expected["prompt"]


def test_odd_requests_are_drawn(generator):
    klein, qwen = generator(KLEIN, num_inference_steps=1), generator(QWEN, num_inference_steps=1)
    draw(klein, Transcript("a dog"))
    draw(klein, Transcript("an icon and a banner", [A.resize((16, 16)), A.resize((700, 20))]))
    draw(qwen, Transcript("write <|image_pad|>", [A]))  # as a token, it would stand for an image that is not there


def test_a_model_that_only_edits_refuses_a_bare_prompt(generator):
    with pytest.raises(RequestError, match="only edits"):
        generator(QWEN).choose_size(None, None, 0)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("StableDiffusionXLImg2ImgPipeline", "not known to take several reference images"),
        ("FluxKontextPipeline", "not known to take several reference images"),
        (["own_code", KLEIN], "not known to take several reference images"),
        (None, "has no readable model_index.json"),
    ],
)
def test_other_pipelines_are_refused_before_any_weights_are_read(tmp_path, name, message):
    if name:
        (tmp_path / "model_index.json").write_text(json.dumps({"_class_name": name}))
    with pytest.raises(ConfigError, match=message):
        make("generator", {"kind": "diffusers", "model": str(tmp_path)}).check()


def test_pickled_weights_are_not_loaded(tiny_pipeline, tmp_path):
    folder = shutil.copytree(tiny_pipeline(QWEN), tmp_path / "copy")
    weights = folder / "vae" / "diffusion_pytorch_model.safetensors"
    torch.save(load_file(weights), weights.with_suffix(".bin"))
    weights.unlink()
    with pytest.raises(ConfigError, match=r"cannot be loaded: .*safetensors"):
        draw(make("generator", {"kind": "diffusers", "model": str(folder)}), REQUEST)


def test_weights_that_cannot_fit_are_not_loaded(tiny_pipeline, monkeypatch):
    monkeypatch.setattr("vacot_agent.backends.local.loading.memory_of", lambda device: (1000, 1000))
    with pytest.raises(ConfigError, match=r"needs .* GB on .*, which has"):
        draw(make("generator", {"kind": "diffusers", "model": tiny_pipeline(KLEIN)}), REQUEST)


def test_latents_that_are_not_finite_are_a_fault(generator):
    broken = generator(QWEN, num_inference_steps=1, guidance_scale=2)
    broken._pipeline.transformer.proj_out.bias.data.fill_(torch.nan)
    with pytest.raises(BackendError, match="latents are not finite"):
        draw(broken, REQUEST)


@pytest.mark.gpu
@pytest.mark.parametrize("offload", ["model", "sequential"])
def test_offloading_draws_the_same_image(generator, offload):
    assert draw(generator(KLEIN, offload=offload), REQUEST) == draw(generator(KLEIN), REQUEST)
