"""How the server is: health, what it can do, and Prometheus metrics."""

import time
from collections.abc import Iterator
from typing import get_args

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from pydantic import BaseModel, Field
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vacot_agent.backends.events import Usage
from vacot_agent.budget import Budget
from vacot_agent.errors import ConfigError
from vacot_agent.serve.errors import ErrorReply
from vacot_agent.serve.guard import OPEN
from vacot_agent.serve.requests import LoopSettings
from vacot_agent.serve.routes import Served
from vacot_agent.serve.service import Service
from vacot_agent.serve.setups import obstacle
from vacot_agent.serve.views import Status

router, unguarded = APIRouter(tags=["Server"]), APIRouter(tags=["Server"])


class Health(BaseModel):
    status: str = "ok"


class ServerView(BaseModel):
    cannot_make: str | None = Field(description="Why this machine can only check pictures, if that is so.")
    loop: LoopSettings = Field(description="The settings of a job that gives none.")
    jobs: dict[str, int] = Field(description="How many there are of each status.")
    max_queue: int
    budget: Budget
    spent: Usage
    cost: float | None = Field(description="`spent` at the budget's prices.")


def _job_counts(service: Service) -> dict[str, int]:
    return dict.fromkeys(get_args(Status), 0) | service.queue.counts()


@unguarded.get(OPEN, responses={503: {"model": ErrorReply}})
async def health(service: Served) -> Health:
    """200 while the workers are alive, and 503 once the server is closing. It needs no token."""
    if not service.healthy:
        raise ConfigError("the server is not taking jobs")
    return Health()


@router.get("/api/server")
def describe_server(service: Served) -> ServerView:
    """What the server can do, how busy it is, and what it has spent."""
    budget, spent = service.purse.budget, service.purse.spent
    return ServerView(
        cannot_make=obstacle(service.generator, service.reasoner),
        loop=LoopSettings(**service.config.loop.model_dump(include=set(LoopSettings.model_fields))),
        jobs=_job_counts(service),
        max_queue=service.queue.limit,
        budget=budget,
        spent=spent,
        cost=budget.prices.of(spent) if budget.prices else None,
    )


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def metrics(request: Request) -> Response:
    """For Prometheus."""
    return Response(generate_latest(request.app.state.metrics.registry), media_type=CONTENT_TYPE_LATEST)


class Metrics:
    """Jobs and spending are the whole folder's. Requests and memory are this process's."""

    def __init__(self, service: Service) -> None:
        self.service, self.registry = service, CollectorRegistry()
        self.requests = Histogram(
            "vacot_request_seconds", "Until a reply begins.", ["route", "status"], registry=self.registry
        )
        ProcessCollector(registry=self.registry)
        self.registry.register(self)  # type: ignore[arg-type]

    def collect(self) -> Iterator[Metric]:
        jobs = GaugeMetricFamily("vacot_jobs", "Jobs in the history.", labels=["status"])
        for status, count in _job_counts(self.service).items():
            jobs.add_metric([status], count)
        yield jobs
        yield GaugeMetricFamily("vacot_queue_limit", "How many jobs may be queued.", self.service.queue.limit)
        totals = self.service.queue.totals()
        for name in Usage.model_fields:
            yield CounterMetricFamily(f"vacot_{name}", "Spent by jobs and batches.", totals.get(name, 0))
        yield CounterMetricFamily("vacot_work_seconds", "That workers spent on jobs.", totals.get("seconds", 0))

    def timing(self, app: ASGIApp) -> ASGIApp:
        """A middleware. A route is labelled by its name, so that no client can add to the labels."""

        async def timed(scope: Scope, receive: Receive, send: Send) -> None:
            began = time.perf_counter()

            async def observed(message: Message) -> None:
                if message["type"] == "http.response.start":
                    route = getattr(scope.get("route"), "name", None) or "other"
                    self.requests.labels(route, message["status"]).observe(time.perf_counter() - began)
                await send(message)

            await app(scope, receive, observed)

        return timed
