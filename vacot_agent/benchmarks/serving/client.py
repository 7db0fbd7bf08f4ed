"""A server in a process of its own, and a client that asks little of the machine."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPResponse
from typing import Any

import psutil

from vacot_agent.errors import BackendError
from vacot_agent.images import data_url, png_bytes
from vacot_agent.sprites.sampling import sample_request

PATIENCE = 300  # seconds
PRACTICE = {"generator": {"kind": "painter"}, "reasoner": {"kind": "checker"}}


def practice_request(index: int) -> dict[str, Any]:
    """As JSON, which the graph takes as well."""
    sample = sample_request(0, index, held_out=True)
    return {"prompt": sample.prompt, "images": [data_url(png_bytes(each)) for each in sample.references], "seed": index}


class Client:
    def __init__(self, port: int) -> None:
        self.port = port

    @contextmanager
    def open(self, path: str, body: Any = None, headers: dict[str, str] | None = None) -> Iterator[HTTPResponse]:
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)) as connection:
            method, text = ("GET", None) if body is None else ("POST", json.dumps(body).encode())
            connection.request(method, path, text, {"content-type": "application/json"} | (headers or {}))
            reply = connection.getresponse()
            if reply.status >= 400:
                raise BackendError(f"{path} answered {reply.status}: {reply.read()[:300]!r}")
            yield reply

    def read(self, path: str, body: Any = None, headers: dict[str, str] | None = None) -> bytes:
        with self.open(path, body, headers) as reply:
            return reply.read()

    def make(self, request: dict[str, Any]) -> bytes:
        """The image's file."""
        return self.read(json.loads(self.read(f"/api/jobs?wait={PATIENCE}", request))["image"])


@contextmanager
def server_process(*arguments: object) -> Iterator[tuple[psutil.Process, int]]:
    """`python -m ...`, whose first line of output ends with its port. It is killed when the block ends."""
    command = [sys.executable, "-u", "-m", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            if not (line := process.stdout.readline() if process.stdout else ""):
                raise BackendError("the server did not start")
            yield psutil.Process(process.pid), int(line.rpartition(":")[2])
        finally:
            process.kill()


def clocks(server: psutil.Process | None = None) -> tuple[float, float]:
    """Wall time, and the CPU time of this process and the server's."""
    return time.perf_counter(), time.process_time() + (sum(server.cpu_times()[:2]) if server else 0)
