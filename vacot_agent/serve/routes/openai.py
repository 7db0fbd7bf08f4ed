"""`/v1`: OpenAI's image routes. Each image is an ordinary job, so it is checked and kept in the history."""

import asyncio
import json
from contextlib import ExitStack
from typing import Annotated, Any

from fastapi import APIRouter, Header, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError

from vacot_agent.errors import RequestError
from vacot_agent.runs.request import MAX_REFERENCES
from vacot_agent.serve.errors import problem
from vacot_agent.serve.guard import reply
from vacot_agent.serve.openai_images import MODEL, Edit, Generation, Images, as_jobs, as_reply
from vacot_agent.serve.routes import Served
from vacot_agent.serve.service import Service
from vacot_agent.serve.views import Job

router = APIRouter(prefix="/v1", tags=["OpenAI"])
Key = Annotated[str | None, Header(alias="idempotency-key", max_length=200)]
STREAM: dict[int | str, dict[str, Any]] = {200: {"content": {"text/event-stream": {}}}}


class Model(BaseModel):
    id: str = MODEL
    object: str = "model"
    created: int = 0
    owned_by: str = "vacot"


class Models(BaseModel):
    object: str = "list"
    data: list[Model] = [Model()]


@router.get("/models")
async def list_models() -> Models:
    """There is one, `vacot`, and any other name means it too."""
    return Models()


@router.get("/models/{model:path}")
async def get_model(model: str) -> Model:
    """The one model, whatever name is asked for."""
    return Model()


@router.post("/images/generations", response_model=Images, responses=STREAM)
async def generate_images(request: Request, service: Served, asked: Generation, key: Key = None) -> Response | Images:
    """Make and check `n` images. The prompt may name subjects, as `@name`."""
    return await _make(request, service, asked, key)


def _edit_body() -> dict[str, Any]:
    """The route reads its own body, since FastAPI cannot take both a form and JSON."""
    shared, file = Generation.model_json_schema()["properties"], {"type": "string", "format": "binary"}
    link = {"type": "object", "properties": {"image_url": {"type": "string", "description": "A data URL."}}}
    pictures = {
        "multipart/form-data": {"image": file, "image[]": {"type": "array", "items": file}, "mask": file},
        "application/json": {"images": {"type": "array", "items": link}, "mask": link},
    }
    content = {
        media: {"schema": {"type": "object", "required": ["prompt"], "properties": shared | fields}}
        for media, fields in pictures.items()
    }
    return {"requestBody": {"required": True, "content": content}}


async def _read_edit(request: Request) -> Any:
    if request.headers.get("content-type", "").lower().startswith("application/json"):
        try:
            return await request.json()
        except (ValueError, RecursionError):
            raise RequestError("the body is not valid JSON") from None
    async with request.form(max_files=MAX_REFERENCES + 1, max_fields=100) as form:
        parts = [(name, part if isinstance(part, str) else await part.read()) for name, part in form.multi_items()]
    return dict(parts) | {"images": [part for name, part in parts if name.partition("[")[0] == "image"]}


@router.post("/images/edits", response_model=Images, responses=STREAM, openapi_extra=_edit_body())
async def edit_images(request: Request, service: Served, key: Key = None) -> Response | Images:
    """The pictures are the references `image_1`, `image_2`... With a `mask`, the first is changed only inside it."""
    try:
        asked = await run_in_threadpool(Edit.model_validate, await _read_edit(request))
    except ValidationError as invalid:
        raise RequestValidationError([each | {"loc": ("body", *each["loc"])} for each in invalid.errors()]) from None
    return await _make(request, service, asked, key)


def _submit(service: Service, asked: Generation, key: str | None) -> list[str]:
    """All of the jobs, or none. Those of a key stay, since the same request will come for them."""
    jobs: list[str] = []
    with ExitStack() as undo:
        if not key:
            service.queue.check_room(asked.n)
        for number, job in enumerate(as_jobs(asked, service.generator)):
            jobs.append(service.submit(job, key and f"{key} image {number}").id)
            if not key:
                undo.callback(service.cancel, jobs[-1])
        undo.pop_all()
    return jobs


async def _finished(request: Request, service: Service, jobs: list[str]) -> list[Job] | None:
    """None if the client hangs up first."""
    waiting = asyncio.gather(*map(service.await_job, jobs))
    try:
        while not (await asyncio.wait([waiting], timeout=0.5))[0]:
            if await request.is_disconnected():
                return None
        return waiting.result()
    finally:
        waiting.cancel()


async def _make(request: Request, service: Service, asked: Generation, key: str | None) -> Response | Images:
    ids = await run_in_threadpool(_submit, service, asked, key)
    if (jobs := await _finished(request, service, ids)) is None:
        for abandoned in () if key else ids:  # nobody will come for it, and the client may well send it again
            await run_in_threadpool(service.cancel, abandoned)
        return Response(status_code=499)
    if not any(job.status == "done" for job in jobs):
        job = jobs[0]
        error = job.error or problem("unavailable", f"the job {job.id} is {job.status}: /api/jobs/{job.id} has it")
        return reply(error, {"x-should-retry": "false"})  # or OpenAI's SDKs would pay for a new job, twice over
    images = await run_in_threadpool(as_reply, service, jobs, asked, str(request.base_url).rstrip("/"))
    return (
        _streamed(images, "image_edit" if isinstance(asked, Edit) else "image_generation") if asked.stream else images
    )


def _streamed(images: Images, kind: str) -> Response:
    """No partial image is sent, since none has been checked."""
    name = f"{kind}.completed"
    shared = images.model_dump(exclude={"data", "created"}) | {"created_at": images.created, "quality": "auto"}
    events = (json.dumps(shared | picture.model_dump(mode="json") | {"type": name}) for picture in images.data)
    return Response("".join(f"event: {name}\ndata: {data}\n\n" for data in events), media_type="text/event-stream")
