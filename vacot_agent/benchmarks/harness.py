"""Running a published benchmark: draw through a batch, judge on the same runner, and report. A rerun goes on."""

import filecmp
import gc
import json
import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from vacot_agent.backends.protocols import Generator, Reasoner
from vacot_agent.batch import Batch, RowResult
from vacot_agent.benchmarks.protocols import MISSING, UNJUDGED, UNREADABLE, Benchmark, Case, Judge, Judged, Judgement
from vacot_agent.benchmarks.tables import coverage, tally
from vacot_agent.config import ConfigSource
from vacot_agent.errors import RequestError
from vacot_agent.files import atomic, content_hash, write_atomic
from vacot_agent.images import load_image
from vacot_agent.jobs.folder import JobFolder, Jobs, telling
from vacot_agent.jobs.rows import Row
from vacot_agent.jobs.runner import Job, Outcome, fingerprint
from vacot_agent.runs.index import INDEX, IndexEntry, write_index
from vacot_agent.runs.request import read_request

MANIFEST, SUMMARY, BATCH, SCORES, OFFICIAL = "benchmark.json", "summary.json", "batch", "scores", "official"

Progress = Callable[[str], None]


@dataclass(frozen=True)
class Drawing:
    """How the images are made. A backend object takes the place of the config's block."""

    config: ConfigSource = None
    size: str | None = None
    seed: int = 0
    workers: int | None = None
    generator: Generator | None = None
    reasoner: Reasoner | None = None


def run_benchmark(
    benchmark: Benchmark, drawing: Drawing, judge: Judge | None, out: Path, progress: Progress = lambda _: None
) -> dict[str, Any]:
    """What `summary.json` holds. With no judge, the images are only drawn and laid out for the official scorer."""
    folder = JobFolder(out, MANIFEST, "a benchmark")
    if judge:
        judge.check(benchmark.cases)
    rows = _draw(benchmark, drawing, folder, progress)
    if judge:
        judge.recall(folder.path / SCORES)
    gc.collect()  # a local judge needs the memory that the generator held
    jobs = list(map(_job, benchmark.cases, rows))
    tell = telling(lambda outcome: progress(f"{outcome.id}: {outcome.error or outcome.data['status']}"))

    def report(outcomes: dict[str, Outcome]) -> dict[str, Any]:
        return _report(benchmark, judge, [_judged(job, outcomes.get(job.id)) for job in jobs], folder.path)

    judging = judge and Jobs(jobs, partial(_judge, judge), judge.workers, ledger=f"{SCORES}/{judge.fingerprint}")
    # The images are reported even if the judge's quota is spent.
    return folder.complete(judging or Jobs([], lambda _: {}), report, tell, even_if_stopped=True)


def _claim(folder: JobFolder, benchmark: str, setups: list[str]) -> None:
    """A folder holds one experiment, or its official layout would mix the images of two."""
    stored = folder.check()
    same = stored.get("benchmark") == benchmark and stored.get("setup") in setups
    if (folder.path / BATCH / "images").is_dir() and not same:
        raise RequestError(
            f"{folder.path} holds the images of another benchmark, config, size or seed: give --out a new folder"
        )
    folder.claim(benchmark=benchmark, setup=stored["setup"] if same else setups[0])


def _draw(benchmark: Benchmark, drawing: Drawing, folder: JobFolder, progress: Progress) -> list[RowResult]:
    size = read_request({"prompt": benchmark.name, "size": drawing.size}).size

    def row(case: Case) -> Row:
        try:
            return Row(case.where, {"id": case.id, "prompt": case.prompt, "images": case.references(), "size": size})
        except RequestError as error:
            return Row(case.where, {"id": case.id, "prompt": case.prompt}, str(error))

    backends: dict[str, Any] = {"generator": drawing.generator, "reasoner": drawing.reasoner}
    batch = Batch(map(row, benchmark.cases), folder.path / BATCH, drawing.config, seed=drawing.seed, **backends)
    batch.generator.choose_size(size, None, 0)
    _claim(folder, benchmark.name, [fingerprint(setup, size, drawing.seed) for setup in batch.setups])

    def drawn(row: RowResult) -> None:
        for summary in (SUMMARY, INDEX):  # they are of the images before this one, and a stop would leave them so
            (folder.path / summary).unlink(missing_ok=True)
        progress(f"{row.id}: {row.error or 'drawn'}")

    return batch.run(drawing.workers, on_row=drawn).rows


