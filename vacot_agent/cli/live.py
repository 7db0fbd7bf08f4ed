"""A run in a terminal: a bar while it denoises, and the checklist filling in round by round."""

import shlex
from typing import Any

import typer
from langgraph.types import Command
from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from vacot_agent.budget import BudgetSpent
from vacot_agent.cli.common import plain
from vacot_agent.cli.review import ask_person
from vacot_agent.config import Config
from vacot_agent.graphs import build_graph, make_checkpointer
from vacot_agent.runs.advice import advice, describe, resumable
from vacot_agent.runs.folder import RunFolder
from vacot_agent.runs.pages import named
from vacot_agent.runs.records import Result

MARKS = {True: ("pass", "green"), False: ("FAIL", "bold red"), None: ("not checked", "yellow")}
MOVES = {"edit": "edit", "edit_locally": "local edit"}


def checklist_table(state: dict[str, Any]) -> Group:
    shown = state.get("rounds", [])[-8:]
    table = Table("check", *(f"round {round.index}" for round in shown), box=None, header_style="dim", pad_edge=False)
    for item in state.get("checklist", []):
        verdicts = (round.verdict_on(item) for round in shown)
        table.add_row(
            Text(plain(named(item, state["request"].cast))),
            *(Text(*MARKS[verdict.passed]) if verdict else "" for verdict in verdicts),
        )
    moves = [
        f"{MOVES[round.move]} {round.index}: {plain(round.instruction)}"
        if round.edited_from
        else f"round {round.index}: drawn afresh"
        for round in shown
        if round.index and round.move != "judge"
    ]
    return Group(table, *(Text(move, "cyan") for move in moves)) if table.rows else Group()


def explain(result: Result, fails: str) -> None:
    """Each check that did not pass, with its reason, and whatever else the user should know."""
    cast = RunFolder(result.run_dir).request.cast
    for item, verdict in zip(result.checklist, result.best.evaluation.verdicts, strict=True):
        if not verdict.passed:
            heading = "Not checked" if verdict.passed is None else fails
            typer.echo(plain(named(f"{heading}: {item}" + (f" ({verdict.reason})" if verdict.reason else ""), cast)))
    for note in filter(None, [result.refusal, *result.notes]):
        typer.echo(plain(note))


def _activity(state: dict[str, Any], progress: dict[str, Any] | None) -> Any:
    if progress:
        row = Table.grid(padding=(0, 1))
        bar = ProgressBar(progress["steps"], progress["step"], width=30)
        row.add_row(f"round {progress['round']}: denoising", bar, f"{progress['step']}/{progress['steps']}")
        return row
    return Spinner("dots", "evaluating" if state.get("draft") else "drawing" if state.get("checklist") else "planning")


def _follow(graph: Any, request: Any, options: dict[str, Any], state: dict[str, Any]) -> None:
    """Stream the graph into `state`, until it ends or is interrupted."""
    with Live(console=Console(stderr=True), transient=True, redirect_stdout=False, redirect_stderr=False) as live:

        def show(progress: dict[str, Any] | None = None) -> None:
            live.update(Group(checklist_table(state), _activity(state, progress)))

        for updates in graph.stream(request, {"configurable": options | {"on_progress": show}}, stream_mode="updates"):
            for node, update in updates.items():
                state.update({node: update} if node == "__interrupt__" else update or {})
            show()


def _way_on(error: BaseException, run_dir: object) -> str:
    if not resumable(describe(error)):
        return advice(describe(error))
    larger = " --set budget.KEY=VALUE, with a larger limit" if isinstance(error, BudgetSpent) else ""
    return f"nothing is lost. To go on: vacot resume {shlex.quote(str(run_dir))}{larger}"


def run_live(config: Config, request: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    graph = build_graph(config, checkpointer=make_checkpointer() if config.loop.review else None)
    options, state, console = {**options, "thread_id": "terminal"}, dict[str, Any](), Console()
    try:
        _follow(graph, request, options, state)
        while interrupts := state.pop("__interrupt__", None):
            console.print(checklist_table(state))
            _follow(graph, Command(resume=ask_person(interrupts[0].value)), options, state)
    except BaseException as error:
        if "run_dir" in state and not any(note.startswith("hint: ") for note in getattr(error, "__notes__", [])):
            error.add_note(f"hint: {_way_on(error, state['run_dir'])}")
        raise
    result = Result(**{key: state[key] for key in Result.model_fields})
    console.print(checklist_table(state))
    typer.echo(f"{result.ending}. The result is round {result.best_round}: {result.image}")
    explain(result, "It still fails")
    return result.model_dump(mode="json")
