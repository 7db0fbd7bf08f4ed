import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress

import pytest
import torch
from PIL import Image
from skimage import data

from tests.commands import killed_at_each, sets, vacot, vacot_json
from tests.conformance import CHECKPOINT
from tests.fakes import ScriptedJudge, swatch
from vacot_agent.runs.folder import RunFolder
from vacot_agent.runs.records import Result
from vacot_agent.runs.trace import read_trace
from vacot_agent.sprites.sampling import sample_request

TINY = sets(
    generator__model=CHECKPOINT,
    generator__vae_size=[96, 48],
    generator__vit_size=[84, 28],
    generator__num_inference_steps=2,
)


@pytest.fixture
def photos(tmp_path):
    exif = Image.Exif()
    exif[0x010F] = "SecretCam"
    Image.fromarray(data.chelsea()).save(tmp_path / "cat.jpg", exif=exif)
    Image.fromarray(data.coffee()).save(tmp_path / "café cup.webp", exif=exif)
    return [
        "the cat in image_1 drinks from the cup in Image 2",
        "-i",
        tmp_path / "cat.jpg",
        "-i",
        tmp_path / "café cup.webp",
    ]


@pytest.fixture
def sprites(tmp_path):
    sample, arguments = sample_request(0, 0), []
    for number, image in enumerate(sample.references):
        image.save(tmp_path / f"{number}.png")
        arguments += ["-i", tmp_path / f"{number}.png"]
    return [sample.prompt, *arguments, "--seed", 1]


PAINTER = sets(generator__kind="painter", generator__mistakes=1, reasoner__kind="checker")


def test_real_photos_go_round_the_real_engine(photos, tmp_path):
    out = vacot_json(
        "run",
        *photos,
        *TINY,
        *sets(loop__test_judge="false", loop__verify="null"),
        "--size",
        "64x64",
        "--out",
        tmp_path / "run",
    )
    result = Result.model_validate_json((tmp_path / "run" / "result.json").read_bytes())
    assert Image.open(out["image"]).size == (64, 64)
    assert out["rounds"] == result.model_dump(mode="json")["rounds"]
    assert {number for item in result.checklist for number in item.images} == {1, 2}
    for round in result.rounds:
        assert len(round.evaluation.verdicts) == len(result.checklist)
        assert all(0 < verdict.confidence <= 1 for verdict in round.evaluation.verdicts)
    assert result.usage.output_tokens > 0
    files = [path for path in (tmp_path / "run").rglob("*") if path.is_file()]
    assert {"final.png", "config.yaml", "trace.jsonl", "report.html", "image_2.png"} <= {path.name for path in files}
    assert not any(b"SecretCam" in path.read_bytes() for path in files)


def test_a_kill_at_any_commit_of_any_node_resumes_to_the_same_pixels(sprites, tmp_path):
    """BAGEL draws, and the checker fails its noise, so that the run has every node."""
    command = ["run", *sprites, *TINY, *sets(reasoner__kind="checker", loop__max_edits=1), "--size", "96x48", "--out"]
    killed = killed_at_each(r"\.(png|json)$", *command, tmp_path / "run-{}")
    unbroken, last_nodes = tmp_path / f"run-{killed}", set()
    for folder in (tmp_path / f"run-{number}" for number in range(killed)):
        run = RunFolder(folder)
        last_nodes |= {event["node"] for event in read_trace(run) if event["event"] == "node"} or {"start"}
        out = vacot_json("resume", folder) if run.has("run.json") else vacot_json(*command, folder)
        assert out["usage"]["images"] == 2
        for name in ("rounds/0/image_0.png", "rounds/1/image_0.png", "final.png", "rounds/1/round.json"):
            assert (folder / name).read_bytes() == (unbroken / name).read_bytes()
    assert last_nodes >= {"start", "plan", "generate", "evaluate", "edit"}


