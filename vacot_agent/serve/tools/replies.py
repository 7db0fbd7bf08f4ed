"""What a model is told of a job: the verdicts in plain words, and the image at a size that it can read."""

import base64
import io
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vacot_agent.images import load_image, png_bytes, to_srgb
from vacot_agent.serve.errors import safe_line
from vacot_agent.serve.views import ENDED, CheckView, Job

LONGEST_SIDE = 1024  # chat models shrink a larger picture, or charge more for it
MOST_BYTES = 700_000  # under a megabyte in base64, which some clients take as the limit of a tool's result
MARKS = {True: "passed", False: "FAILED", None: "NOT CHECKED"}


@dataclass(frozen=True)
class Preview:
    base64: str
    mime_type: str


@dataclass(frozen=True)
class Reply:
    text: str
    data: dict[str, Any] = field(default_factory=dict)  # the same facts, for a program
    image: Preview | None = None
    error: bool = False


def preview(path: Path) -> Preview:
    image = load_image(path, LONGEST_SIDE, keep_alpha=True)
    file, format = png_bytes(image), "png"
    for quality in (90, 75, 50):
        if len(file) > MOST_BYTES:
            to_srgb(image).save(buffer := io.BytesIO(), "JPEG", quality=quality)
            file, format = buffer.getvalue(), "jpeg"
    return Preview(base64.b64encode(file).decode(), f"image/{format}")


def _passed(check: CheckView) -> bool | None:
    return check.verdict.passed if check.verdict else None


def verdict_of(checks: list[CheckView]) -> tuple[str, str]:
    """A word and a sentence. They come from the verdicts alone, since an edit stops whether or not it worked."""
    marks = [_passed(check) for check in checks]
    if False in marks:
        return "failed", f"NOT RIGHT: the image fails {marks.count(False)} of {len(marks)} checks."
    if None in marks or not marks:
        return "unverified", f"NOT VERIFIED: {marks.count(None)} of {len(marks)} checks could not be made."
    return "passed", f"The image passes every check ({len(marks)} of {len(marks)})."


def _line(check: CheckView) -> str:
    """One line whatever the judge wrote, so that its words cannot pose as another verdict."""
    reason = check.verdict.reason if check.verdict and not check.verdict.passed else ""
    return f"- {MARKS[_passed(check)]}: " + safe_line(f"{check.text} ({reason})" if reason else check.text)


def reply_about(job: Job, file: Path | None, location: str | None, show: bool) -> Reply:
    """`file` is the job's image, and `location` is where the caller can get it whole."""
    data: dict[str, Any] = {"id": job.id, "status": job.status}
    if job.status not in ENDED:
        return Reply(f"Not ready: the job is {job.status}. Call get_image with the id {job.id} to wait for it.", data)
    lines = []
    if broke_off := job.status != "done":
        lines.append(f"The job failed: {job.error.message}" if job.error else "The job was cancelled.")
    if file is None:
        return Reply("\n".join([*lines, "There is no image."]), data, error=True)
    verdict, headline = verdict_of(job.checks)
    lines += [f"This is its best image so far. {headline}" if broke_off else headline, *map(_line, job.checks)]
    if job.stop_reason in ("budget", "refused"):
        lines.append(f"{job.ending}.")
    lines += [*(f"Note: {note}" for note in job.notes), f"id: {job.id}", f"The full image: {location}"]
    data |= {"verdict": verdict, "failing": job.failing, "unchecked": job.unchecked, "image": location}
    data |= {"seed": job.seed, "usage": job.usage.model_dump()}
    return Reply("\n".join(lines), data, preview(file) if show else None, error=broke_off)
