"""The contract that every reasoner is held to, and the whole loop with BAGEL drawing and vLLM reasoning."""

import json
from pathlib import Path

import pytest

from tests.backends.test_contract import ReasonerContract
from tests.conformance import CHECKPOINT, FOLDER, SMALL
from tests.vllm.engines import preferring, settings
from vacot_agent import build_graph, load_image
from vacot_agent.config import load_config


class TestBagelOnVllm(ReasonerContract):
    @pytest.fixture(scope="class")
    @classmethod
    def reasoner(cls, fine_tune):
        with preferring(fine_tune, "<|im_end|>", ">", "-"):
            yield fine_tune


def test_the_preset_runs_the_whole_loop(bagel, tmp_path):
    blocks = {
        "generator": {"model": str(CHECKPOINT), "device": "cpu", "num_inference_steps": 2, **SMALL},
        "reasoner": settings(CHECKPOINT, **SMALL),
        "loop": {"max_edits": 1, "verify": None, "test_judge": False},
    }
    overrides = [f"{role}.{key}={json.dumps(value)}" for role, block in blocks.items() for key, value in block.items()]
    graph = build_graph(load_config("bagel-vllm", [*overrides, f"runs={tmp_path}"]))
    images = [str(FOLDER / "images" / name) for name in ("a.png", "b.png")]
    request = {"prompt": "the dog in image_1 wears image_2", "images": images, "size": (64, 64), "seed": 7}
    with preferring(bagel, '"', "]", "f", "Ġ"):  # the graph's reasoner shares this engine, so every `match` is false
        out = graph.invoke(request)
    assert load_image(out["image"]).size == (64, 64)
    assert (out["stop_reason"], len(out["rounds"])) == ("max_edits", 2)
    assert {number for item in out["checklist"] for number in item.images} == {1, 2}
    assert json.loads(Path(out["run_dir"], "result.json").read_text())["usage"]["output_tokens"] > 0
