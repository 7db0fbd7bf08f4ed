"""The graph in LangGraph's own development server, through its own client."""

import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from langgraph_sdk import get_sync_client

from tests.commands import ROOT
from tests.fakes import snapshot
from vacot_agent.runs.folder import RunFolder
from vacot_agent.sprites.sampling import sample_request

OFFLINE = {"LANGGRAPH_CLI_NO_ANALYTICS": "1", "LANGGRAPH_NO_VERSION_CHECK": "true", "LANGSMITH_TRACING": "false"}
CONFIG = "generator: {kind: painter, mistakes: 1}\nreasoner: {kind: checker}\nloop: {max_edits: 1}"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    shutil.copy(ROOT / "langgraph.json", folder)
    shutil.copytree(ROOT / "graphs", folder / "graphs")
    (folder / "config.yaml").write_text(CONFIG)
    sample = sample_request(0, 0)
    request = {"prompt": sample.prompt, "images": [f"{n}.png" for n in range(len(sample.references))], "seed": 0}
    for image, name in zip(sample.references, request["images"], strict=True):
        image.save(folder / name)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [Path(sys.executable).with_name("langgraph"), "dev", "--no-browser", "--no-reload", "--host", "127.0.0.1"]
    env = os.environ | OFFLINE | {"VACOT_CONFIG": "config.yaml", "NO_PROXY": "127.0.0.1"}
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen([*command, "--port", str(port)], cwd=folder, env=env, stdout=log, stderr=log) as process,
    ):
        try:
            for _ in range(900):
                with socket.socket() as probe:
                    if process.poll() is not None or not probe.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.2)
            with get_sync_client(url=f"http://127.0.0.1:{port}", api_key=None) as client:
                yield SimpleNamespace(client=client, request=request, log=folder / "log")
        finally:
            process.terminate()


def test_it_serves_the_graph_and_refuses_a_misspelt_key(server):
    out = server.client.runs.wait(None, "vacot", input=server.request)
    assert (out["stop_reason"], len(out["rounds"]), Path(out["image"]).exists()) == ("max_edits", 2, True)
    assert "__error__" in server.client.runs.wait(None, "vacot", input=server.request | {"sead": 1}, raise_error=False)


def test_a_client_replays_and_updates_the_state_at_every_node(server):
    client = server.client
    thread = client.threads.create()["thread_id"]
    first = client.runs.wait(thread, "vacot", input=server.request)
    untouched = snapshot(Path(first["run_dir"]))
    points = [point for point in client.threads.get_history(thread, limit=50) if point["values"].get("run_dir")]
    points = {point["next"][0]: point for point in points if point["next"]}
    assert points.keys() == {"plan", "generate", "evaluate", "edit", "blend", "stop"}
    assert client.runs.wait(thread, "vacot", checkpoint=points["evaluate"]["checkpoint"]) == first

    shorter = [first["checklist"][0], first["checklist"][-1]]
    for point in points.values():
        # As Studio does, it sends every record back as JSON.
        values = point["values"] | {"checklist": shorter, "seed": 9}
        forked = client.threads.update_state(thread, values, checkpoint=point["checkpoint"])
        out = client.runs.wait(thread, "vacot", checkpoint=forked["checkpoint"])
        assert out["checklist"] == out["rounds"][out["best_round"]]["checklist"] == shorter
        assert RunFolder.open(out["run_dir"]).request.seed == 9
    assert snapshot(Path(first["run_dir"])) == untouched
    assert "allowed_msgpack_modules" not in server.log.read_text()
