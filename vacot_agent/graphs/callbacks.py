"""Model calls, as LangChain's callbacks and tracers expect to hear of them."""

from typing import Any

from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.runnables.config import get_callback_manager_for_config, var_child_runnable_config
from langgraph.constants import TAG_NOSTREAM

from vacot_agent.backends.events import Usage


def tell_callbacks(sent: list[dict[str, Any]], reply: str, usage: Usage) -> None:
    """A call is told once it has ended. Pictures are given by name, so that no tracer is sent one."""
    config = var_child_runnable_config.get() or {}
    if not getattr(config.get("callbacks"), "handlers", config.get("callbacks")):
        return
    manager = get_callback_manager_for_config(config)
    manager.add_tags([TAG_NOSTREAM], inherit=False)  # or a parent's chat would show the judge's JSON as its own words
    node = config.get("metadata", {}).get("langgraph_node", "")
    name = "generator" if not reply and node in ("generate", "edit", "edit_locally") else "reasoner"
    text = "\n".join(part.get("text") or f"[{part['role']}: {part.get('image') or 'a picture'}]" for part in sent)
    [call] = manager.on_chat_model_start({"name": name}, [[HumanMessage(text)]], name=name)
    tokens = usage.model_dump(exclude={"images"}) | {"total_tokens": usage.tokens}
    message = AIMessage(reply, usage_metadata=tokens, response_metadata={"model_name": name})
    call.on_llm_end(LLMResult(generations=[[ChatGeneration(message=message)]]))
