"""Make, a job with Refine, Check, Subjects and History. What a person does on them goes through the API."""

from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from vacot_agent.errors import RequestError, VacotError
from vacot_agent.images import Size
from vacot_agent.runs.records import Round
from vacot_agent.runs.story import Story
from vacot_agent.serve.app import samples
from vacot_agent.serve.app.rendering import MEDIA_TYPES, STATIC, page
from vacot_agent.serve.errors import NotFound
from vacot_agent.serve.routes import Served
from vacot_agent.serve.service import Service
from vacot_agent.serve.setups import obstacle
from vacot_agent.serve.views import ENDED, Job
from vacot_agent.subjects import Subject

router = APIRouter()
RECENT, PAGE = 6, 48
SHAPES = {"Square": (1024, 1024), "Wide": (1536, 1024), "Tall": (1024, 1536)}
Words = Annotated[str, Query(max_length=8000)]
Number = Annotated[int | None, Query(ge=0, lt=2**63)]


def common(service: Service) -> dict[str, Any]:
    """What every form needs. A subject whose folder is damaged is named, and hides no other."""
    library, subjects, damaged = service.library, list[Subject](), list[str]()
    for name in library.names():
        try:
            subjects.append(library.get(name))
        except RequestError as error:
            damaged.append(str(error))
    practice = samples.in_practice_world(service.generator)
    return {
        "subjects": subjects,
        "damaged": damaged,
        "practice": practice,
        "samples": samples if practice and samples.SAMPLES.keys() <= {each.name for each in subjects} else None,
        "obstacle": obstacle(service.generator, service.reasoner),
        "loop_settings": service.config.loop,
    }


@router.get("/static/{name}")
def static_file(name: str) -> Response:
    if name not in STATIC:
        raise NotFound("there is no such file")
    return Response(STATIC[name].read_bytes(), media_type=MEDIA_TYPES[STATIC[name].suffix])


@router.get("/")
def make_page(service: Served, prompt: Words = "") -> Response:
    recent = service.queue.history(RECENT).jobs
    return page("make.html", prompt=prompt, recent=recent, sizes=_sizes(service), **common(service))


def _sizes(service: Service) -> dict[Size, str]:
    """The sizes that this generator would choose for each shape. One that has a single size offers no choice."""
    with suppress(VacotError):
        sizes = {service.generator.choose_size(None, shape, 0): name for name, shape in SHAPES.items()}
        return sizes if len(sizes) > 1 else {}
    return {}


@router.get("/check")
def check_page(service: Served) -> Response:
    return page("check.html", **common(service))


@router.get("/subjects")
def subjects_page(service: Served) -> Response:
    return page("subjects.html", **common(service))


@router.post("/subjects/samples", status_code=204)
def add_samples(service: Served) -> None:
    samples.add_samples(service.library)


@router.get("/history")
def history_page(service: Served, search: Words = "", attention: bool = False, before: Number = None) -> Response:
    history = service.queue.history(PAGE, before, search.strip(), attention)
    return page("history.html", history=history, search=search, attention=attention, before=before)


@router.get("/jobs/{id}")
def job_page(service: Served, id: str, round: Number = None, against: Number = None) -> Response:
    try:
        job = service.job(id)
    except NotFound:
        return page("missing.html", 404, what="image")
    story = Story.read(service.run(id))
    rounds = {each.index: each for each in story.rounds}
    fresh = next((name for name in story.unjudged if "/image_" in name), None)
    shown: Round | None = rounds.get(next(n for n in (round, job.best_round, len(rounds) - 1) if n is not None))
    return page(
        "job.html",
        job=job,
        story=story,
        going=job.status not in (*ENDED, "waiting"),
        phase=_phase(job, story, fresh),
        shown=shown,
        fresh=fresh if round is None and (job.status not in ENDED or not shown) else None,
        against=rounds.get(against) if against is not None and shown and against != shown.index else None,
        branches=service.queue.history(PAGE, parent=id).jobs,
        edits=samples.EDITS if samples.in_practice_world(service.generator) else [],
    )


def _phase(job: Job, story: Story, fresh: str | None) -> str:
    if job.status == "queued":
        return f"Waiting its turn: {job.position} ahead" if job.position else "Waiting its turn"
    if not story.planned:
        return "Planning what to check"
    if fresh or job.kind == "check":
        return "Checking the image"
    return "Making your change" if job.edit else "Mending what failed" if story.rounds else "Drawing"
