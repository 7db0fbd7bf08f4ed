"""The loop's settings for one request, from LangGraph's `context`. They stay with the run until others are given."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from langgraph.runtime import get_runtime

from vacot_agent.errors import RequestError
from vacot_agent.graphs.clients import check_state, served
from vacot_agent.graphs.state import Context, State, typed
from vacot_agent.settings import parse

Method = TypeVar("Method", bound=Callable[..., Any])


def _given() -> dict[str, Any]:
    try:
        context = getattr(get_runtime(), "context", None)
    except (RuntimeError, KeyError):  # called outside a graph, as training does
        return {}
    return context.model_dump(exclude_none=True) if isinstance(context, Context) else {}


def per_request(method: Method) -> Method:
    """Run a method of `Nodes` under the request's settings."""

    @wraps(method)
    def under_context(nodes: Any, state: State, *more: Any, **named: Any) -> Any:
        starting, given = method.__name__ == "start", _given()
        if served() and not starting:
            check_state(typed(state)["run_dir"], nodes.config.runs)
        if context := ({} if starting else state.get("context") or {}) | given:
            nodes = nodes.under(parse(Context, context, "context", error=RequestError).model_dump(exclude_none=True))
        answer = method(nodes, state, *more, **named)
        return answer | {"context": context} if isinstance(answer, dict) and (starting or given) else answer

    return cast(Method, under_context)
