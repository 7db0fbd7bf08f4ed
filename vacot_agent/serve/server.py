"""The FastAPI app."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

from vacot_agent.config import ConfigSource
from vacot_agent.errors import VacotError
from vacot_agent.serve.errors import STATUSES, problem, problem_of
from vacot_agent.serve.guard import MAX_BODY, Guard, reply
from vacot_agent.serve.routes import jobs, openai, status, subjects
from vacot_agent.serve.service import Service
from vacot_agent.serve.tools.http import mcp_router

# Spelt out, or FastAPI would describe the errors of a page or a stream as having that route's media type.
FAILURE = {
    "description": "What went wrong, in one line.",
    "content": {"application/json": {"schema": {"$ref": "#/components/schemas/ErrorReply"}}},
}


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    app.state.service.start()
    try:
        yield
    finally:
        await asyncio.to_thread(app.state.service.close)


async def _explain(_: Request, error: Exception) -> Response:
    """FastAPI's own reply to a bad request quotes the request, pictures and all."""
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        parts = [str(part) for part in first["loc"][1:] if part not in ("make", "refine", "check")]
        place = ".".join(part for part in parts if "[" not in part) if first["type"] != "json_invalid" else ""
        message = first["msg"].removeprefix("Value error, ")
        return reply(problem("invalid_request", f"{place}: {message}" if place else message, place or None))
    if isinstance(error, HTTPException):
        code = next((code for code, status in STATUSES.items() if status == error.status_code), "invalid_request")
        return reply(problem(code, error.detail), dict(error.headers or {}))
    return reply(problem_of(error))


def create_app(
    config: ConfigSource, folder: str | Path, token: str | None = None, *, max_body: int = MAX_BODY, **options: Any
) -> FastAPI:
    """The API and the pages, over a Service that takes `options` and is `app.state.service`.

    With no `token`, the app answers only on loopback. Its lifespan starts and closes the service.
    """
    from vacot_agent.serve.app import router as pages  # which imports this package

    app = FastAPIOffline(  # whose /docs loads nothing from the network
        title="vacot",
        summary="Images that keep who and what is in the reference photos, each checked before it is returned.",
        version=version("vacot-agent"),
        lifespan=_lifespan,
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
        responses={"4XX": FAILURE, "5XX": FAILURE},
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys([VacotError, RequestValidationError, HTTPException, Exception], _explain),
    )
    app.state.service = Service(config, folder, **options)
    app.state.metrics = status.Metrics(app.state.service)
    described = [Depends(HTTPBearer(auto_error=False))] if token else []  # for the spec: the guard does the checking
    for routes in (jobs, subjects, openai, status):
        app.include_router(routes.router, dependencies=described)
    app.include_router(mcp_router(app.state.service, max_body))
    app.include_router(status.unguarded)
    app.include_router(pages)
    app.add_middleware(Guard, token=token, max_body=max_body)
    app.add_middleware(app.state.metrics.timing)
    return app