def test_out_of_memory_is_one_line_and_resumable(sprites, tmp_path, monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    with monkeypatch.context() as patch:
        patch.setattr("vacot_agent.sprites.backends.Checker.evaluate", full)
        result = vacot("run", *sprites, *PAINTER, "--out", tmp_path / "a run", "--json")
    assert (result.exit_code, json.loads(result.stdout)) == (1, {"error": "OutOfMemoryError: CUDA out of memory"})
    assert f"vacot resume '{tmp_path / 'a run'}'" in result.stderr
    assert vacot_json("resume", tmp_path / "a run", *sets(loop__max_edits=1))["usage"]["images"] == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", ""], "it is empty"),
        (["run", "a cat", "--size", "1000x1000"], "nearest size is 992x992"),
        (["run", "a cat", "--size", "4096x2048"], "nearest size is 1024x512"),
        (["run", "a cat", "--set", "loop.max_edit=1"], "did you mean 'max_edits'"),
        (["run", "a cat", "--set", "loop"], "KEY=VALUE"),
        (["run", "a cat", "--set", "runs=2024-13-45"], "put it in quotes"),
        (["train", "sft", "nano-sft", "--set", "optimizer.betas=[0.9, 95]"], "less than 1"),
        (["train", "sft", "nano-sft", "--set", "scratch.llm.num_attention_heads=7"], "heads must split"),
        (["run", "a cat", "--config", "bagle"], "did you mean 'bagel'"),
        (["run", "a cat", "--checklist", "none.yaml"], "no such file"),
        (["resume", "."], "not a run's folder"),
        pytest.param(
            ["run", "a cat"], "vacot demo", marks=pytest.mark.skipif(torch.cuda.is_available(), reason="has a GPU")
        ),
    ],
)
def test_a_mistake_is_one_line_before_any_download(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", None)
    result = vacot(*arguments)
    assert (result.exit_code, len(result.stderr.strip().splitlines()), list(tmp_path.iterdir())) == (2, 1, [])
    assert message in result.stderr


def test_review_at_the_terminal(sprites, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "vacot_agent.sprites.backends.Checker.evaluate", ScriptedJudge().evaluate
    )  # it reads any prompt
    typed = ["drop 9", "drop 1", "style: image_7", "style: image_1", "", "image_9", "make left red", "stop", ""]
    result = vacot("run", *sprites, *PAINTER, "--review", "--out", tmp_path / "run", input="\n".join(typed))
    assert (result.stdout.count("That cannot be used"), result.exit_code) == (3, 0), result.stderr
    out = json.loads((tmp_path / "run" / "result.json").read_text())
    assert (out["stop_reason"], [round["instruction"] for round in out["rounds"]]) == ("user", ["", "make left red"])
    assert len(vacot_json("resume", tmp_path / "run", "--edit", "make left blue")["rounds"]) == 3


def test_a_terminal_shows_the_checklist_as_it_fills(sprites, tmp_path):
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "vacot_agent", "run", *sprites, *PAINTER, "--out", tmp_path / "run"]
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=terminal, env=os.environ | {"TERM": "xterm"}
    ):
        os.close(terminal)
        shown = b""
        with suppress(OSError):
            while chunk := os.read(screen, 4096):
                shown += chunk
    assert b"FAIL" in shown
    assert b"follows the prompt" in shown


def test_the_graph_is_drawn_with_its_loop():
    assert {"edit --> blend;", "evaluate -.-> edit;", "evaluate -.-> stop;"} <= set(
        map(str.strip, vacot("graph").stdout.splitlines())
    )


def test_importing_is_light_and_leaves_logging_alone():
    code = """
import logging, sys
import vacot_agent, vacot_agent.cli
assert not {"torch", "langgraph", "pydantic", "numpy"} & set(sys.modules)
vacot_agent.build_graph("bagel")
import structlog
assert "torch" not in sys.modules and not structlog.is_configured() and not logging.root.handlers
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_ctrl_c_stops_an_image_that_is_under_way(sprites, tmp_path, monkeypatch, request):
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))

    def generate(*_):
        signal.raise_signal(signal.SIGINT)
        yield swatch()

    monkeypatch.setattr("vacot_agent.sprites.backends.Painter.generate", generate)
    assert vacot("run", *sprites, *PAINTER, "--out", tmp_path / "run").exit_code == 130
    assert not list((tmp_path / "run").glob("rounds/*/*.png"))


def test_a_resume_that_cannot_run_changes_nothing(sprites, tmp_path):
    vacot_json("run", *sprites, *PAINTER, "--out", tmp_path / "run")
    files = {path: path.read_bytes() for path in (tmp_path / "run").glob("*.*")}
    assert vacot("resume", tmp_path / "run", "--edit", "make left red", *sets(generator="{model: typo}")).exit_code == 2
    assert files == {path: path.read_bytes() for path in (tmp_path / "run").glob("*.*")}


def test_a_folder_that_cannot_be_made_is_the_users_to_mend(sprites, tmp_path):
    result = vacot("run", *sprites, *PAINTER, "--out", tmp_path / "0.png" / "run")
    assert (result.exit_code, result.stderr.strip()) == (2, f"error: {tmp_path}/0.png/run: Not a directory")


def test_a_checklist_file_is_never_misread_or_passed_over(sprites, tmp_path, monkeypatch):
    monkeypatch.setattr("vacot_agent.sprites.backends.Checker.evaluate", ScriptedJudge([True]).evaluate)
    command, source = ["run", *sprites, *PAINTER, "--out", tmp_path / "run", "--checklist"], "the 🐕 in image_1"
    (tmp_path / "empty.yaml").touch()
    assert "must be a list" in vacot(*command, tmp_path / "empty.yaml").stderr
    (tmp_path / "items.json").write_text(json.dumps([{"check_type": "identity", "source": source}], indent="\t"))
    assert vacot_json(*command, tmp_path / "items.json")["checklist"][0]["source"] == source
