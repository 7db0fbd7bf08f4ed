"""How a backend tells the run that it serves what it is doing. Outside a run, nobody listens."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol

from vacot_agent.backends.stopping import check_stopped
from vacot_agent.settings import Settings
from vacot_agent.transcript import Segment


class Usage(Settings):
    input_tokens: int = 0
    output_tokens: int = 0
    images: int = 0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(**{name: value + getattr(other, name) for name, value in self})


class Listener(Protocol):
    def on_call(self, sent: Sequence[Segment], reply: str, usage: Usage) -> None: ...

    def on_progress(self, step: int, steps: int) -> None: ...


_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def report_call(sent: Sequence[Segment], reply: str = "", input_tokens: int = 0, output_tokens: int = 0) -> None:
    """Put one model call in the trace. The run counts images itself."""
    if listener := _listener.get():
        listener.on_call(sent, reply, Usage(input_tokens=input_tokens, output_tokens=output_tokens))


def report_progress(step: int, steps: int) -> None:
    """`step` of an image's `steps` denoising steps are done. It raises if the work has been stopped."""
    if step < steps:
        check_stopped()
    if listener := _listener.get():
        listener.on_progress(step, steps)
