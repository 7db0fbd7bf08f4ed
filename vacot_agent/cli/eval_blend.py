"""`vacot eval blend`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from vacot_agent.cli.common import JsonOption, SeedOption, command, progress_bar, show_table


@command
def blend(
    photos: Annotated[list[Path], typer.Argument(metavar="PHOTO...", help="The photos to edit.")],
    side: Annotated[int, typer.Option(min=256, max=2048, help="Each is scaled to this longer side.")] = 1024,
    seed: SeedOption = None,
    as_json: JsonOption = False,
) -> dict[str, Any]:
    """How well blending keeps a change and undoes drift, with a simulated editor. It needs no model."""
    from vacot_agent.benchmarks.retouch.benchmark import run_blend_benchmark, tables

    result = run_blend_benchmark(photos, side, seed or 0, progress_bar("photos"))
    for title, table in tables(result).items():
        show_table(title, table)
    return result
