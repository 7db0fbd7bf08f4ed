"""Real servers: killed under load, stopped politely, and sent whatever their spec allows and forbids."""

import json
import signal
import subprocess
import sys

import pytest

from tests.commands import vacot_json
from tests.serve.support import TOKEN, client_of, finish, make_app, serving, upload
from vacot_agent.benchmarks.serving.billing import WORKERS
from vacot_agent.benchmarks.serving.client import PRACTICE, Client, practice_request, server_process

pytestmark = pytest.mark.slow


def test_fifty_clients_and_a_kill_lose_nothing_and_repeat_only_calls_in_flight():
    found = vacot_json("eval", "serve", "--only", "crash", "--jobs", 100)["crash"]
    faults = ["lost", "made twice", "with a wrong image", "with an event missed or repeated"]
    assert {name: found[name] for name in faults} == dict.fromkeys(faults, 0)
    assert 100 < found["images needed"] <= found["images billed"] <= found["images needed"] + WORKERS


def test_the_timings_run():
    found = vacot_json("eval", "serve", "--only", "overhead", "--only", "history", "--repeats", 1, "--runs", 3)
    assert [len(rows) for rows in found.values()] == [2, 6]


def test_sigterm_ends_open_streams_and_keeps_a_waiting_review(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(PRACTICE))
    command = ["vacot_agent", "serve", "--config", tmp_path / "config.json", "--port", 0, "--out", tmp_path / "out"]
    with server_process(*command) as (server, port):
        job = json.loads(Client(port).read("/api/jobs?wait=60", practice_request(0) | {"review": ["checklist"]}))["id"]
        with Client(port).open(f"/api/jobs/{job}/events") as events:
            server.send_signal(signal.SIGTERM)
            assert b"event: review" in events.read()  # which raises if the stream is cut and not ended
        server.wait(60)
    with server_process(*command) as (_, port):
        Client(port).read(f"/api/jobs/{job}/review", {})
        assert json.loads(Client(port).read(f"/api/jobs/{job}?wait=60"))["status"] == "done"


def test_schemathesis_finds_the_server_true_to_its_spec(folder, tmp_path):
    with client_of(make_app(folder)) as client:
        done, waiting = finish(client)["id"], finish(client, review=["rounds"])["id"]
        client.post("/api/subjects", json={"name": "rex", "photos": [upload()]})
    (tmp_path / "schemathesis.toml").write_text(
        f"""
        [parameters]
        "query.wait" = 0
        [[operations]]
        include-operation-id = ["get_job", "get_report", "follow_job", "retry_job", "cancel_job"]
        parameters = {{ job = "{done}" }}
        [[operations]]
        include-operation-id = "get_picture"
        parameters = {{ job = "{done}", name = "final.png" }}
        [[operations]]
        include-operation-id = "answer_review"
        parameters = {{ job = "{waiting}" }}
        [[operations]]
        include-operation-id = ["get_subject", "get_photo"]
        parameters = {{ name = "rex", number = 1 }}
        """
    )
    app = make_app(folder, [True], token=TOKEN, max_queue=10_000)
    with serving(app) as url:
        # A schema cannot say that a picture must decode, or that a prompt may name only the images that were sent.
        options = "--checks all --exclude-checks positive_data_acceptance -n 15 --seed 0"
        options += " --phases examples,coverage,fuzzing --suppress-health-check all"
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{url}/openapi.json", *options.split()]
        command += ["--header", f"Authorization: Bearer {TOKEN}", "--no-color", "--request-timeout", "60"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0 and "Tested: " in result.stdout, result.stdout[-12000:] + result.stderr[-2000:]
