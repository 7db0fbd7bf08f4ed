"""Commands about one run."""

from pathlib import Path
from typing import Annotated, Any

import typer

from vacot_agent.cli.common import (
    ChecklistOption,
    ConfigOption,
    ImagesOption,
    JsonOption,
    OutOption,
    SeedOption,
    SetOption,
    command,
)

MaskOption = Annotated[
    str | None, typer.Option(metavar="FILE", help="White or transparent where the picture may change.")
]


@command
def run(
    prompt: Annotated[str, typer.Argument(help="What to draw. Call the references image_1, image_2, ...")],
    images: ImagesOption = None,
    config: ConfigOption = None,
    overrides: SetOption = None,
    size: Annotated[str | None, typer.Option(metavar="WxH", help="The result's size in pixels.")] = None,
    seed: SeedOption = None,
    checklist: ChecklistOption = None,
    start_image: Annotated[str | None, typer.Option(metavar="FILE", help="A first image to check and repair.")] = None,
    mask: MaskOption = None,
    review: Annotated[bool, typer.Option("--review", help="Ask me after planning and after each evaluation.")] = False,
    out: OutOption = None,
    as_json: JsonOption = False,
) -> dict[str, Any]:
    """Make one image from a prompt and reference photos."""
    from vacot_agent.cli.live import run_live
    from vacot_agent.config import load_config
    from vacot_agent.runs.request import read_checklist_file

    request = {"prompt": prompt, "images": images, "size": size, "seed": seed, "start_image": start_image, "mask": mask}
    settings = load_config(config, [*(overrides or []), *(["loop.review=true"] if review else [])])
    return run_live(settings, request | {"checklist": checklist and read_checklist_file(checklist)}, {"run_dir": out})


@command
def resume(
    run_dir: Annotated[Path, typer.Argument(metavar="DIR", help="The run's folder.")],
    edit: Annotated[str | None, typer.Option(metavar="TEXT", help="Edit a finished run's image once more.")] = None,
    mask: MaskOption = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> dict[str, Any]:
    """Finish a run that was stopped, repeating no finished image."""
    from vacot_agent.batch import follow_edit
    from vacot_agent.cli.live import run_live
    from vacot_agent.graphs import reopen

    config, options = reopen(run_dir, edit, overrides or [], mask=mask)
    result = run_live(config, {}, options)
    follow_edit(options["run_dir"])
    return result


@command
def graph(config: ConfigOption = None, overrides: SetOption = None, as_json: JsonOption = False) -> dict[str, Any]:
    """Print the graph as Mermaid text."""
    from vacot_agent.config import load_config
    from vacot_agent.graphs import build_graph

    mermaid = build_graph(load_config(config, overrides or [])).get_graph().draw_mermaid()
    typer.echo(mermaid)
    return {"mermaid": mermaid}
