"""The app's templates and files. They build on the report's, so the two look alike."""

import time
from pathlib import Path
from typing import Any

from fastapi.responses import HTMLResponse
from jinja2 import ChoiceLoader, PackageLoader

from vacot_agent import runs
from vacot_agent.runs.pages import templates
from vacot_agent.serve.errors import safe_line

# No inline script or style, and nothing from another address.
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob: data:; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'self'"
)
_SHARED = [Path(runs.__file__).parent / "templates" / name for name in ("base.css", "compare.js")]
STATIC = {path.name: path for path in (*_SHARED, *(Path(__file__).parent / "static").iterdir())}
MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def ago(then: float) -> str:
    """The same in every time zone."""
    seconds = time.time() - then
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if (count := int(seconds // length)) > 0:
            return f"{counted(count, unit)} ago"
    return "just now"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


_templates = templates.overlay(loader=ChoiceLoader([PackageLoader(__package__), PackageLoader(runs.__name__)]))
_templates.filters = templates.filters | {"ago": ago, "counted": counted, "safe_line": safe_line}


def page(template: str, status: int = 200, **values: Any) -> HTMLResponse:
    text = _templates.get_template(template).render(values).encode(errors="replace")
    return HTMLResponse(text, status, {"content-security-policy": POLICY, "cache-control": "no-store"})