def _job(case: Case, row: RowResult) -> Job:
    """One even for a missing image, so that all ranks split the same list. A run is named after its request."""
    seen = fingerprint(content_hash(row.image), row.run_dir.name, case.spec) if row.image and row.run_dir else MISSING
    return Job(case.id, seen, (case, row), case.where)


def _judge(judge: Judge, job: Job) -> dict[str, Any]:
    case, row = job.payload
    return asdict(judge.judge(case, load_image(row.image, None)) if row.image else Judgement(MISSING))


def _judged(job: Job, outcome: Outcome | None) -> Judged:
    case, row = job.payload
    if not row.image:
        judgement = Judgement(MISSING, notes=[row.error or "it has not been drawn yet"])
    elif outcome is None or outcome.fingerprint != job.fingerprint:
        judgement = Judgement(UNJUDGED)
    else:
        judgement = Judgement(**outcome.data) if outcome.error is None else Judgement(UNREADABLE, notes=[outcome.error])
    return Judged(case, judgement, row.image, row.run_dir)


def _lay_out(results: Sequence[Judged], files: Iterable[tuple[str, list[Any]]], folder: Path) -> None:
    """Copies only: the batch keeps every image that was ever drawn."""
    for result in results:
        target = folder / result.case.file
        target.parent.mkdir(parents=True, exist_ok=True)
        if not result.image:
            target.unlink(missing_ok=True)  # it was drawn for what the row used to say
        elif not (target.is_file() and filecmp.cmp(result.image, target)):
            with atomic(target) as draft:
                shutil.copy2(result.image, draft)
    for name, lines in files:
        write_atomic(folder / name, "".join(json.dumps(line) + "\n" for line in lines))


def _entry(result: Judged) -> IndexEntry:
    case, said = result.case, result.judgement
    return IndexEntry(case.id, said.status, case.prompt, result.image, result.run_dir, said.notes, said.values)


def _headline(benchmark: Benchmark, judge: Judge | None, counts: dict[str, int]) -> str:
    if judge is None:
        return "{unjudged:,} of {images:,} images are drawn, and no judge was named.".format(**counts)
    headline = "{scored:,} of {images:,} images are scored".format(**counts) + f", by {judge.name}."
    if counts["scored"] < counts["images"]:
        gaps = " INCOMPLETE: the means leave out {missing:,} missing, {unreadable:,} unreadable, {unjudged:,} unjudged."
        headline += gaps.format(**counts)
    return f"{headline} {benchmark.caveat}"


def _report(benchmark: Benchmark, judge: Judge | None, results: list[Judged], out: Path) -> dict[str, Any]:
    _lay_out(results, benchmark.files(results, judge), out / OFFICIAL)
    counts = tally(results)
    tables = (benchmark.tables(results) if judge else {}) | {"Coverage": coverage(results)}
    headline = _headline(benchmark, judge, counts)
    write_index(out, f"{benchmark.name}: {out.name}", map(_entry, results), headline, tables)
    gaps = [
        {"id": result.case.id, "where": result.case.where, "status": status, "reason": result.judgement.notes[0]}
        for result in results
        if (status := result.judgement.status) in (MISSING, UNREADABLE)
    ]
    summary = {"benchmark": benchmark.name, "headline": headline, "counts": counts, "tables": tables, "gaps": gaps}
    write_atomic(out / SUMMARY, json.dumps(summary, indent=1))
    return summary
