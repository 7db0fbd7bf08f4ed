"""`trace.jsonl`: a line for each model call, each image, and each node that ends or fails."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from typing import Any

import structlog
from PIL.Image import Image

from vacot_agent.backends.events import Usage, listening
from vacot_agent.backends.spending import charge
from vacot_agent.jobs.jsonl import append, open_log, read_log
from vacot_agent.runs.folder import TRACE, RunFolder
from vacot_agent.transcript import Segment

Progress = Callable[[dict[str, Any]], None]
_PROCESSORS: Any = [structlog.processors.TimeStamper("iso")]


class Diverged(Exception):
    """A step's inputs are not those of the work that its run's folder holds, so it needs a folder of its own."""


class Step:
    """One node's work in a run. It hears what the backends report."""

    def __init__(self, run: RunFolder, log: Any = None, progress: Progress = lambda _: None) -> None:
        """With no `log`, the step only reads: it replays a finished run."""
        self.run, self.log, self.progress = run, log, progress
        self.usage = Usage()
        self.tell: Callable[[list[dict[str, Any]], str, Usage], None] = lambda *_: None  # hears of each model call
        self._shown: list[tuple[Image, str]] = []

    def image(self, name: str) -> Image:
        """Load an image, remembering its name for the trace."""
        return self.named(self.run.image(name), name)

    def named(self, image: Image, name: str) -> Image:
        self._shown.append((image, name))
        return image

    def save_image(self, name: str, image: Image, seed: int) -> None:
        self.run.save_image(name, image)
        self._spend("image", Usage(images=1), file=name, seed=seed)

    def once(self, name: str, kind: Any, compute: Callable[[], Any]) -> Any:
        """The committed record, computed first if there is none."""
        if (record := self.run.read(name, kind)) is None:
            self.check_open()
            record = compute()
            self.run.write(name, record)
        return record

    def commit(self, name: str, kind: Any, record: Any) -> None:
        """Store a record, unless the folder holds another in its place."""
        if not self.run.holds(name, record) and self.once(name, kind, lambda: record) != record:
            raise Diverged

    def check_open(self) -> None:
        if self.log is None:
            raise Diverged

    def note(self, text: str) -> None:
        """Something that the user should know. It goes into the result's `notes`."""
        self.log.info("note", text=text)

    def on_call(self, sent: Sequence[Segment], reply: str, usage: Usage) -> None:
        described = [self._describe(segment) for segment in sent]
        self._spend("call", usage, sent=described, reply=reply)
        self.tell(described, reply, usage)

    def on_progress(self, step: int, steps: int) -> None:
        self.progress({"step": step, "steps": steps})

    def _spend(self, event: str, usage: Usage, **details: Any) -> None:
        self.usage += usage
        charge(usage)
        self.log.info(event, **details, **usage.model_dump(exclude_defaults=True))

    def _describe(self, segment: Segment) -> dict[str, Any]:
        if isinstance(segment.content, str):
            return {"role": segment.role, "text": segment.content}
        return {"role": segment.role, "image": next((name for im, name in self._shown if im is segment.content), None)}


@contextmanager
def traced(run: RunFolder, node: str, round: int, progress: Progress) -> Iterator[Step]:
    """Run a node under the folder's lock. The logger is the run's own, so the program's logging is left alone."""
    with run.lock(), open_log(run.file(TRACE)) as file:
        # structlog's own file loggers keep every file that they are given for as long as the process lives.
        sink = SimpleNamespace(info=lambda **event: append(file, event))
        log = structlog.BoundLogger(sink, _PROCESSORS, {"node": node, "round": round})
        step = Step(run, log, lambda update: progress({"node": node, "round": round, **update}))
        began = time.perf_counter()
        try:
            with listening(step):
                yield step
        except Diverged:
            raise
        except BaseException as error:
            with suppress(OSError):  # the fault may be a full disk
                log.info("fault", duration=time.perf_counter() - began, error=f"{type(error).__name__}: {error}")
            raise
        log.info("node", duration=time.perf_counter() - began, **step.usage.model_dump())


def read_trace(run: RunFolder) -> list[dict[str, Any]]:
    return list(read_log(run.file(TRACE)))


def usage_of(events: Sequence[dict[str, Any]]) -> Usage:
    spent = [event for event in events if event["event"] in ("call", "image")]
    return Usage(**{name: sum(event.get(name, 0) for event in spent) for name in Usage.model_fields})


def total_usage(run: RunFolder) -> Usage:
    """All that was spent, by attempts that failed too."""
    return usage_of(read_trace(run))
