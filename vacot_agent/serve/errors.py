"""What a client is told when something goes wrong: one short line, with no image and no path of the server's."""

import re

from pydantic import BaseModel

from vacot_agent.budget import BudgetSpent
from vacot_agent.errors import BackendError, ConfigError, Refusal, RequestError, VacotError

LONGEST = 400  # characters


class NotFound(RequestError):
    """No job, file or subject has that name."""


class Conflict(RequestError):
    """The request is well formed, but not in the present state of things."""


class QueueFull(RequestError):
    """The same request will be taken later."""


class Problem(BaseModel):
    """OpenAI's error object, which every route uses."""

    message: str
    type: str = "invalid_request_error"
    param: str | None = None
    code: str = "invalid_request"


class ErrorReply(BaseModel):
    error: Problem


STATUSES = {
    "invalid_request": 400,
    "moderation_blocked": 400,
    "invalid_api_key": 401,
    "forbidden": 403,
    "not_found": 404,
    "method_not_allowed": 405,
    "conflict": 409,
    "too_large": 413,
    "queue_full": 429,
    "insufficient_quota": 429,
    "server_error": 500,
    "backend_error": 502,
    "unavailable": 503,
}
_CODES: dict[type[Exception], str] = {  # the first that fits
    NotFound: "not_found",
    Conflict: "conflict",
    QueueFull: "queue_full",
    ConfigError: "unavailable",
    RequestError: "invalid_request",
    BudgetSpent: "insufficient_quota",
    Refusal: "moderation_blocked",
    BackendError: "backend_error",
}


def safe_line(text: object) -> str:
    """An absolute path is cut to its last part, and a word as long as encoded data is left out."""
    line = re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]+", " ", str(text)[: 20 * LONGEST]).strip()
    line = re.sub(r"data:[\w/+.-]+;base64,\S+|[A-Za-z0-9+/=_-]{120,}|(?:\\x[0-9a-f]{2}\S*){2,}", "…", line)
    line = re.sub(r"(?<![\w:/.~-])(?:/[^\s/'\"]+)+/(?=[^\s/])", "", line)
    return line if len(line) <= LONGEST else line[: LONGEST - 1] + "…"


def problem(code: str, message: object, param: str | None = None) -> Problem:
    kind = "server_error" if STATUSES[code] >= 500 else "invalid_request_error"
    return Problem(message=safe_line(message), type=kind, param=param and safe_line(param), code=code)


def problem_of(error: BaseException) -> Problem:
    """The words of a fault that we did not foresee may hold anything, so they go only to the server's log."""
    if not isinstance(error, VacotError):
        return problem("server_error", f"the server failed with {type(error).__name__}: its log has the details")
    return problem(next((code for kind, code in _CODES.items() if isinstance(error, kind)), "server_error"), error)
