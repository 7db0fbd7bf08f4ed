"""Real servers: killed under load, stopped politely, and sent whatever their spec allows and forbids."""

import json
import shutil
import signal
import subprocess
import sys

import pytest
from playwright.sync_api import sync_playwright

from tests.commands import vacot_json
from tests.serve.support import REQUEST, TOKEN, client_of, finish, make_app, serving, upload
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


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_a_browser_signs_in_once_and_another_site_in_it_gets_nothing(folder, tmp_path):
    app = make_app(folder, token=TOKEN)
    job = client_of(app).post("/api/jobs", json=REQUEST, headers={"authorization": f"Bearer {TOKEN}"}).json()
    use = """async ([url, picture]) => {
        await fetch(`${url}/cancel`, {method: "POST", mode: "no-cors", credentials: "include"}).catch(() => null);
        return Object.assign(new Image(), {src: picture}).decode().then(() => true, () => false);
    }"""
    app.state.service.start = lambda: None  # the job stays queued, so that a cancel would show
    with serving(app) as url, serving(make_app(tmp_path / "other")) as other, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(f"{url}/docs")
        page.get_by_label("token").fill(TOKEN)
        page.keyboard.press("Enter")
        page.wait_for_selector(".opblock", timeout=90_000)
        assert page.url == f"{url}/docs"
        for site, allowed, status in ((other, False, "queued"), (url, True, "cancelled")):
            page.goto(f"{site}/health")
            assert page.evaluate(use, [f"{url}/api/jobs/{job['id']}", url + job["references"][0]]) == allowed
            assert app.state.service.job(job["id"]).status == status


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
        options = "--checks all --exclude-checks positive_data_acceptance -n 4 --seed 0"
        options += " --phases examples,coverage,fuzzing --suppress-health-check all"
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{url}/openapi.json", *options.split()]
        command += ["--header", f"Authorization: Bearer {TOKEN}", "--no-color", "--request-timeout", "60"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0 and "Tested: " in result.stdout, result.stdout[-12000:] + result.stderr[-2000:]
