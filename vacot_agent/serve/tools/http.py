"""`/mcp` in the server's app."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.util import find_spec

from fastapi import APIRouter, FastAPI
from starlette.types import Receive, Scope, Send

from vacot_agent.errors import require
from vacot_agent.serve.service import Service
from vacot_agent.serve.tools.toolbox import Toolbox


class _Endpoint:
    def __init__(self, service: Service, max_body: int) -> None:
        self.toolbox, self.max_body = Toolbox(service), max_body  # with no folders, so it reads no path

    @asynccontextmanager
    async def lifespan(self, _: FastAPI) -> AsyncIterator[None]:
        if not find_spec("mcp"):
            yield
            return
        from vacot_agent.serve.tools.mcp import http_sessions

        self.sessions = http_sessions(self.toolbox, self.max_body)
        async with self.sessions.run():
            yield

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        require("mcp", "mcp")
        await self.sessions.handle_request(scope, receive, send)


def mcp_router(service: Service, max_body: int) -> APIRouter:
    endpoint = _Endpoint(service, max_body)
    router = APIRouter(lifespan=endpoint.lifespan)
    router.add_route("/mcp", endpoint, ["POST"], include_in_schema=False)  # type: ignore[arg-type]
    return router
