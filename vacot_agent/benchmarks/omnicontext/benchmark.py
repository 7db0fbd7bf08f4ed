"""OmniContext (Wu et al., arXiv 2506.18871): references and an instruction, in eight tasks. The paper uses six."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, StringConstraints, field_validator

from vacot_agent.batch.shots import file_name
from vacot_agent.benchmarks.protocols import Benchmark, Case, Judge, Judged, Table, choose_tasks, first_of_each
from vacot_agent.benchmarks.tables import averaged, beside_published, means
from vacot_agent.errors import RequestError
from vacot_agent.jobs.rows import Row, read_rows
from vacot_agent.settings import parse, unknown
from vacot_agent.training.data.sources import image_source, is_table, load_table

MODEL = "vacot"  # the official scorer's --model_name
GROUPS = {
    "multi": ["multi_character", "multi_object", "multi_character_object"],
    "scene": ["scene_character", "scene_object", "scene_character_object"],
    "single": ["single_character", "single_object"],
}
TASKS = [task for tasks in GROUPS.values() for task in tasks]

# Tables 2 and 6 of the VACoT paper (arXiv 2512.19686), for the first six of TASKS.
TABLE_2 = {
    "BAGEL": (5.17, 6.64, 6.24, 4.07, 5.71, 5.47),
    "UiG": (5.47, 8.26, 8.22, 5.05, 7.06, 7.08),
    "OmniGen2": (7.11, 7.13, 7.45, 6.38, 6.71, 7.04),
    "Uni-CoT": (7.12, 8.84, 7.97, 7.07, 8.16, 8.20),
    "Echo-4o": (8.07, 7.50, 8.29, 8.62, 8.00, 8.08),
    "VACoT": (7.82, 9.21, 8.30, 7.55, 8.67, 7.99),
    "GPT-4o": (9.07, 8.95, 8.54, 8.90, 8.44, 8.60),
}
TABLE_6 = {"PF": (8.98, 9.26, 8.60, 8.27, 8.80, 8.10), "SC": (7.10, 9.26, 8.18, 7.24, 8.60, 8.16)}


class Request(BaseModel):
    """A row of the dataset, without its images."""

    model_config = ConfigDict(coerce_numbers_to_str=True, hide_input_in_errors=True)

    key: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=64)]
    task_type: str
    instruction: str
    instruction_language: str = "en"

    @field_validator("task_type")
    @classmethod
    def _known(cls, task: str) -> str:
        if task not in TASKS:
            raise ValueError(unknown("task", task, TASKS))
        return task


def _rows(source: str) -> tuple[list[Callable[[], Row]], Path]:
    """A way to read each row, so that no image is kept in memory, and the folder that paths start from."""
    if not is_table(source):
        path = Path(source).expanduser()
        return [partial(Row, row.where, row.data, row.error) for row in read_rows(path, "key")], path.parent
    table, folder = load_table(source, "train")
    undecoded = table.with_format("arrow")

    def read(number: int) -> Row:
        return Row(f"{source}, row {number + 1}", undecoded[number].to_pylist()[0])

    return [partial(read, number) for number in range(len(table))], folder


def _case(read: Callable[[], Row], folder: Path) -> Case[Request]:
    def references() -> list[Any]:
        return [image_source(value, folder.absolute().joinpath) for value in read().data["input_images"]]

    if (row := read()).error:
        raise RequestError(f"{row.where}: {row.error}")
    spec = parse(Request, row.data, row.where, error=RequestError)
    if not isinstance(images := row.data.get("input_images"), list) or not images:
        raise RequestError(f"{row.where}: it needs a list of `input_images`")
    task, file = spec.task_type, f"{MODEL}/fullset/{spec.task_type}/{file_name(spec.key)}.png"
    return Case(f"{task}-{spec.key}", row.where, task, spec.instruction, file, spec, references)


def read_cases(source: str) -> Iterator[Case[Request]]:
    """The English rows, which are all that the official statistics count."""
    (rows, folder), seen = _rows(source), dict[str, Case]()
    for case in (_case(read, folder) for read in rows):
        if case.spec.instruction_language == "en":
            if (first := seen.setdefault(case.id.casefold(), case)) is not case:
                raise RequestError(f"{case.where}: its key is taken by {first.where}")
            yield case


def _heading(task: str) -> str:
    return task.replace("character_object", "both").replace("character", "char.").replace("_", " ")


def _published(scores: Sequence[float]) -> dict[str, float]:
    return dict(zip(TASKS, scores, strict=False))


class OmniContext(Benchmark[Request]):
    name = "OmniContext"
    caveat = (
        "The rubrics are not the official ones, so only the official scorer's numbers compare with the published rows."
    )

    def __init__(self, source: str, tasks: Iterable[str] = (), limit: int | None = None) -> None:
        """`source` is a hub id, a dataset's folder, or a Parquet or JSONL file. `limit` is for each task."""
        self.tasks = choose_tasks(tasks or ("multi", "scene"), TASKS, GROUPS)
        self.cases = first_of_each(read_cases(source), self.tasks, limit)
        if not self.cases:
            raise RequestError(f"{source} has no English row of {', '.join(self.tasks)}")

    def tables(self, results: Sequence[Judged[Request]]) -> dict[str, Table]:
        columns = {_heading(task): [task] for task in self.tasks}
        if set(self.tasks) > set(GROUPS["multi"]):  # the average of Tables 3, 4 and 7
            columns["multi mean"] = GROUPS["multi"]
        columns["mean"] = self.tasks
        parts: Table = [["", *columns]]
        for name, scores in TABLE_6.items():
            parts.append([f"{name}, this run", *averaged(means(results, name), columns)])
            parts.append([f"{name}, VACoT (published)", *averaged(_published(scores), columns)])
        published = {name: _published(scores) for name, scores in TABLE_2.items()}
        return {
            "Overall, beside the paper's Table 2": beside_published(results, "overall", columns, published),
            "Prompt following and subject consistency, beside Table 6": parts,
        }

    def files(
        self, results: Sequence[Judged[Request]], judge: Judge[Request] | None
    ) -> Iterator[tuple[str, list[Any]]]:
        """Never under `gpt4dot1`, where the official scorer would take them for its own and judge nothing."""
        if judge is None:
            return
        scored = [result for result in results if result.judgement.values]
        for task in self.tasks:
            lines = [
                {**result.case.spec.model_dump(), "output_image_path": result.case.file, **result.judgement.details}
                for result in scored
                if result.case.task == task
            ]
            yield f"{MODEL}/judge-{judge.fingerprint}/{task}/score.jsonl", lines
