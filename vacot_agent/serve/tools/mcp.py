"""The tools over the Model Context Protocol. Importing this needs the `mcp` extra."""

import logging
from importlib.metadata import version
from typing import Any

from mcp import stdio_server, types
from mcp.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from vacot_agent.serve.errors import problem_of
from vacot_agent.serve.tools.arguments import READ_ONLY, TOOLS
from vacot_agent.serve.tools.replies import Reply
from vacot_agent.serve.tools.toolbox import Toolbox

PATIENCE = 45  # seconds that a call waits for its job, since many clients give up after 60
log = logging.getLogger(__name__)


def mcp_server(toolbox: Toolbox) -> Server[Any]:
    """On the SDK's low level, since the errors of its high level quote the arguments, pictures and all."""

    async def list_tools(*_: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_tool(toolbox, name) for name in TOOLS])

    async def call_tool(_: Any, call: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            return _result(await toolbox.acall(call.name, call.arguments or {}, PATIENCE))
        except Exception as error:
            log.exception("a tool failed")
            return _result(Reply(problem_of(error).message, error=True))

    return Server("vacot", version=version("vacot-agent"), on_list_tools=list_tools, on_call_tool=call_tool)


def _tool(toolbox: Toolbox, name: str) -> types.Tool:
    return types.Tool(
        name=name,
        description=toolbox.description(name),
        input_schema=toolbox.schema(name),
        annotations=types.ToolAnnotations(read_only_hint=name in READ_ONLY, destructive_hint=False),
    )


def _result(reply: Reply) -> types.CallToolResult:
    """The facts go in `_meta`: given structured content, some clients show that to the model in place of the image."""
    content: list[types.ContentBlock] = [types.TextContent(text=reply.text)]
    if reply.image:
        content.append(types.ImageContent(data=reply.image.base64, mime_type=reply.image.mime_type))
    return types.CallToolResult(content=content, is_error=reply.error, _meta={"vacot": reply.data})


async def serve_stdio(toolbox: Toolbox) -> None:
    """Until the client closes standard input. Meanwhile the SDK sends whatever else is printed to standard error."""
    server = mcp_server(toolbox)
    async with stdio_server() as (reading, writing):
        await server.run(reading, writing, server.create_initialization_options())


def http_sessions(toolbox: Toolbox, max_body: int) -> StreamableHTTPSessionManager:
    """It keeps no session, so a restart loses none. The app's Guard checks the token, the host and the origin."""
    return StreamableHTTPSessionManager(mcp_server(toolbox), stateless=True, max_request_body_size=max_body)
