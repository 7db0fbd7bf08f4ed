"""A compiled graph that looks at its input first. LangGraph would drop a misspelt key without a word, keep a thread's
last request, fail to checkpoint a PIL image, and end a long run at a caller's default step limit."""

import asyncio
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import DEFAULT_RECURSION_LIMIT, var_child_runnable_config
from langgraph.graph import StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Checkpointer
from pydantic import BaseModel

from vacot_agent.checklist import Item
from vacot_agent.errors import RequestError
from vacot_agent.graphs.checkpointer import register_records, without_pixels
from vacot_agent.graphs.state import Context, Input, InputState
from vacot_agent.runs.folder import RunFolder
from vacot_agent.runs.report import Output
from vacot_agent.settings import parse, unknown

STEP_LIMIT = 10_000  # the loop counts its own rounds, and the longest takes about 400 steps


def _nested(config: RunnableConfig | None) -> bool:
    return bool((config or {}).get("configurable", {}).get("checkpoint_ns"))


def _roomy(config: RunnableConfig | None) -> RunnableConfig | None:
    """A chain hands down LangChain's default of 25 steps, and a parent graph a limit that is meant for its own."""
    handed_down = (config or {}).get("recursion_limit") or (var_child_runnable_config.get() or {}).get(
        "recursion_limit"
    )
    if handed_down == DEFAULT_RECURSION_LIMIT or _nested(config):
        return {**(config or {}), "recursion_limit": STEP_LIMIT}
    return config


def _own_items(checklist: Any) -> Any:
    """A parent's checklist, less what an earlier run planned and wrote back to it."""
    if not isinstance(checklist, list):
        return checklist
    marked = (item.get("planned") if isinstance(item, dict) else getattr(item, "planned", False) for item in checklist)
    return [item for item, planned in zip(checklist, marked, strict=True) if not planned]


def _finished(output: Any, config: RunnableConfig | None) -> Any:
    if not isinstance(output, dict) or "run_dir" not in output:
        return output
    if _nested(config) and "checklist" in output:
        given = RunFolder(Path(output["run_dir"])).request.checklist or []
        items = map(Item.model_validate, output["checklist"])
        output["checklist"] = [item.model_copy(update={"planned": item not in given}) for item in items]
    return Output(output)


class Graph(CompiledStateGraph):
    # `invoke`, `ainvoke` and `batch` all come through these two.
    def stream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        return super().stream(self._checked(input, config), _roomy(config), **self._with_context(options))

    def astream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        return super().astream(self._checked(input, config), _roomy(config), **self._with_context(options))

    def invoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        return _finished(super().invoke(input, config, **options), config)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        output = await super().ainvoke(input, config, **options)
        return await asyncio.to_thread(_finished, output, config)

    def get_input_schema(self, config: RunnableConfig | None = None) -> type[BaseModel]:
        """LangGraph's own calls every key required, and gives a picture no type."""
        return Input if self.builder.input_schema is InputState else super().get_input_schema(config)

    def get_input_jsonschema(self, config: RunnableConfig | None = None) -> dict[str, Any]:
        return self.get_input_schema(config).model_json_schema()

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        """LangGraph's own sends the graph to a web service to be drawn. Jupyter draws Mermaid itself."""
        mermaid = self.get_graph().draw_mermaid()
        return {"text/plain": mermaid, "text/vnd.mermaid": mermaid}

    def _with_context(self, options: dict[str, Any]) -> dict[str, Any]:
        """A mistake in it gets one line, as in a request."""
        if self.context_schema is not Context or not isinstance(options.get("context"), Mapping):
            return options
        return options | {"context": parse(Context, options["context"], "context", error=RequestError)}

    def _checked(self, input: Any, config: RunnableConfig | None) -> Any:
        if isinstance(input, str):
            raise RequestError('a request is a dict, like {"prompt": "...", "images": [...]}')
        if not isinstance(input, Mapping):
            return input  # None or a Command, which continue a thread
        known = self.builder.schemas[self.builder.input_schema]
        nested = _nested(config)  # a parent passes its whole state
        if not nested and (strays := [key for key in input if key not in known]):
            raise RequestError(f"request: {unknown('key', strays[0], known)}")
        request = {key: input.get(key) for key in known if key in input or key in InputState.__annotations__}
        if nested and "checklist" in request:
            request["checklist"] = _own_items(request["checklist"])
        return without_pixels(request) if self.checkpointer or nested else request


def compile_graph(builder: StateGraph, checkpointer: Checkpointer = None) -> Graph:
    """`builder.compile()`, for any graph that is wired from our nodes."""
    register_records()
    builder.context_schema = builder.context_schema or Context  # type: ignore[assignment]
    compiled = builder.compile(checkpointer, name="vacot")
    graph = Graph(**{key: value for key, value in vars(compiled).items() if key != "__orig_class__"})
    vars(graph).update(vars(compiled))  # what `compile` sets after construction
    return graph
