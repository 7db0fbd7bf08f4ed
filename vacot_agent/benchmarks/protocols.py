"""What a published benchmark is made of: cases to draw, a judge for their images, and its own tables and files."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from PIL.Image import Image

from vacot_agent.errors import RequestError
from vacot_agent.runs.index import Cell
from vacot_agent.settings import unknown

Spec = TypeVar("Spec")
Table = list[list[Cell]]  # its first row is the header

MISSING, UNREADABLE, UNJUDGED = "missing", "unreadable", "unjudged"


@dataclass(frozen=True)
class Case(Generic[Spec]):
    """One image to draw."""

    id: str
    where: str
    task: str
    prompt: str
    file: str  # where the official scorer looks for the image
    spec: Spec  # the benchmark's own row
    references: Callable[[], list[Any]] = list  # read when they are needed


@dataclass(frozen=True)
class Judgement:
    status: str
    values: dict[str, float] = field(default_factory=dict)  # empty unless it was scored
    notes: list[str] = field(default_factory=list)  # what is wrong with the image, or why it has no score
    details: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Judged(Generic[Spec]):
    case: Case[Spec]
    judgement: Judgement
    image: Path | None
    run_dir: Path | None


class Judge(ABC, Generic[Spec]):
    name: str  # for people
    fingerprint: str  # of all that decides a score
    workers = 1

    @abstractmethod
    def check(self, cases: Sequence[Case[Spec]]) -> None:
        """Raise a ConfigError now, not after hours of drawing."""

    def recall(self, scores: Path) -> None:
        """If another release stored this judge's scores in a subfolder of `scores`, take that name as `fingerprint`."""
        return

    @abstractmethod
    def judge(self, case: Case[Spec], image: Image) -> Judgement:
        """It raises if it has no score to give."""


class Benchmark(ABC, Generic[Spec]):
    name: ClassVar[str]
    caveat: str
    cases: list[Case[Spec]]

    @abstractmethod
    def tables(self, results: Sequence[Judged[Spec]]) -> dict[str, Table]:
        """The scores, under their headings."""

    @abstractmethod
    def files(self, results: Sequence[Judged[Spec]], judge: Judge[Spec] | None) -> Iterable[tuple[str, list[Any]]]:
        """The official layout's JSONL files, and the lines of each."""


def choose_tasks(names: Iterable[str], known: Sequence[str], groups: dict[str, list[str]]) -> list[str]:
    chosen = set()
    for name in names:
        if name not in (*known, *groups):
            raise RequestError(unknown("task", name, [*groups, *known]))
        chosen.update(groups.get(name, [name]))
    return [task for task in known if task in chosen]


def first_of_each(cases: Iterable[Case[Spec]], tasks: Sequence[str], limit: int | None) -> list[Case[Spec]]:
    """The cases of `tasks`, and at most `limit` of each."""
    seen, kept = Counter[str](), []
    for case in cases:
        seen[case.task] += 1
        if case.task in tasks and (limit is None or seen[case.task] <= limit):
            kept.append(case)
    return kept
