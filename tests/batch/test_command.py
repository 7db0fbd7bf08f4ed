"""`vacot batch` with real backends: the OpenAI SDK against a loopback server, and the practice world."""

import json
import subprocess
import sys
import threading

import pytest
from typer.testing import CliRunner

from tests.backends.server import Server, completion, error
from tests.batch.support import mugs
from tests.commands import sets
from vacot_agent import resume
from vacot_agent.cli import app
from vacot_agent.config import PLAIN
from vacot_agent.sprites.sampling import sample_request

KEY = "sk-test-0123456789"


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("TEST_KEY", KEY)
    with Server() as running:
        yield running


def arguments(studio, rows, backends):
    (config := studio.folder / "config.yaml").write_text(json.dumps(backends))
    return ["batch", str(studio.write(rows)), "--config", str(config), "--out", str(studio.out), "--json"]


def hosted(studio, server, rows):
    block = server.config("openai", api_key_env="TEST_KEY")
    backends = {"generator": block, "reasoner": block, "loop": PLAIN}
    return arguments(studio, [row | {"size": "64x64"} for row in rows], backends)


def vacot(*words):
    done = CliRunner().invoke(app, words)
    return done.exit_code, json.loads(done.stdout)


def draws(server):
    return sum("/images/" in request.path for request in server.requests)


@pytest.mark.parametrize(
    ("reply", "message"),
    [(error(401, f"bad key {KEY}"), "rejected the key in TEST_KEY"), (error(429, "insufficient_quota"), "is spent")],
)
def test_a_wrong_key_or_a_spent_quota_stops_the_batch(studio, server, reply, message):
    server.script = [reply] * 100
    status, out = vacot(*hosted(studio, server, mugs(20)))
    assert status == 1 and message in out["error"] and len(server.requests) <= 4
    assert [row["status"] for row in studio.table()] == ["pending"] * 20
    assert not any(KEY.encode() in path.read_bytes() for path in studio.out.rglob("*") if path.is_file())


def test_remote_rows_overlap_and_a_new_timeout_redoes_none(studio, server):
    together = threading.Barrier(3, timeout=20)
    server.script = [lambda request: (together.wait(), server.work(request))[1]] * 3
    words = hosted(studio, server, mugs(3))
    status, out = vacot(*words)
    assert status == 0 and out["counts"]["satisfied"] == 3 and not together.broken
    assert vacot(*words, "--set", "generator.timeout=9") == (0, out) and draws(server) == 3
    assert resume(out["rows"][0]["run_dir"])["stop_reason"] == "satisfied"  # its config names the real backends


@pytest.mark.parametrize("tested", [False, True])
def test_a_dry_run_counts_the_calls_of_the_longest_checklist_and_the_judges_test(studio, server, tested):
    words = [*hosted(studio, server, mugs(1)), *sets(loop__max_edits=1, loop__test_judge=tested)]
    status, estimate = vacot(*words, "--dry-run")
    assert status == 0 and server.requests == []
    kept = [{"subject": name, "use": "subject", "changed": "", "lettering": "X", "same_as": "none"} for name in "abc"]
    server.script, server.judge = [] if tested else [completion(json.dumps({"keep": kept}))], lambda _: False
    vacot(*words)
    calls = len(server.requests) - draws(server)
    if tested:  # the judge's test is all that is added to the estimate, and it covers the test's real calls
        untested = vacot(*words, "--dry-run", "--out", studio.folder / "other", *sets(loop__test_judge=False))[1]
        own = 1 + 2 + 1  # the plan, the two checks and an instruction; this judge is not believed, so no edit follows
        assert estimate["reasoner_calls"] - untested["reasoner_calls"] == calls - own
    else:
        assert (estimate["images"], estimate["reasoner_calls"]) == (draws(server), calls)


def test_a_killed_batch_goes_on_without_paying_twice(studio, server):
    words = [*hosted(studio, server, mugs(3)), "--workers", "1"]
    # A row is a plan, an image and two checks: the kill comes as the second row's image is being judged.
    server.script = [server.work] * 6 + [lambda _: process.kill()]
    with subprocess.Popen([sys.executable, "-m", "vacot_agent", *words]) as process:
        assert process.wait() == -9
    assert draws(server) == 2 and list(studio.images()) == ["m0.png"]
    assert vacot(*words)[1]["counts"]["satisfied"] == 3 and draws(server) == 3


def test_two_ranks_make_what_one_would_despite_a_bad_row(studio):
    rows = [{"id": "bad", "prompt": "nothing that the painter knows"}]
    for index in range(5):
        sample = sample_request(0, index)
        names = [f"{index}-{n}.png" for n in range(len(sample.references))]
        for name, image in zip(names, sample.references, strict=True):
            image.save(studio.folder / name)
        rows.append({"id": index, "prompt": sample.prompt, "images": names})
    backends = {"generator": {"kind": "painter"}, "reasoner": {"kind": "checker"}}
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    launch += ["--nproc-per-node=2", "-m", "vacot_agent", *arguments(studio, rows, backends)]
    done = subprocess.run(launch, capture_output=True, timeout=300)
    assert done.returncode == 1 and json.loads(done.stdout)["failed"] == 1
    assert [len(path.read_text().splitlines()) for path in (studio.out / "ledger").glob("*.jsonl")] == [3, 3]
    shared, table, studio.out = studio.images(), studio.table(), studio.folder / "alone"
    assert vacot(*arguments(studio, rows, backends))[0] == 1
    assert len(shared) == 5 and (shared, table) == (studio.images(), studio.table())
