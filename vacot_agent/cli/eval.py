"""`vacot eval`: the benchmarks."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from vacot_agent.cli.batch import Workers
from vacot_agent.cli.common import (
    MOST_SHOWN,
    ConfigOption,
    JsonOption,
    OutOption,
    SeedOption,
    SetOption,
    command,
    first_few,
    plain,
    progress_bar,
    show_table,
)
from vacot_agent.errors import RequestError

if TYPE_CHECKING:
    from vacot_agent.benchmarks.harness import Drawing
    from vacot_agent.benchmarks.protocols import Benchmark, Judge

app = typer.Typer(help="Measure a config on a benchmark.", no_args_is_help=True, rich_markup_mode=None)

Tasks = Annotated[list[str] | None, typer.Option("--task", metavar="NAME", help="Only this task. It can be repeated.")]
Limit = Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the first N prompts of each task.")]
Size = Annotated[str | None, typer.Option(metavar="WxH", help="The images' size in pixels.")]


@app.command()
@command
def omnicontext(
    source: Annotated[
        str, typer.Argument(metavar="[DATASET]", help="A hub id, a dataset's folder, or a Parquet or JSONL file.")
    ] = "OmniGen2/OmniContext",
    config: ConfigOption = None,
    judge: Annotated[
        str | None, typer.Option(metavar="FILE", help="A config whose reasoner judges. Left out: only draw.")
    ] = None,
    overrides: SetOption = None,
    tasks: Tasks = None,
    limit: Limit = None,
    size: Size = "1024x1024",
    seed: SeedOption = None,
    workers: Workers = None,
    out: OutOption = None,
    as_json: JsonOption = False,
) -> dict[str, Any] | None:
    """Prompt following and subject consistency on the paper's six tasks. --set judge.KEY=VALUE changes the judge."""
    from vacot_agent.benchmarks.omnicontext.benchmark import OmniContext
    from vacot_agent.benchmarks.omnicontext.rubrics import load_judge

    drawing, judging = _setup(config, overrides, size, seed, workers)
    if judging and not judge:
        raise RequestError(f"--set {judging[0]}: name a judge too, with --judge")
    marker = load_judge(judge, judging) if judge else None
    return _run(OmniContext(source, tasks or (), limit), drawing, marker, out)


@app.command()
@command
def geneval(
    prompts: Annotated[Path, typer.Argument(metavar="FILE", help="GenEval's prompts/evaluation_metadata.jsonl.")],
    config: ConfigOption = None,
    draw_only: Annotated[bool, typer.Option("--draw-only", help="Leave the scoring to the official code.")] = False,
    overrides: SetOption = None,
    tasks: Tasks = None,
    limit: Limit = None,
    samples: Annotated[int, typer.Option(min=1, max=100, metavar="N", help="Images for each prompt.")] = 4,
    size: Size = None,
    seed: SeedOption = None,
    workers: Workers = None,
    out: OutOption = None,
    as_json: JsonOption = False,
) -> dict[str, Any] | None:
    """An approximate GenEval score. --set judge.detector=NAME and judge.clip=NAME choose its models."""
    from vacot_agent.benchmarks.geneval.benchmark import GenEval

    drawing, judging = _setup(config, overrides, size, seed, workers)
    benchmark = GenEval(prompts, tasks or (), limit, samples)
    if draw_only:
        return _run(benchmark, drawing, None, out)
    from vacot_agent.benchmarks.geneval.models import load_judge

    return _run(benchmark, drawing, load_judge(judging), out)


@app.command("judge")
@command
def rate_judge(
    folder: Annotated[
        Path, typer.Argument(metavar="FOLDER", help="It has a labels.jsonl, or a folder of photos for each subject.")
    ],
    config: ConfigOption = None,
    overrides: SetOption = None,
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Only a sample of N subjects, half right and half wrong.")
    ] = None,
    seed: SeedOption = None,
    as_json: JsonOption = False,
) -> dict[str, Any]:
    """How often a config's judge is wrong, on pictures whose answer is known. With no --config, the measurement."""
    from vacot_agent.benchmarks.judge import benchmark
    from vacot_agent.benchmarks.judge.cases import read_cases, sample
    from vacot_agent.graphs.judge import Judge

    cases = sample(read_cases(folder), limit, seed or 0) if limit else read_cases(folder)
    judge = Judge.from_config(config, overrides or [])
    benchmark.check_images(cases)
    judge.check()
    summary = benchmark.summarize(list(progress_bar("judging")(benchmark.run_trials(judge, cases), total=len(cases))))
    show_table(f"{summary['pictures']:,} pictures judged", benchmark.table(summary))
    for line in benchmark.totals(summary):
        typer.echo(line)
    reasons = [f"{count} not checked: {why}" for why, count in summary["why_not_checked"].items()]
    for line in first_few(reasons, "--json"):
        typer.echo(line)
    return summary


def _setup(
    config: str | None, overrides: list[str] | None, size: str | None, seed: int | None, workers: int | None
) -> tuple["Drawing", list[str]]:
    """How to draw, and those of the overrides that are the judge's."""
    from vacot_agent.benchmarks.harness import Drawing
    from vacot_agent.config import load_config
    from vacot_agent.jobs.ranks import claim_gpus

    claim_gpus()
    judging = [each for each in overrides or [] if each.strip().startswith("judge.")]
    settings = load_config(config, [each for each in overrides or [] if each not in judging])
    return Drawing(settings, size, seed or 0, workers), judging


def _run(benchmark: "Benchmark", drawing: "Drawing", judge: "Judge | None", out: Path | None) -> dict[str, Any] | None:
    from vacot_agent.benchmarks.harness import run_benchmark
    from vacot_agent.jobs.ranks import rank_and_world

    folder = out or Path("work", benchmark.name.lower())
    summary = run_benchmark(benchmark, drawing, judge, folder, lambda line: typer.echo(plain(line), err=True))
    if rank_and_world()[0]:
        return None
    for gap in summary["gaps"][:MOST_SHOWN]:
        typer.echo(plain("{where}: {status}: {reason}".format(**gap)), err=True)
    for title, table in summary["tables"].items():
        show_table(title, table)
    typer.echo(plain(summary["headline"]))
    if summary["gaps"]:
        typer.echo("The same command tries the missing and unreadable ones again.")
    typer.echo(plain(f"See index.html in {folder}. The official scorer's layout is in {folder / 'official'}"))
    return summary | {"folder": folder.expanduser().resolve(), "failed": len(summary["gaps"])}
