from functools import cache

import pytest

from tests.backends.server import Server


@pytest.fixture
def server():
    with Server() as running:
        yield running


@pytest.fixture(scope="session")
def tiny_vlm(tmp_path_factory):
    from tests.backends.tiny import save_vlm

    return save_vlm(tmp_path_factory.mktemp("vlm"))


@pytest.fixture(scope="session")
def tiny_pipeline(tmp_path_factory):
    """From a pipeline's class name to its folder."""
    from tests.backends.tiny import save_pipeline

    with pytest.MonkeyPatch.context() as patch:  # Qwen enlarges every reference to a megapixel
        patch.setattr("diffusers.pipelines.qwenimage.pipeline_qwenimage_edit_plus.VAE_IMAGE_SIZE", 64 * 64)
        patch.setattr("vacot_agent.backends.sizes.QWEN_AREA", 64 * 64)
        yield cache(lambda name: save_pipeline(name, tmp_path_factory.mktemp(name)))
