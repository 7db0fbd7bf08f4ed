"""Running the app under uvicorn."""

import socket
from ipaddress import ip_address
from types import FrameType

import uvicorn
from fastapi import FastAPI

from vacot_agent.errors import RequestError


def listen(host: str, port: int) -> socket.socket:
    """Bound before anything else is done, so that a port in use is a plain error, and port 0 has a number to show."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise RequestError(f"cannot listen on {host}:{port} ({cause}): give another --host or --port") from None
    # Connections inherit this. Without it, a reply's body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = "localhost" if ip_address(host).is_unspecified else f"[{host}]" if ":" in host else host
    return f"http://{host}:{port}"


class Server(uvicorn.Server):
    def __init__(self, app: FastAPI) -> None:
        """There is no access log, since a link may hold the token."""
        super().__init__(uvicorn.Config(app, log_level="warning", access_log=False, timeout_graceful_shutdown=5))
        self.service = app.state.service

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """uvicorn waits for open replies, and a stream of events ends only when it hears that the service closes."""
        self.service.closing.set()
        super().handle_exit(sig, frame)


def run_server(app: FastAPI, listener: socket.socket) -> None:
    Server(app).run([listener])
