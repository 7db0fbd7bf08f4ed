"""Jobs: submit, follow, answer, cancel and fetch."""

import os
import re
import sys
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Body, Depends, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent
from pydantic import Discriminator, Tag

from vacot_agent.runs.report import REPORT, write_report
from vacot_agent.serve.requests import Answer, Check, Make, Refine
from vacot_agent.serve.routes import PICTURE_REPLY, Served, Side, picture
from vacot_agent.serve.views import History, Job, Kind, Status

router = APIRouter(prefix="/api/jobs", tags=["Jobs"])


def _kind(body: Any) -> str:
    return str(body.get("kind", "make")) if isinstance(body, dict) else "make"


AnyRequest = Annotated[
    Annotated[Make, Tag("make")] | Annotated[Refine, Tag("refine")] | Annotated[Check, Tag("check")],
    Discriminator(_kind, custom_error_type="kind", custom_error_message="`kind` is make, refine or check"),
]
EXAMPLES = {
    "make": {"prompt": "a red fox on a beach", "seed": 7, "loop": {"max_edits": 1}},
    "make, and ask first": {"prompt": "a red fox on a beach", "review": ["checklist", "rounds"]},
    "refine": {"kind": "refine", "job": "0123456789abcdef", "round": 0, "edit": "give it a scarf"},
}
Wait = Annotated[float, Query(ge=0, le=3600, description="Seconds to wait for the job to end or to ask a question.")]
Number = Annotated[int | None, Query(ge=0, lt=2**63)]


@router.post("", status_code=202)
async def submit_job(
    service: Served,
    request: Annotated[AnyRequest, Body(openapi_examples={name: {"value": body} for name, body in EXAMPLES.items()})],
    idempotency_key: Annotated[str | None, Header(max_length=200)] = None,
    wait: Wait = 0,
) -> Job:
    """Queue a job. Sent again with the same `Idempotency-Key`, it gives the same job and makes no other."""
    job = await run_in_threadpool(service.submit, request, idempotency_key)
    return await service.await_job(job.id, wait) if wait else job


@router.get("")
def list_jobs(
    service: Served,
    limit: Annotated[int, Query(ge=1, le=200)] = 50,
    before: Number = None,
    search: Annotated[str, Query(max_length=200, description="Words of the prompt or the edit.")] = "",
    attention: Annotated[bool, Query(description="Only jobs that wait, failed, or fail a check.")] = False,
    status: Status | None = None,
    kind: Kind | None = None,
    parent: Annotated[str | None, Query(max_length=16)] = None,
) -> History:
    """The history, a page at a time."""
    return service.queue.history(limit, before, search, attention, status=status, kind=kind, parent=parent)


@router.get("/{job}")
async def get_job(service: Served, job: str, wait: Wait = 0) -> Job:
    """A job with its rounds and verdicts."""
    return await (service.await_job(job, wait) if wait else run_in_threadpool(service.job, job))


@router.delete("/{job}", status_code=204)
def delete_job(service: Served, job: str) -> None:
    """Remove a job that has ended, with its pictures. Jobs that refined it keep their own copies."""
    service.delete(job)


async def _known(service: Served, job: str) -> None:
    """A dependency, since a stream's status is sent before its first line runs."""
    service.queue.get(job)


@router.get("/{job}/events", response_class=EventSourceResponse, dependencies=[Depends(_known)])
async def follow_job(
    service: Served,
    job: str,
    after: Number = None,
    last_event_id: Annotated[int | None, Header(ge=0, lt=2**63)] = None,
) -> AsyncIterator[ServerSentEvent]:
    """Server-sent events, from the job's start or from after a given one: `status`, `plan`, `progress`, `image`,
    `verdict`, `review`, and last `end`."""
    async for event in service.events(job, last_event_id or after or 0):
        yield ServerSentEvent(id=str(event.id), event=event.type, data=event.data)


@router.post("/{job}/review")
def answer_review(service: Served, job: str, answer: Answer) -> Job:
    """Answer the question of a job that is waiting."""
    return service.answer(job, answer)


@router.post("/{job}/cancel")
def cancel_job(service: Served, job: str) -> Job:
    """A running job stops at its next step, and keeps its best image so far."""
    return service.cancel(job)


@router.post("/{job}/retry")
def retry_job(service: Served, job: str) -> Job:
    """Go on with a failed or cancelled job. Nothing that it finished is made again."""
    return service.retry(job)


def _paths_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _paths_in(each)
    elif isinstance(value, str) and value.startswith(os.sep):
        yield str(Path(value).parent)


@router.get(f"/{{job}}/files/{REPORT}", response_class=HTMLResponse)
def get_report(service: Served, job: str) -> str:
    """The run's report as it stands, as one page."""
    run = service.run(job)
    page = write_report(run.path).read_text("utf-8")
    places = {str(run.path), str(service.folder), str(Path.home()), str(Path.cwd()), sys.prefix, *_paths_in(run.config)}
    known = "|".join(map(re.escape, sorted(places - {os.sep}, key=len, reverse=True)))
    return re.sub(rf"(?<![\w+/])(?:{known})(?![\w-])", "…", page)  # never inside an embedded picture


@router.get("/{job}/files/{name:path}", response_class=Response, responses=PICTURE_REPLY)
def get_picture(request: Request, service: Served, job: str, name: str, side: Side = None) -> Response:
    """One of the job's pictures. The job gives their URLs."""
    return picture(request, service.file(job, name), side)
