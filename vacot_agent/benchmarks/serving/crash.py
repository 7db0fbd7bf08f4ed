"""Many clients at once, and a `kill -9` when half of their jobs are done."""

import json
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from typing import Any, TypeVar

import psutil

from vacot_agent.benchmarks.serving.billing import BILL
from vacot_agent.benchmarks.serving.client import PATIENCE, PRACTICE, Client, practice_request, server_process
from vacot_agent.errors import BackendError
from vacot_agent.graphs import build_graph

Reply = TypeVar("Reply")
SERVER = "vacot_agent.benchmarks.serving.billing"


def _persisting(attempt: Callable[[], Reply | None]) -> Reply:
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        with suppress(OSError, HTTPException):
            if (reply := attempt()) is not None:
                return reply
        time.sleep(0.5)
    raise BackendError("the server did not come back")


def _use(client: Client, index: int) -> tuple[list[str], bytes]:
    """Submit with a key, follow the events and fetch the image, trying again as a careful client does."""
    request, key = practice_request(index), {"idempotency-key": str(index)}
    job = json.loads(_persisting(lambda: client.read("/api/jobs", request, key)))["id"]
    seen: list[dict[str, str]] = []

    def follow() -> dict[str, Any] | None:
        with client.open(f"/api/jobs/{job}/events", None, {"last-event-id": seen[-1]["id"] if seen else "0"}) as reply:
            event: dict[str, str] = {}
            for line in reply:
                if line != b"\n":
                    name, _, value = line.decode().rstrip("\n").partition(": ")
                    event[name] = value
                elif "id" in event:
                    seen.append(event)
                    event = {}
        return json.loads(seen[-1]["data"]) if seen and seen[-1]["event"] == "end" else None

    image = _persisting(follow)["image"]
    told = [event["event"] for event in seen if event["event"] not in ("status", "progress")]
    return told, _persisting(lambda: client.read(image)) if image else b""


def _memory_until(done: int, uses: list[Future[Any]], server: psutil.Process, memory: dict[int, float]) -> None:
    while (finished := sum(use.done() for use in uses)) < done:
        memory[finished] = server.memory_info().rss / 2**20
        time.sleep(0.05)


def crash(folder: Path, clients: int, jobs: int) -> dict[str, Any]:
    """Each job is compared with the same request to the graph itself."""
    memory: dict[int, float] = {}  # of the second process, by the number of jobs that were done
    with ThreadPoolExecutor(clients) as pool:
        with server_process(SERVER, folder, 0) as (server, port):
            uses = [pool.submit(_use, Client(port), index) for index in range(jobs)]
            _memory_until(jobs // 2, uses, server, {})
        with server_process(SERVER, folder, port) as (server, _):
            _memory_until(jobs, uses, server, memory)
            stored = json.loads(Client(port).read("/api/server"))["jobs"]
    graph = build_graph(PRACTICE | {"runs": folder / "direct"})
    pairs = [(graph.invoke(practice_request(index)), *use.result()) for index, use in enumerate(uses)]
    bill, sizes = (folder / BILL).read_text().split(), list(memory.values()) or [0]
    return {
        "jobs": jobs,
        "lost": jobs - stored["done"],
        "made twice": sum(stored.values()) - jobs,
        "with a wrong image": sum(image != out["image"].read_bytes() for out, _, image in pairs),
        "with an event missed or repeated": sum(
            told != ["plan", *["image", "verdict"] * len(out["rounds"]), "end"] for out, told, _ in pairs
        ),
        "images needed": sum(out["usage"].images for out, _, _ in pairs),
        "images billed": len(bill),
        "MiB, a quarter into the second process": sizes[len(sizes) // 4],
        "MiB, at its end": sizes[-1],
    }
