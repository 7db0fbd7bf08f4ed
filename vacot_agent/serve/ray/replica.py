"""What runs on each GPU: the backends, taking one call at a time and streaming back what they report."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, Literal

from PIL.Image import Image

from vacot_agent.backends.events import Usage, listening
from vacot_agent.backends.registry import BackendRole
from vacot_agent.config import Config, make_backends
from vacot_agent.errors import BackendError, Halted, VacotError, first_line
from vacot_agent.serve.ray.cluster import confine_replica
from vacot_agent.transcript import Segment, Transcript

Message = tuple[Literal["progress", "call", "image", "result", "error"], Any]  # the last two end a call


def pictures_in(arguments: Sequence[Any]) -> list[Image | None]:
    """A run's trace knows its pictures as objects, so a report names one by its place here and sends no copy."""
    return [image for one in arguments if isinstance(one, Transcript) for image in (*one.references, one.current)]


class _Reporter:
    """Hears the backend, in the place of the run."""

    def __init__(self, send: Callable[[Message], Any], arguments: Sequence[Any]) -> None:
        self.send, self.abandoned = send, False
        self.places = {id(image): place for place, image in enumerate(pictures_in(arguments))}

    def on_call(self, sent: Sequence[Segment], reply: str, usage: Usage) -> None:
        places = [self.places.get(id(segment.content)) for segment in sent]
        light = [one if place is None else replace(one, content="") for one, place in zip(sent, places, strict=True)]
        self.send(("call", (light, places, reply, usage)))

    def on_progress(self, step: int, steps: int) -> None:
        self.check_wanted()
        self.send(("progress", (step, steps)))

    def check_wanted(self) -> None:
        if self.abandoned:
            raise Halted("the work was stopped")


class Replica:
    def __init__(self, config: Config) -> None:
        confine_replica()
        self.backends = dict(zip(("generator", "reasoner"), make_backends(config), strict=True))
        self.thread = ThreadPoolExecutor(1)  # the event loop stays free for Serve's health checks

    async def call(self, role: BackendRole, method: str, arguments: Sequence[Any]) -> AsyncIterator[Message]:
        loop, messages = asyncio.get_running_loop(), asyncio.Queue[Message]()
        reporter = _Reporter(lambda message: loop.call_soon_threadsafe(messages.put_nowait, message), arguments)
        self.thread.submit(self._work, role, method, arguments, reporter)
        try:
            while (message := await messages.get())[0] not in ("result", "error"):
                yield message
            yield message
        finally:
            reporter.abandoned = True

    def _work(self, role: BackendRole, method: str, arguments: Sequence[Any], reporter: _Reporter) -> None:
        try:
            with listening(reporter):
                result = getattr(self.backends[role], method)(*arguments)
                result = list(result) if method == "answer" else result
                for image in result if method == "generate" else ():
                    reporter.send(("image", image))
                    reporter.check_wanted()
            reporter.send(("result", None if method == "generate" else result))
        except VacotError as error:
            reporter.send(("error", error))
        except Exception as error:  # a library's own may not survive the journey
            reporter.send(("error", BackendError(f"{type(error).__name__}: {first_line(error)}")))
