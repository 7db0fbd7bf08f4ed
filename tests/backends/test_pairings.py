"""Whole runs, with the backends chosen by config alone."""

import pytest
from PIL import Image

from tests.backends.server import completion, error
from tests.backends.support import KEY, REQUEST
from tests.backends.test_contract import BAGEL
from vacot_agent import BackendError, build_graph, resume

ASKED = {"prompt": REQUEST.prompt, "images": REQUEST.references, "size": (64, 64), "seed": 7}


@pytest.mark.parametrize(
    ("generator", "reasoner"),
    [
        ("Flux2KleinPipeline", "openai"),
        ("QwenImageEditPlusPipeline", "openai"),
        ("bagel", "openai"),
        ("gemini", "transformers"),
    ],
)
def test_the_same_request_runs_through_each_pairing(generator, reasoner, server, tiny_pipeline, tiny_vlm, tmp_path):
    blocks = {"bagel": BAGEL, "transformers": {"kind": "transformers", "model": tiny_vlm}}
    blocks |= {kind: server.config(kind) for kind in ("openai", "gemini")}
    drawing = blocks.get(generator) or {
        "kind": "diffusers",
        "model": tiny_pipeline(generator),
        "num_inference_steps": 1,
    }
    server.judge = lambda request: False
    config = {"generator": drawing, "reasoner": blocks[reasoner], "loop": {"max_edits": 1}, "runs": tmp_path}
    out = build_graph(config).invoke(ASKED)
    assert Image.open(out["image"]).size == (64, 64)
    assert {number for item in out["checklist"] for number in item.images} == {1, 2}
    assert out["usage"].images == len(out["rounds"]) == (1 if out["rounds"][0].evaluation.satisfied else 2)
    assert out["usage"].input_tokens > 0


@pytest.mark.parametrize("fault", [error(400, f"bad header: Bearer {KEY}"), completion(None, refusal=f"Not {KEY}.")])
def test_a_fault_keeps_the_image_leaks_no_key_and_can_be_resumed(fault, server, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    block = server.config("openai", api_key_env="MY_KEY")
    server.script = [server.work, fault]
    graph = build_graph({"generator": block, "reasoner": block, "loop": {"plan": False, "test_judge": False}})
    with pytest.raises(BackendError, match=r"\[key\]"):
        graph.invoke(ASKED, {"configurable": {"run_dir": tmp_path / "run"}})
    assert not (tmp_path / "run" / "result.json").exists()

    out = resume(tmp_path / "run")
    assert out["stop_reason"] == "satisfied"
    assert [request.path for request in server.requests].count("/v1/images/edits") == out["usage"].images == 1
    assert out["usage"].input_tokens == 50 + 100 * (2 if fault.status == 200 else 1)
    assert not any(KEY.encode() in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
