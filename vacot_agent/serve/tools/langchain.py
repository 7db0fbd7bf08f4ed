"""The tools for LangChain and LangGraph agents."""

from pathlib import Path
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool, ToolException

from vacot_agent.backends.protocols import Generator, Reasoner
from vacot_agent.config import ConfigSource
from vacot_agent.serve.tools.arguments import TOOLS
from vacot_agent.serve.tools.replies import Reply
from vacot_agent.serve.tools.toolbox import Folders, Toolbox, local_toolbox


def image_tools(
    config: ConfigSource = None,
    *,
    allow: Folders = (),
    show_images: bool = True,
    folder: str | Path | None = None,
    generator: Generator | None = None,
    reasoner: Reasoner | None = None,
) -> list[BaseTool]:
    """generate_image, edit_image, check_image, get_image and list_subjects, over one set of backends.

    The model may name pictures in the folders `allow`, and no other files. `show_images=False` is for a chat model that
    takes no image in a tool's result. The results are kept in `folder`, or else under the config's `runs`.
    """
    toolbox = local_toolbox(config, allow, folder, generator, reasoner)
    return [_tool(toolbox, name, show_images) for name in TOOLS]


def _tool(toolbox: Toolbox, name: str, show_images: bool) -> BaseTool:
    def run(**arguments: Any) -> tuple[Any, dict[str, Any]]:
        return _message(toolbox.call(name, arguments), show_images)

    async def arun(**arguments: Any) -> tuple[Any, dict[str, Any]]:
        return _message(await toolbox.acall(name, arguments), show_images)

    return StructuredTool(
        name=name,
        description=toolbox.description(name),
        args_schema=toolbox.schema(name),  # as JSON, since LangChain's own errors would quote a data URL
        func=run,
        coroutine=arun,
        response_format="content_and_artifact",
        handle_tool_error=True,
    )


def _message(reply: Reply, show_images: bool) -> tuple[Any, dict[str, Any]]:
    if reply.error:
        raise ToolException(reply.text)
    if not (reply.image and show_images):
        return reply.text, reply.data
    image = {"type": "image", "base64": reply.image.base64, "mime_type": reply.image.mime_type}
    return [{"type": "text", "text": reply.text}, image], reply.data
