"""`vacot eval serve`."""

import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer

from vacot_agent.cli.common import JsonOption, command, show_table
from vacot_agent.errors import RequestError

CASES = ["overhead", "nano", "history", "crash"]


@command
def serve(
    only: Annotated[list[str] | None, typer.Option(metavar="CASE", help=f"Any of {', '.join(CASES)}.")] = None,
    repeats: Annotated[int, typer.Option(min=1, help="Requests that are timed in each case.")] = 40,
    runs: Annotated[int, typer.Option(min=1, help="Jobs in the history.")] = 5000,
    clients: Annotated[int, typer.Option(min=1, max=200, help="Clients at once, around the crash.")] = 50,
    jobs: Annotated[int, typer.Option(min=2, help="Jobs of those clients together.")] = 500,
    as_json: JsonOption = False,
) -> dict[str, Any]:
    """Time the server, and kill it under load. It runs on loopback in a temporary folder, and downloads nothing."""
    from vacot_agent.benchmarks.serving import crash, latency
    from vacot_agent.settings import unknown

    if strays := [case for case in only or () if case not in CASES]:
        raise RequestError(unknown("case", strays[0], CASES))
    cases = {
        "overhead": lambda folder: latency.overhead(folder, repeats),
        "nano": lambda folder: latency.nano(folder, repeats),
        "history": lambda folder: latency.history(folder, repeats, runs),
        "crash": lambda folder: crash.crash(folder, clients, jobs),
    }
    results = {}
    for case in only or CASES:
        with tempfile.TemporaryDirectory() as folder:
            results[case] = rows = cases[case](Path(folder))
        if case == "crash":
            show_table(case, list(rows.items()))
        else:
            show_table(case, [["", *next(iter(rows.values()))], *([name, *row.values()] for name, row in rows.items())])
    return results
