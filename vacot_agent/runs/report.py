"""`report.html`: one self-contained page about a run."""

import json
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from vacot_agent.errors import RequestError
from vacot_agent.files import write_atomic
from vacot_agent.runs.folder import FINAL, RESULT, RunFolder, as_yaml
from vacot_agent.runs.pages import Thumbnail, render, thumbnail, write_page
from vacot_agent.runs.story import Story
from vacot_agent.runs.trace import Diverged

REPORT, BATCH = "report.html", "batch.json"
LARGE, SMALL = 768, 256  # pixels along a thumbnail's longer side


def _pictures(run: RunFolder, story: Story, longest: int) -> dict[str, Thumbnail]:
    """Each image once, by its name. One that is lost or damaged is left out, and the page says so."""
    sizes = {other.image: SMALL for round in story.rounds for other in round.others}
    sizes |= dict.fromkeys([*story.request.images, *(round.image for round in story.rounds), *story.unjudged], longest)
    pictures = {}
    for name, side in sizes.items():
        try:
            pictures[name] = thumbnail(run.image(name), side)
        except RequestError:
            continue
    return pictures


def batch_of(run_dir: Path) -> Path | None:
    """The folder of the batch that a run is a row of. Such a run is in runs/ID/ there."""
    runs = run_dir.parent.parent
    return runs.parent if runs.name == "runs" and (runs.parent / BATCH).is_file() else None


def write_report(run_dir: str | Path) -> Path:
    run = RunFolder.open(run_dir)
    story = Story.read(run)
    config = as_yaml(json.dumps(story.config, default=str))
    pictures = _pictures(run, story, LARGE)
    if story.best and (name := story.best.image) in pictures:  # the file itself, so that a copy of the page can save it
        pictures[name] = Thumbnail(run.file(name).read_bytes(), "png", *run.image(name).size)
    row = unquote(run.path.parent.name) if batch_of(run.path) else None
    home = "/".join(["", *run.path.parts[-3 if row else -1 :], REPORT])  # how its path ends, wherever the folder moves
    return write_page(
        run.file(REPORT), "report.html", story=story, pictures=pictures, config=config, row=row, home=home
    )


@contextmanager
def reporting(run: RunFolder, last: bool) -> Iterator[None]:
    """Write the report if the block fails, or is the run's last. A fault leaves the best image so far, too."""
    try:
        yield
    except Diverged:  # the work belongs to another folder
        raise
    except BaseException:
        _or_warn(run, FINAL, _save_best_so_far)
        _or_warn(run, REPORT, lambda run: write_report(run.path))
        raise
    if last:
        _or_warn(run, REPORT, lambda run: write_report(run.path))


def _save_best_so_far(run: RunFolder) -> None:
    with run.lock():
        if not run.has(RESULT) and (best := Story.read(run).best):
            write_atomic(run.file(FINAL), run.file(best.image).read_bytes())


def _or_warn(run: RunFolder, name: str, write: Callable[[RunFolder], object]) -> None:
    try:
        write(run)
    except Exception as error:
        logging.getLogger(__name__).warning("%s was not written: %r", run.path / name, error)


class Output(dict[str, Any]):
    """What `invoke` returns: a plain dict, which a notebook shows as pictures."""

    def _repr_html_(self) -> str | None:
        try:
            run = RunFolder.open(self["run_dir"])
            story = Story.read(run)
        except RequestError:  # the folder has gone, so the notebook shows the dict
            return None
        return render("notebook.html", story=story, pictures=_pictures(run, story, 384), folder=run.path)
