"""The server's budget. It is kept beside the queue, so it holds across restarts and across processes."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from vacot_agent.backends.events import Usage
from vacot_agent.backends.stopping import POLL, pause
from vacot_agent.budget import Budget, BudgetSpent, Purse
from vacot_agent.serve.queue import Queue


class Ledger(Purse):
    """A call that was under way when its process died may have been billed, so all that it set aside is spent."""

    def __init__(self, budget: Budget, queue: Queue) -> None:
        self.budget, self.queue, self.dearest_call = budget, queue, Usage()

    @property
    def spent(self) -> Usage:  # type: ignore[override]
        totals = self.queue.totals()
        return Usage(**{name: int(totals.get(name, 0)) for name in Usage.model_fields})

    def charge(self, usage: Usage) -> None:
        self.queue.count(**dict(usage))
        self.dearest_call = max(self.dearest_call, usage.model_copy(update={"images": 0}), key=lambda u: u.tokens)

    def check(self, most: Usage) -> None:
        if limit := self.budget.exceeded_by(self.spent + most):
            raise BudgetSpent(f"the server's budget of {limit} might not cover this, so it was not done", self)

    @contextmanager
    def holding(self, most: Usage, wait: bool = True) -> Iterator[None]:
        if not self.budget.limited or most == Usage():
            yield
            return
        name = secrets.token_hex(8)
        with self._lock(name):
            try:
                while not self._hold(name, most):
                    self.check(most)
                    if not wait:
                        raise BudgetSpent("the rest of the server's budget is set aside for other calls", self)
                    pause(POLL)
                yield
            finally:
                self._release(name)

    def _hold(self, name: str, most: Usage) -> bool:
        with self.queue.transaction() as db:
            held = Usage()
            for other, text in db.execute("SELECT name, usage FROM holds").fetchall():
                usage = Usage.model_validate_json(text)
                try:
                    with self._lock(other):  # so its process has died
                        self.queue.count(**dict(usage))
                        self._release(other)
                except Timeout:
                    held += usage
            if fits := not self.budget.exceeded_by(self.spent + held + most):
                db.execute("INSERT INTO holds VALUES (?, ?)", [name, most.model_dump_json()])
            return fits

    def _lock(self, name: str) -> FileLock:
        return FileLock(self.queue.folder / "holds" / name, timeout=0)

    def _release(self, name: str) -> None:
        self.queue.db.execute("DELETE FROM holds WHERE name = ?", [name])
        with suppress(OSError):
            (self.queue.folder / "holds" / name).unlink()
