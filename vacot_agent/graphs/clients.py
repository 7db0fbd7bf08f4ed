"""Requests from chat messages, and from the clients of a LangGraph server, who share no files with it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from langchain_core.messages import convert_to_messages
from langchain_core.runnables.config import var_child_runnable_config

from vacot_agent.errors import RequestError
from vacot_agent.images import data_url, is_data_url
from vacot_agent.runs.folder import RunFolder
from vacot_agent.runs.pages import thumbnail
from vacot_agent.runs.records import Round


def served() -> bool:
    """Whether a LangGraph server is running the graph. It gives every run a request id, which no client can remove."""
    return "langgraph_request_id" in (var_child_runnable_config.get() or {}).get("configurable", {})


def check_pictures(*sources: Any) -> None:
    if served() and any(isinstance(source, str) and not is_data_url(source) for source in sources):
        raise RequestError("a server reads no path and fetches no URL: send each picture as a data URL")


def check_folder_choice(options: Mapping[str, Any]) -> None:
    if served() and (options.get("run_dir") or options.get("resume")):
        raise RequestError("a server chooses its own folders: leave `run_dir` and `resume` out")


def check_state(run_dir: Path, runs: Path) -> None:
    """A client can write to a thread's state."""
    if served() and run_dir.resolve().parent != runs.expanduser().resolve():
        raise RequestError("a server chooses its own folders: leave the state's `run_dir` as it is")


def readable(run: RunFolder, name: str) -> Any:
    """A picture as the caller can read it: its path, or a data URL for a server's client."""
    return data_url(run.file(name).read_bytes()) if served() else run.file(name)


def previews(run: RunFolder, rounds: list[Round]) -> dict[str, str]:
    return {round.image: thumbnail(run.image(round.image)).uri for round in rounds}


def from_messages(given: Mapping[str, Any]) -> Mapping[str, Any]:
    """With no `prompt`, the last human message gives it, and that message's pictures follow any `images`."""
    if given.get("prompt") is not None or not given.get("messages"):
        return given
    try:
        messages = convert_to_messages(given["messages"])
    except (ValueError, TypeError, KeyError, NotImplementedError):
        raise RequestError('`messages` must be chat messages, like [{"role": "user", "content": "..."}]') from None
    if (last := next((message for message in reversed(messages) if message.type == "human"), None)) is None:
        raise RequestError("`messages` has none from the user")
    blocks: list[Any] = last.content_blocks
    pictures = [_picture(block) for block in blocks if block["type"] == "image"]
    prompt = "\n".join(block["text"] for block in blocks if block["type"] == "text")
    return {**given, "prompt": prompt, "images": [*(given.get("images") or []), *pictures]}


def _picture(block: Mapping[str, Any]) -> str:
    if "base64" in block:
        return f"data:{block.get('mime_type', 'image/png')};base64,{block['base64']}"
    if not is_data_url(block.get("url")):
        raise RequestError("a message's picture must be in the message, as base64 or a data URL: no link is fetched")
    return block["url"]
