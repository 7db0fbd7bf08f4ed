"""Judging a picture from anywhere, with the graph's own nodes and no generator."""

import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from cachetools import LRUCache, cached
from langgraph.graph import START, StateGraph
from PIL.Image import Image

from vacot_agent.backends.protocols import Generator
from vacot_agent.config import Config, ConfigSource
from vacot_agent.errors import ConfigError, RequestError
from vacot_agent.graphs.compiled import Graph, compile_graph
from vacot_agent.graphs.judge import judging_config
from vacot_agent.graphs.nodes import Nodes
from vacot_agent.graphs.state import InputState, OutputState, State
from vacot_agent.images import ImageSource, Size
from vacot_agent.runs.folder import new_run_dir
from vacot_agent.transcript import Transcript


class Absent(Generator):
    """Holds the generator's block, so that `resume` can later mend the picture with it."""

    def choose_size(self, requested: Size | None, shape: Size | None, references: int) -> Size:
        return shape or super().choose_size(requested, shape, references)

    def generate(self, transcript: Transcript, size: Size, seeds: Sequence[int]) -> Iterable[Image]:
        raise ConfigError("a check draws nothing")


@cached(LRUCache(2), key=lambda config: config.model_dump_json(exclude={"runs"}), lock=threading.Lock())
def _judging_graph(config: Config) -> Graph:
    """Kept between calls, and its models with it."""
    loop = config.loop.model_copy(update={"max_edits": 0, "review": False})
    nodes = Nodes(config.model_copy(update={"loop": loop}), Absent(config.generator))
    builder = StateGraph(State, input_schema=InputState, output_schema=OutputState)
    builder.add_sequence([nodes.start, nodes.plan, nodes.generate, nodes.evaluate, nodes.stop])  # type: ignore[list-item,arg-type]
    builder.add_edge(START, "start")
    return compile_graph(builder)


def check(
    image: ImageSource,
    *,
    prompt: str,
    images: Sequence[ImageSource] | ImageSource = (),
    config: ConfigSource = None,
    checklist: Sequence[Any] | None = None,
    run_dir: str | Path | None = None,
) -> dict[str, Any]:
    """Judge `image` against a prompt and its references, and give the graph's usual output.

    With no `config`, the measurement alone judges, on the subjects that the prompt's phrases name.
    """
    if image is None:
        raise RequestError("give the image to check")
    settings = judging_config(config)
    request = {"prompt": prompt, "images": images, "start_image": image, "checklist": checklist}
    return _judging_graph(settings).invoke(
        request, {"configurable": {"run_dir": run_dir or new_run_dir(settings.runs)}}
    )
