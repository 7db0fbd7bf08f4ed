"""GenEval (Ghosh, Hajishirzi and Schmidt, arXiv 2310.11513): prompts about objects, counts, colours and places."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from vacot_agent.benchmarks.geneval.rules import TASKS, Prompt
from vacot_agent.benchmarks.protocols import Benchmark, Case, Judge, Judged, Table, choose_tasks, first_of_each
from vacot_agent.benchmarks.tables import beside_published
from vacot_agent.errors import RequestError
from vacot_agent.jobs.rows import read_rows
from vacot_agent.settings import parse

# Table 1 of the VACoT paper (arXiv 2512.19686), in the order of TASKS.
TABLE_1 = {
    "BAGEL": (0.99, 0.92, 0.78, 0.87, 0.53, 0.64),
    "UiG": (0.99, 0.92, 0.81, 0.89, 0.61, 0.69),
    "Uni-CoT": (0.99, 0.95, 0.82, 0.89, 0.60, 0.72),
    "VACoT": (0.99, 0.95, 0.80, 0.90, 0.66, 0.71),
}


def read_cases(path: Path, samples: int) -> Iterator[Case[Prompt]]:
    """A prompt's folder is its place in the file, whichever prompts are chosen."""
    for number, row in enumerate(read_rows(path)):
        if row.error:
            raise RequestError(f"{row.where}: {row.error}")
        spec = parse(Prompt, row.data, row.where, error=RequestError)
        for sample in range(samples):
            file = f"{number:05}/samples/{sample:04}.png"
            yield Case(f"{spec.tag}-{number:05}-{sample:04}", row.where, spec.tag, spec.prompt, file, spec)


def _result_line(result: Judged[Prompt]) -> dict[str, Any]:
    case, judgement = result.case, result.judgement
    return {
        "filename": case.file,
        "tag": case.task,
        "prompt": case.prompt,
        "correct": bool(judgement.values["correct"]),
        "reason": "\n".join(judgement.notes),
        "metadata": json.dumps(case.spec.as_given()),
        "details": json.dumps(judgement.details),
    }


class GenEval(Benchmark[Prompt]):
    name = "GenEval"
    caveat = "APPROXIMATE: the rules are the official ones and the detector is not, and the two were never compared."

    def __init__(self, path: Path, tasks: Iterable[str] = (), limit: int | None = None, samples: int = 4) -> None:
        """`path` is the official `evaluation_metadata.jsonl`. `limit` is the number of prompts for each task."""
        self.tasks = choose_tasks(tasks or TASKS, TASKS, {})
        self.cases = first_of_each(read_cases(path, samples), self.tasks, limit and limit * samples)
        if not self.cases:
            raise RequestError(f"{path} has no prompt of {', '.join(self.tasks)}")

    def tables(self, results: Sequence[Judged[Prompt]]) -> dict[str, Table]:
        columns = {task.replace("_", " "): [task] for task in self.tasks} | {"overall": self.tasks}
        published = {name: dict(zip(TASKS, scores, strict=True)) for name, scores in TABLE_1.items()}
        table = beside_published(results, "correct", columns, published)
        return {"Share of correct images (approximate), beside the paper's Table 1": table}

    def files(self, results: Sequence[Judged[Prompt]], judge: Judge[Prompt] | None) -> Iterator[tuple[str, list[Any]]]:
        for folder, spec in {case.file.partition("/")[0]: case.spec for case in self.cases}.items():
            yield f"{folder}/metadata.jsonl", [spec.as_given()]
        if judge:
            lines = [_result_line(result) for result in results if result.judgement.values]
            yield f"approximate-{judge.fingerprint}.jsonl", lines
