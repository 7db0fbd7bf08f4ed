"""`vacot serve --replicas`, on a real cluster of two CPU replicas."""

import json
import os
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import httpx
import psutil
import pytest

from tests.commands import ROOT, sets, vacot
from tests.fakes import plain
from tests.serve.support import REQUEST, finish, settled
from tests.serve.witnesses import install, witnessed
from vacot_agent import BackendError, ConfigError, build_graph, load_image
from vacot_agent.runs.folder import RunFolder
from vacot_agent.runs.trace import read_trace
from vacot_agent.serve.guard import is_loopback
from vacot_agent.serve.ray.deployment import gpus_each
from vacot_agent.serve.ray.relay import Relay


def until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return value


def gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """The server's process, a client of it, and its config."""
    if not find_spec("ray"):
        pytest.skip("needs the `ray` extra")
    config = install(tmp_path) | plain("runs", max_edits=1, candidates=2)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    Path("config.yaml").write_text(json.dumps(config))
    command = [
        sys.executable,
        "-m",
        "vacot_agent",
        "serve",
        "--config",
        "config.yaml",
        "--port",
        "0",
        "--replicas",
        "2",
    ]
    environment = os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}{tmp_path}", "CUDA_VISIBLE_DEVICES": ""}
    with psutil.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            with httpx.Client(base_url=server.stdout.readline().split()[-1], timeout=90, trust_env=False) as client:
                yield server, client, config
        finally:
            for process in [] if gone(server) else [*server.children(recursive=True), server]:
                if not gone(process):
                    process.kill()


@pytest.mark.slow
def test_no_job_is_lost_or_paid_for_twice_when_a_replica_is_killed(cluster, tmp_path):
    server, client, config = cluster
    (hold := tmp_path / "hold").touch()
    jobs = [client.post("/api/jobs", json=REQUEST | {"seed": seed}).json() for seed in range(6)]
    until(lambda: len(witnessed(tmp_path, "held")) == 2)
    [(victim,), (survivor,)] = witnessed(tmp_path, "held")
    assert len({victim, survivor, server.pid}) == 3
    until(lambda: len(list(tmp_path.glob("runs/server/*/*/rounds/1/image_0.png"))) == 2)
    psutil.Process(victim).kill()
    hold.unlink()
    jobs = [settled(client, job) for job in jobs]

    seeds = [seed for _, seed in witnessed(tmp_path, "drawn")]
    asked = [pid for (pid,) in witnessed(tmp_path, "asked")]
    assert [job["status"] for job in jobs] == ["done"] * 6
    assert len(seeds) == len(set(seeds)) == sum(job["usage"]["images"] for job in jobs) == 6 * 4
    assert 100 * len(asked) == sum(job["usage"]["input_tokens"] for job in jobs) and server.pid not in asked
    alone = build_graph(config)
    for seed, job in enumerate(jobs):
        expected = alone.invoke(REQUEST | {"seed": seed})
        assert load_image(client.get(job["image"]).content) == load_image(expected["image"])
        assert job["usage"] == expected["usage"].model_dump()
    [folder] = tmp_path.glob(f"runs/server/*/{jobs[0]['id']}")
    drawn_from = next(event for event in read_trace(RunFolder(folder)) if event["node"] == "generate")
    assert drawn_from["sent"] == [{"role": "reference", "image": "inputs/image_1.png"}]

    assert finish(client, prompt="a forbidden image_1")["error"]["code"] == "moderation_blocked"

    hold.touch()  # two jobs can be held at once only when the dead replica has been replaced
    jobs = [client.post("/api/jobs", json=REQUEST).json() for _ in range(2)]
    until(lambda: len(witnessed(tmp_path, "held")) == 4)
    for job in jobs:
        client.post(f"/api/jobs/{job['id']}/cancel")
    assert [settled(client, job)["status"] for job in jobs] == ["cancelled"] * 2
    until(lambda: len(witnessed(tmp_path, "let go")) == 3)

    processes = server.children(recursive=True)
    sockets = [one for process in (server, *processes) if not gone(process) for one in process.net_connections()]
    assert sockets and all(is_loopback(end.ip) for one in sockets for end in (one.laddr, one.raddr) if end)
    assert not any("dashboard.py" in " ".join(process.cmdline()) for process in processes if not gone(process))
    server.terminate()
    assert server.wait(120) == 143
    until(lambda: all(map(gone, processes)), 60)


class Dying:
    """In the place of a deployment's handle. Each call gives its messages, and then its replica dies."""

    def __init__(self, *messages):
        self.call, self.messages, self.calls = self, messages, 0

    def remote(self, *_):
        self.calls += 1
        return self

    def __iter__(self):
        yield from self.messages
        raise RuntimeError("the actor died")

    def cancel(self):
        pass


def test_a_call_that_kills_every_replica_is_given_up():
    with pytest.raises(BackendError, match="3 replicas in turn died"):
        Relay(handle := Dying(), "reasoner").call("answer", [])
    assert handle.calls == 3


def test_a_result_that_arrived_is_kept_though_its_replica_then_died():
    assert Relay(handle := Dying(("result", "the answer")), "reasoner").call("answer", []) == "the answer"
    assert handle.calls == 1


def test_a_replica_has_a_whole_gpu_or_none():
    assert [gpus_each(2, gpus) for gpus in (0, 2, 8)] == [0, 1, 1]
    with pytest.raises(ConfigError, match="this machine has 1"):
        gpus_each(2, 1)


@pytest.mark.parametrize(
    ("options", "says"),
    [(["--config", "openai"], "no local model"), (["--config", "nano", *sets(generator__device="cuda:1")], "one GPU")],
)
def test_a_config_that_cannot_be_replicated_is_refused_before_ray_starts(options, says):
    result = vacot("serve", "--port", 0, "--replicas", 2, *options)
    assert result.exit_code == 2 and says in result.stderr
