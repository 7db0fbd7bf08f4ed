"""`vacot mcp`."""

from pathlib import Path
from typing import Annotated

import typer

from vacot_agent.cli.common import ConfigOption, OutOption, SetOption, command
from vacot_agent.errors import require


@command
def mcp(
    config: ConfigOption = None,
    overrides: SetOption = None,
    allow: Annotated[
        list[Path] | None, typer.Option(metavar="DIR", help="A folder whose pictures the model may name.")
    ] = None,
    out: OutOption = None,
) -> None:
    """Serve the image tools to an MCP client, on standard input and output. The client starts this command."""
    require("mcp", "mcp")
    import asyncio

    from vacot_agent.config import load_config
    from vacot_agent.serve.tools.mcp import serve_stdio
    from vacot_agent.serve.tools.toolbox import local_toolbox

    toolbox = local_toolbox(load_config(config, overrides or []), allow or [], out)
    with toolbox.service:
        asyncio.run(serve_stdio(toolbox))
