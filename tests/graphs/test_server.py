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
from vacot_agent.images import data_url, load_image, png_bytes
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
    request = {
        "prompt": sample.prompt,
        "images": [data_url(png_bytes(image)) for image in sample.references],
        "seed": 0,
    }
    sample.references[0].save(folder / "own.png")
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
    assert (out["stop_reason"], len(out["rounds"]), load_image(out["image"]).size) == ("max_edits", 2, (96, 48))
    assert [load_image(out["previews"][round["image"]]).size for round in out["rounds"]] == [(96, 48)] * 2
    assert "__error__" in server.client.runs.wait(None, "vacot", input=server.request | {"sead": 1}, raise_error=False)


def test_a_client_sends_messages_and_settings_and_is_shown_typed_schemas(server):
    blocks = [{"type": "image_url", "image_url": {"url": url}} for url in server.request["images"]]
    messages = [{"role": "user", "content": [{"type": "text", "text": server.request["prompt"]}, *blocks]}]
    assert (
        len(server.client.runs.wait(None, "vacot", input={"messages": messages}, context={"max_edits": 0})["rounds"])
        == 1
    )
    [assistant] = server.client.assistants.search()
    schemas = server.client.assistants.get_schemas(assistant["assistant_id"])
    assert schemas["input_schema"]["required"] == ["prompt"]
    assert (
        "max_edits" in schemas["context_schema"]["properties"]
        and "stop_reason" in schemas["output_schema"]["properties"]
    )


def test_a_client_chooses_no_path_on_the_server(server):
    client, folder = server.client, server.log.parent
    thread = client.threads.create()["thread_id"]
    client.runs.wait(thread, "vacot", input=server.request)
    point = next(point for point in client.threads.get_history(thread, limit=50) if point["next"] == ["generate"])
    paths = ["own.png"] * len(server.request["images"])
    attempts = [{"input": server.request | change} for change in ({"images": paths}, {"start_image": "own.png"})]
    attempts += [
        {"input": server.request, "config": {"configurable": {"run_dir": "mine", "langgraph_request_id": None}}}
    ]
    for update in ({"images": paths}, {"run_dir": str(folder)}):
        attempts += [
            {"checkpoint": client.threads.update_state(thread, update, checkpoint=point["checkpoint"])["checkpoint"]}
        ]
    for attempt in attempts:
        assert client.runs.wait(thread, "vacot", **attempt, raise_error=False)["__error__"]["error"] == "RequestError"
    assert not (folder / "mine").exists()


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
