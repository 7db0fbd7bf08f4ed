"""What the server adds to a request, how long a warm one takes, and how quick a long history is."""

import json
import os
import secrets
import shutil
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from statistics import fmean, median
from typing import Any

import psutil

from vacot_agent.benchmarks.serving.client import PRACTICE, Client, clocks, practice_request, server_process
from vacot_agent.graphs import build_graph
from vacot_agent.serve import Service
from vacot_agent.serve.requests import Make

WARM_UP = 3


def _timed(cases: Mapping[str, Callable[[int], object]], repeats: int, server: psutil.Process) -> dict[str, Any]:
    """The cases take turns, so that a busy spell slows each alike. A process's CPU clock is coarse, hence the mean."""
    times: dict[str, list[list[float]]] = {name: [] for name in cases}
    for index in range(WARM_UP + repeats):
        for name, case in cases.items():
            before = clocks(server)
            case(index)
            times[name].append([1000 * (end - start) for start, end in zip(before, clocks(server), strict=True)])
    columns = {name: list(zip(*rows[WARM_UP:], strict=True)) for name, rows in times.items()}
    return {
        name: {"median ms": median(wall), "slowest ms": max(wall), "mean CPU ms": fmean(cpu)}
        for name, (wall, cpu) in columns.items()
    }


def _serve(folder: Path, config: str | Mapping[str, Any]) -> Any:
    if not isinstance(config, str):
        (folder / "config.json").write_text(json.dumps(config))
    name = config if isinstance(config, str) else folder / "config.json"
    return server_process("vacot_agent", "serve", "--config", name, "--port", 0, "--out", folder / "server")


def overhead(folder: Path, repeats: int) -> dict[str, Any]:
    graph, requests = build_graph(PRACTICE | {"runs": folder}), list(map(practice_request, range(WARM_UP + repeats)))
    with _serve(folder, PRACTICE) as (server, port):
        cases: dict[str, Callable[[int], object]] = {
            "graph.invoke": lambda index: graph.invoke(requests[index])["image"].read_bytes(),
            "submit, wait and fetch the image": lambda index: Client(port).make(requests[index]),
        }
        return _timed(cases, repeats, server)


def nano(folder: Path, repeats: int) -> dict[str, Any]:
    requests = list(map(practice_request, range(WARM_UP + repeats)))
    with _serve(folder, "nano") as (server, port):
        return _timed({"a warm request, with its edits": lambda n: Client(port).make(requests[n])}, repeats, server)


def _fill(folder: Path, runs: int) -> str:
    """One real job, and copies of it. It gives that job's id, which is the oldest."""
    with Service(PRACTICE, folder) as service:
        first = service.wait(service.submit(Make(**practice_request(0))).id).id
    queue, ticket = service.queue, service.queue.get(first).model_dump_json()
    with queue.transaction() as db:
        for job in (secrets.token_hex(8) for _ in range(runs - 1)):
            shutil.copytree(queue.run_dir(first), queue.run_dir(job), copy_function=os.link)
            db.execute("INSERT INTO jobs (id, status, ticket) VALUES (?, 'done', ?)", [job, ticket.replace(first, job)])
    return first


def history(folder: Path, repeats: int, runs: int) -> dict[str, Any]:
    oldest = _fill(folder / "server", runs)
    paths = {
        "the first page": "/api/jobs",
        "the last page": "/api/jobs?before=51",
        "a search that reads every job": "/api/jobs?search=zebra",
        "those that need attention": "/api/jobs?attention=true",
        "the oldest job": f"/api/jobs/{oldest}",
        "metrics": "/metrics",
    }
    with _serve(folder, PRACTICE) as (server, port):
        cases = {name: partial(lambda path, _: Client(port).read(path), path) for name, path in paths.items()}
        return _timed(cases, repeats, server)
