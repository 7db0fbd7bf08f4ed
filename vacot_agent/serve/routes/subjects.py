"""The library of named subjects."""

from urllib.parse import quote

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from vacot_agent.serve.errors import NotFound
from vacot_agent.serve.requests import NewSubject
from vacot_agent.serve.routes import PICTURE_REPLY, Served, Side, picture
from vacot_agent.serve.views import THUMBNAIL
from vacot_agent.subjects import Kind, Subject

router = APIRouter(prefix="/api/subjects", tags=["Subjects"])


class SubjectView(BaseModel):
    name: str
    kind: Kind
    notes: str
    description: str = Field(description="What the reasoner called it, once a job has used it.")
    photos: list[str] = Field(description="Their URLs, the best first.")
    thumbnail: str

    @classmethod
    def of(cls, subject: Subject) -> "SubjectView":
        photos = [f"/api/subjects/{quote(subject.name)}/photos/{n}" for n in range(1, len(subject.photos) + 1)]
        return cls(**dict(subject) | {"photos": photos, "thumbnail": f"{photos[0]}?side={THUMBNAIL}"})


@router.get("")
def list_subjects(service: Served) -> list[SubjectView]:
    """Every subject, by name."""
    return list(map(SubjectView.of, service.library.list()))


@router.post("", status_code=201)
def add_subject(service: Served, subject: NewSubject) -> SubjectView:
    """From then on, `@name` in a prompt stands for these photos."""
    return SubjectView.of(service.add_subject(subject))


@router.get("/{name}")
def get_subject(service: Served, name: str) -> SubjectView:
    """One subject."""
    return SubjectView.of(service.subject(name))


@router.delete("/{name}", status_code=204)
def remove_subject(service: Served, name: str) -> None:
    """Jobs that used it keep their own copies of its photos."""
    service.library.remove(service.subject(name).name)


@router.get("/{name}/photos/{number}", response_class=Response, responses=PICTURE_REPLY)
def get_photo(request: Request, service: Served, name: str, number: int, side: Side = None) -> Response:
    """One of the subject's photos, counted from 1."""
    photos = service.subject(name).photos
    if not 1 <= number <= len(photos):
        raise NotFound("the subject has no such photo")
    return picture(request, photos[number - 1], side)
