"""A LangGraph checkpointer that knows our records and PIL images, and never pickles."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from langgraph.checkpoint.serde import _msgpack
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from PIL.Image import Image

from vacot_agent.backends.events import Usage
from vacot_agent.checklist import Item
from vacot_agent.images import load_image, png_bytes
from vacot_agent.runs.records import Draft, Round
from vacot_agent.runs.request import Request

RECORDS = [Draft, Item, Request, Round, Usage]  # all that a state holds; making one runs nothing but its validation


def register_records() -> None:
    """Let every checkpointer read our records back. LangGraph's server builds its own, and takes no list of types."""
    _msgpack.SAFE_MSGPACK_TYPES |= {(record.__module__, record.__name__) for record in RECORDS}


def without_pixels(value: Any) -> Any:
    """PIL images become the bytes of a PNG, which a request takes too."""
    if isinstance(value, Image):
        return png_bytes(load_image(value, keep_alpha=True))  # a mask may be marked by its transparency
    if type(value) is dict:
        return {key: without_pixels(inner) for key, inner in value.items()}
    return [without_pixels(inner) for inner in value] if type(value) in (list, tuple) else value


class _Serializer(JsonPlusSerializer):
    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        return super().dumps_typed(without_pixels(obj))  # a parent graph's state may hold them


class _Saver(SqliteSaver):
    """SqliteSaver refuses `ainvoke`, and its asynchronous twin is tied to one event loop."""

    async def aget_tuple(self, *args: Any, **kwargs: Any) -> Any:
        return await asyncio.to_thread(self.get_tuple, *args, **kwargs)

    async def aput(self, *args: Any, **kwargs: Any) -> Any:
        return await asyncio.to_thread(self.put, *args, **kwargs)

    async def aput_writes(self, *args: Any, **kwargs: Any) -> None:
        await asyncio.to_thread(self.put_writes, *args, **kwargs)

    async def adelete_thread(self, thread_id: str) -> None:
        await asyncio.to_thread(self.delete_thread, thread_id)

    async def alist(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        for checkpoint in await asyncio.to_thread(lambda: list(self.list(*args, **kwargs))):
            yield checkpoint


def make_checkpointer(path: str | Path = ":memory:") -> SqliteSaver:
    """For threads, interrupts and time travel. Resuming a run's folder needs none."""
    serde = _Serializer(allowed_msgpack_modules=RECORDS)
    return _Saver(sqlite3.connect(path, check_same_thread=False), serde=serde)
