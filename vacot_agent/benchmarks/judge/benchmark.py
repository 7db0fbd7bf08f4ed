"""Puts labelled cases to a judge, and sums up its mistakes."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from statistics import median
from typing import Any

from scipy.stats import binomtest, mannwhitneyu

from vacot_agent.backends.events import Usage, listening
from vacot_agent.benchmarks.judge.cases import Case
from vacot_agent.benchmarks.protocols import Table
from vacot_agent.checklist import Verdict, freeze_checklist
from vacot_agent.errors import AccessError, BackendError, Refusal
from vacot_agent.graphs.judge import Judge
from vacot_agent.images import load_image
from vacot_agent.transcript import Segment, Transcript

MOST_FAULTS = 3  # in a row; after that, the judge is taken to be down


@dataclass
class Trial:
    """What a judge said of one case, and what that cost. It listens to the judge's calls."""

    case: Case
    verdicts: Sequence[Verdict] = ()
    fault: str = ""
    seconds: float = 0
    usage: Usage = field(default_factory=Usage)

    def on_call(self, sent: Sequence[Segment], reply: str, usage: Usage) -> None:
        self.usage += usage

    def on_progress(self, step: int, steps: int) -> None:
        pass


def check_images(cases: Iterable[Case]) -> None:
    """A damaged file is refused before any call is paid for."""
    for path in dict.fromkeys(path for case in cases for path in (case.image, *case.references)):
        load_image(path)


def run_trials(judge: Judge, cases: Iterable[Case]) -> Iterator[Trial]:
    """A fault, such as a refusal, leaves one picture unchecked. The verdicts that were paid for are never lost."""
    load, faults, judged = lru_cache(32)(load_image), 0, 0
    for case in cases:
        checklist = freeze_checklist(case.items, len(case.references))
        transcript = Transcript(case.prompt, list(map(load, case.references)), checklist, load(case.image))
        trial, began = Trial(case), time.perf_counter()
        try:
            if faults == MOST_FAULTS:
                trial.fault = f"not tried, after {MOST_FAULTS} faults in a row"
            else:
                with listening(trial):
                    trial.verdicts = judge.evaluate(transcript).verdicts[:-1]
                faults, judged = 0, judged + 1
        except BackendError as error:
            faults = MOST_FAULTS if isinstance(error, AccessError) else 0 if isinstance(error, Refusal) else faults + 1
            if faults == MOST_FAULTS and not judged:
                raise
            trial.fault = str(error)
        trial.seconds = time.perf_counter() - began
        trial.verdicts = trial.verdicts or [Verdict(passed=None, reason=trial.fault)] * len(case.items)
        yield trial


def summarize(trials: Sequence[Trial]) -> dict[str, Any]:
    checks = [
        (trial.case, item, kept, verdict)
        for trial in trials
        for item, kept, verdict in zip(trial.case.items, trial.case.kept, trial.verdicts, strict=True)
        if kept is not None
    ]
    right, wrong = ([verdict for *_, kept, verdict in checks if kept is side] for side in (True, False))
    usage, seconds = sum((trial.usage for trial in trials), Usage()), [t.seconds for t in trials if not t.fault]
    return {
        "pictures": len(trials),
        "right": _tally(right, mistake=False),
        "wrong": _tally(wrong, mistake=True),
        "auc": auc(right, wrong),
        "seconds_per_picture": median(seconds) if seconds else None,  # the first also loads the models
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "why_not_checked": dict(Counter(v.reason for *_, v in checks if v.passed is None).most_common()),
        "failed": sum(bool(trial.fault) for trial in trials),
        "checks": [
            {"image": str(case.image), "reference": str(case.references[item.images[0] - 1]), "subject": item.subject}
            | {"kept": kept, **verdict.model_dump(exclude={"crops"})}
            for case, item, kept, verdict in checks
        ],
    }


def _tally(verdicts: Sequence[Verdict], mistake: bool) -> dict[str, Any]:
    """The error rate is among the checks that were made, with Wilson's 95% interval."""
    counts = Counter(verdict.passed for verdict in verdicts)
    made = counts[True] + counts[False]
    interval = binomtest(counts[mistake], made).proportion_ci(method="wilson") if made else None
    return {
        "subjects": len(verdicts),
        "passed": counts[True],
        "failed": counts[False],
        "not_checked": counts[None],
        "error_rate": counts[mistake] / made if made else None,
        "interval": interval and [float(interval.low), float(interval.high)],
    }


def auc(right: Sequence[Verdict], wrong: Sequence[Verdict]) -> float | None:
    """How often a right subject ranks above a wrong one: by its verdict, and then by its score or confidence."""

    def standing(verdict: Verdict) -> tuple[int, float]:
        finer = verdict.pass_probability if verdict.score is None else verdict.score
        return (False, None, True).index(verdict.passed), finer

    if not (right and wrong) or all(verdict.passed is None for verdict in (*right, *wrong)):
        return None
    rank = {value: at for at, value in enumerate(sorted(map(standing, (*right, *wrong))))}
    ranks = ([rank[standing(verdict)] for verdict in side] for side in (right, wrong))
    return float(mannwhitneyu(*ranks, method="asymptotic").statistic) / (len(right) * len(wrong))


def table(summary: dict[str, Any]) -> Table:
    def row(name: str, tally: dict[str, Any]) -> list[Any]:
        rate, interval = tally["error_rate"], tally["interval"]
        errors = [f"{rate:.1%}", "{:.1%} to {:.1%}".format(*interval)] if interval else [None, None]
        return [name, tally["passed"], tally["failed"], tally["not_checked"], *errors]

    heading: list[Any] = ["", "passed", "failed", "not checked", "error rate", "95% interval"]
    return [heading, row("right subjects", summary["right"]), row("wrong subjects", summary["wrong"])]


def totals(summary: dict[str, Any]) -> Iterator[str]:
    if summary["auc"] is not None:
        yield f"AUC: {summary['auc']:.3f}"
    if summary["seconds_per_picture"] is not None:
        yield f"Time: {summary['seconds_per_picture']:.2f} s for the median picture"
    yield f"Tokens: {summary['input_tokens']:,} in and {summary['output_tokens']:,} out"
