"""Real signals to real processes, which talk to a loopback server."""

import json
import multiprocessing
import os
import signal
import threading
import time

import pytest

from tests.backends.server import Server, error
from tests.batch.support import mugs
from tests.benchmarks.support import write_lines
from tests.commands import vacot
from vacot_agent.cli import app
from vacot_agent.config import PLAIN

# Each process is forked from one that has done the imports, which take seconds.
PROCESSES = multiprocessing.get_context("forkserver")
IMPORTS = ["openai.resources", "vacot_agent.benchmarks.harness", "vacot_agent.training.data.build"]
PROCESSES.set_forkserver_preload([__name__, *IMPORTS])


def command(words, environment):
    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a suite that runs in the background ignores it
    app(words)


@pytest.fixture
def server():
    with Server() as running:
        yield running


@pytest.fixture
def start():
    def started(*words):
        processes.append(PROCESSES.Process(target=command, args=(list(map(str, words)), dict(os.environ))))
        processes[-1].start()
        return processes[-1]

    processes = []
    yield started
    for process in processes:
        process.kill()
        process.join()


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def settings(studio, server, reasoner="reasoner"):
    block, more = server.config("openai"), {"loop": PLAIN} if reasoner == "reasoner" else {}
    (path := studio.folder / "config.yaml").write_text(json.dumps({"generator": block, reasoner: block, **more}))
    return ["--config", path, "--out", studio.out]


def batch(studio, server, rows, workers=4):
    rows = studio.write([row | {"size": "64x64"} for row in rows])
    return ["batch", rows, *settings(studio, server), "--workers", workers]


def changed(rows):
    return [row | {"prompt": f"a changed {row['prompt']}"} for row in rows]


def untrue(studio):
    """The rows of results.csv whose image is not that of the run which it names."""
    rows = [row for row in studio.table() if row["image"]] if (studio.out / "results.csv").exists() else []
    pairs = [(studio.out / row["image"], studio.out / row["run"] / "final.png") for row in rows]
    return [image.name for image, final in pairs if image.read_bytes() != final.read_bytes()]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_change_that_was_interrupted_and_undone_leaves_none_of_its_images(studio, server, start, number):
    rows, held, go_on = mugs(6), [], threading.Event()
    vacot(*batch(studio, server, rows))
    before, work = studio.images(), server.work

    def last_checks_are_held(request):
        if "/images/" in request.path:
            request.body["seed"] = "another"
        elif "Does the generated image do all" in json.dumps(request.body):
            held.append(request)
            go_on.wait(60)
        return work(request)

    server.work = last_checks_are_held
    process = start(*batch(studio, server, changed(rows)))
    until(lambda: len(held) == 4)
    if number == signal.SIGINT:
        time.sleep(0.2)  # the rows' other checks
        os.kill(process.pid, number)
    go_on.set()
    until(lambda: studio.images() != before)
    if number == signal.SIGKILL:
        process.kill()
    process.join(60)
    assert untrue(studio) == []
    time.sleep(0.1)  # requests that were on their way
    server.requests.clear()
    assert "6 satisfied" in vacot(*batch(studio, server, rows)).stdout
    assert studio.images() == before and server.requests == []


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_leaves_results_that_describe_the_images(studio, server, start, workers):
    vacot(*batch(studio, server, mugs(4)))
    work = server.work

    def two_rows_get_through(request):
        request.body["seed"] = "another"
        late = any(f"changed mug {n}" in json.dumps(request.body) for n in (2, 3))
        return error(429, "slow down", {"retry-after": "30"}) if late else work(request)

    server.work = two_rows_get_through
    process = start(*batch(studio, server, changed(mugs(4)), workers))
    until(lambda: any(f"changed mug {1 + workers}" in str(request.body) for request in server.requests))
    process.terminate()
    process.join(20)
    assert untrue(studio) == [] and process.exitcode == 143
    assert [row["status"] for row in studio.table()] == ["satisfied"] * 2 + ["pending"] * 2


def a_run(studio, server):
    return ["run", "two mugs", *["-i", studio.folder / "mug.png"] * 3, "--size", "64x64", *settings(studio, server)]


def a_dataset(studio, server):
    records = [{"id": n, "references": ["mug.png"], "instruction": "a mug", "target": "mug.png"} for n in range(6)]
    return ["data", write_lines(studio.folder / "records.jsonl", records), *settings(studio, server, "teacher")]


def a_benchmark(studio, server):
    rows = [{"key": f"k{n}", "task_type": "multi_object", "instruction": "a mug"} for n in range(6)]
    source = write_lines(studio.folder / "cases.jsonl", [row | {"input_images": ["mug.png"]} for row in rows])
    options = settings(studio, server)
    return ["eval", "omnicontext", source, *options, "--judge", options[1], "--size", "64x64"]


def a_benchmark_that_is_drawn(studio, server):
    words = a_benchmark(studio, server)
    assert vacot(*words[:7], "--size", "64x64").exit_code == 0
    server.requests.clear()
    return words


def a_batch(studio, server):
    return batch(studio, server, mugs(6))


def a_batch_that_draws_first(studio, server):
    return batch(studio, server, [{"id": n, "prompt": "a mug"} for n in range(6)])


@pytest.mark.parametrize(
    "words", [a_batch, a_batch_that_draws_first, a_run, a_dataset, a_benchmark, a_benchmark_that_is_drawn]
)
def test_ctrl_c_while_a_server_answers_429_sends_nothing_more(studio, server, start, words):
    words = words(studio, server)
    server.work = lambda _: error(429, "slow down", {"retry-after": "30"})
    process = start(*words)
    until(lambda: len(server.requests) >= 3 and time.monotonic() - server.requests[-1].time > 0.4)
    sent = len(server.requests)
    os.kill(process.pid, signal.SIGINT)
    process.join(10)  # far less than the wait that the server asked for
    assert (process.exitcode, len(server.requests)) == (130, sent)
