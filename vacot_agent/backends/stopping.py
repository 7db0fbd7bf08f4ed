"""Stopping work that runs in other threads. Python tells only the main thread of Ctrl-C, so the others ask here."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from typing import Any

from vacot_agent.errors import Halted, Terminated

POLL = 0.05  # seconds


@dataclass
class Stop:
    requested: bool = False  # not an Event: a signal handler must take no lock


_stops: ContextVar[tuple[Stop, ...]] = ContextVar("stops", default=())


def check_stopped() -> None:
    """Call it before anything slow or paid for. It raises Halted if the work of this thread has been stopped."""
    if any(stop.requested for stop in _stops.get()):
        raise Halted("the work was stopped")


def pause(seconds: float) -> None:
    """`time.sleep`, which a stop cuts short."""
    for _ in range(int(seconds / POLL)):
        check_stopped()
        time.sleep(POLL)
    time.sleep(seconds % POLL)


@contextmanager
def terminating() -> Iterator[None]:
    """SIGTERM raises Terminated, so that cleaning up can happen. A program's own handler is left in place."""

    def terminate(*_: Any) -> None:
        raise Terminated

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, terminate))
        yield


class StoppingPool(ThreadPoolExecutor):
    """Its threads stop when its block is left, for whatever reason, and when the work that made it is stopped.

    Leaving waits for requests that a server already has, since they are paid for.
    """

    def __init__(self, workers: int) -> None:
        super().__init__(workers)
        self.stop = Stop()

    def submit(self, function: Callable[..., Any], /, *args: Any, **options: Any) -> Future[Any]:
        context = copy_context()
        context.run(_stops.set, (*_stops.get(), self.stop))
        return super().submit(context.run, function, *args, **options)

    def __exit__(self, *_: Any) -> None:
        self.stop.requested = True
        self.shutdown(cancel_futures=True)
