import numpy as np
import pytest
import torch
from diffusers import AutoencoderKL
from PIL import Image
from pydantic import ValidationError

from vacot_agent.backends.bagel.vae import SCALE, SHIFT
from vacot_agent.training.scratch.vae import VaeRecipe, _FastNorms, fit_vae

RECIPE = VaeRecipe(channels=(32, 32, 32, 32), steps=60, learning_rate=0.01, latent_noise=0.1, bf16=False)


def blocks(count, width):
    cells = np.random.default_rng(width).integers(2, size=(count, 4, width // 8), dtype=np.uint8) * 255
    return [Image.fromarray(grid.repeat(8, 0).repeat(8, 1)).convert("RGB") for grid in cells]


def as_pixels(images):
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 127.5 - 1


@pytest.fixture(scope="module")
def vae(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vae")
    fit_vae(iter(blocks(64, 16) + blocks(64, 24)), RECIPE).save_pretrained(folder)
    return AutoencoderKL.from_pretrained(folder).requires_grad_(False)


@pytest.mark.parametrize("width", [16, 24])
def test_it_learns_to_reconstruct_each_size(vae, width):
    pixels = as_pixels(blocks(32, width))
    error = vae.decode(vae.encode(pixels).latent_dist.sample()).sample - pixels
    assert error.square().mean() < 0.5 * pixels.var()


def test_latents_are_normalised_as_flux_expects(vae):
    z = torch.cat([vae.encode(as_pixels(blocks(64, width))).latent_dist.mean.flatten(2) for width in (16, 24)], 2)
    std, mean = torch.std_mean(SCALE * (z - SHIFT), dim=(0, 2))
    torch.testing.assert_close(mean, torch.zeros(16), atol=0.15, rtol=0)
    torch.testing.assert_close(std, torch.ones(16), atol=0.15, rtol=0)


def test_it_is_seeded_and_leaves_the_global_generator_alone():
    before = torch.get_rng_state()
    first, again, other = (
        fit_vae(
            blocks(4, 16), RECIPE.model_copy(update={"steps": 2, "seed": seed, "bf16": True})
        ).decoder.conv_in.weight
        for seed in (0, 0, 1)
    )
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("shape", [(2, 32, 5, 3), (2, 64, 5, 3), (2, 64, 7)])
def test_the_fast_group_norm_is_torchs(shape):
    generator = torch.Generator().manual_seed(0)
    inputs = [torch.randn(size, generator=generator, requires_grad=True) for size in (shape, shape[1], shape[1])]
    x, weight, bias = inputs
    grad = torch.randn(shape, generator=generator)
    expected = torch.nn.functional.group_norm(x, 32, weight, bias)
    with _FastNorms():
        actual = torch.nn.functional.group_norm(x, 32, weight, bias)
    assert type(actual.grad_fn) is not type(expected.grad_fn)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(torch.autograd.grad(actual, inputs, grad), torch.autograd.grad(expected, inputs, grad))


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match="no images"):
        fit_vae([], RECIPE)
    with pytest.raises(ValueError, match="20x16"):
        fit_vae([Image.new("RGB", (20, 16))], RECIPE)
    with pytest.raises(ValidationError, match="multiple of 32"):
        VaeRecipe(channels=(16, 32, 32, 32))
