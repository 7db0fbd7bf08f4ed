"""A server on scripted backends, and ways to talk to it."""

import json
import threading
from contextlib import contextmanager

from fastapi.testclient import TestClient

from tests.fakes import HashPainter, ScriptedJudge, plain, swatch
from vacot_agent.images import data_url, png_bytes
from vacot_agent.serve import create_app
from vacot_agent.serve.listening import Server, listen, url_of

TOKEN = "a-token-for-the-tests"


def upload(color="red", size=(32, 32)):
    return data_url(png_bytes(swatch(color, size)))


REQUEST = {"prompt": "the thing in image_1", "images": [upload()], "seed": 1}


def make_app(folder, script=(False, True), config=None, **options):
    options = {"generator": HashPainter(), "reasoner": ScriptedJudge(script)} | options
    return create_app(plain() | {"subjects": folder.parent / "subjects"} | (config or {}), folder, **options)


def client_of(app, **options):
    return TestClient(app, **{"base_url": "http://127.0.0.1:8420"} | options)


def finish(client, request=REQUEST, **changes):
    """The job, once it has ended or asks a question."""
    reply = client.post("/api/jobs?wait=60", json=request | changes)
    assert reply.status_code == 202, reply.text
    return reply.json()


def settled(client, job):
    return client.get(f"/api/jobs/{job['id']}?wait=60").json()


def events_of(client, job, **headers):
    """(id, type, data) for each event, up to the job's end."""
    blocks = client.get(f"/api/jobs/{job['id']}/events", headers=headers).text.strip().split("\n\n")
    fields = [dict(line.split(": ", 1) for line in block.splitlines()) for block in blocks if block]
    return [(int(each["id"]), each["event"], json.loads(each["data"])) for each in fields if "id" in each]


class Gate:
    """A backend's `before`, which holds its nth call until the test lets it go."""

    def __init__(self, call=1):
        self.left, self.reached, self.opened = call, threading.Event(), threading.Event()

    def __call__(self):
        self.left -= 1
        if not self.left:
            self.reached.set()
            assert self.opened.wait(60)


@contextmanager
def serving(app):
    """The app under uvicorn on loopback, in a thread. It yields the URL."""
    with listen("127.0.0.1", 0) as listener:
        server = Server(app)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield url_of(listener)
        finally:
            server.service.closing.set()
            server.should_exit = True
            thread.join(60)
