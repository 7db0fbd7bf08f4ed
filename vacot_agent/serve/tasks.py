"""Long work that runs beside the queue, such as a batch."""

import hashlib
import logging
import threading
from collections.abc import Callable
from concurrent.futures import wait
from pathlib import Path

from filelock import FileLock, Timeout

from vacot_agent.backends.stopping import StoppingPool
from vacot_agent.errors import Halted, VacotError
from vacot_agent.files import write_atomic
from vacot_agent.serve.errors import problem_of
from vacot_agent.serve.worker import POLL

log = logging.getLogger(__name__)


class Tasks:
    """A task has a name, and runs in one process at a time. Any process on the folder can see it and stop it."""

    def __init__(self, folder: Path, closing: threading.Event) -> None:
        self.folder, self.closing = folder, closing
        self._threads: list[threading.Thread] = []

    def start(self, name: str, work: Callable[[], object]) -> bool:
        """Run `work` in a thread, unless that task is running. Once it is stopped, `check_stopped` raises in it."""
        lock = FileLock(self._file(name, "lock"), thread_local=False)
        try:
            lock.acquire(timeout=POLL)  # `running` holds it for a moment
        except Timeout:
            return False
        for suffix in ("stop", "error"):
            self._file(name, suffix).unlink(missing_ok=True)
        thread = threading.Thread(target=self._supervise, args=(name, work, lock), name="vacot-task", daemon=True)
        thread.start()
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
        return True

    def running(self, name: str) -> bool:
        try:
            with FileLock(self._file(name, "lock"), timeout=0.01, poll_interval=0.005):
                return False
        except Timeout:
            return True

    def stop(self, name: str) -> None:
        write_atomic(self._file(name, "stop"), "")

    def error(self, name: str) -> str | None:
        """What the task's last run raised, in words that a client may see."""
        file = self._file(name, "error")
        return file.read_text("utf-8") if file.is_file() else None

    def join(self, timeout: float | None = None) -> None:
        for thread in self._threads:
            thread.join(timeout)

    def _file(self, name: str, suffix: str) -> Path:
        return self.folder / f"{hashlib.sha256(name.encode()).hexdigest()[:16]}.{suffix}"

    def _supervise(self, name: str, work: Callable[[], object], lock: FileLock) -> None:
        try:
            with StoppingPool(1) as pool:
                running = pool.submit(work)
                while not wait([running], POLL / 4).done:
                    pool.stop.requested = self.closing.is_set() or self._file(name, "stop").exists()
                stopped = pool.stop.requested
            if (error := running.exception()) and not (stopped and isinstance(error, Halted)):
                log.error("%s failed: %s", name, error, exc_info=None if isinstance(error, VacotError) else error)
                write_atomic(self._file(name, "error"), problem_of(error).message)
        finally:
            lock.release()
