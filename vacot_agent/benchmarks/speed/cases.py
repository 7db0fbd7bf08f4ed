"""The work that is timed at inference. A case prepares, untimed, and returns what to time."""

import re
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from PIL.Image import Image

from vacot_agent.backends.bagel.backend import Bagel, BagelConfig
from vacot_agent.backends.bagel.card import EDITING, TEXT_TO_IMAGE, StepReuse
from vacot_agent.backends.bagel.decoding import Reply
from vacot_agent.backends.bagel.pipeline import BagelPipeline, Inputs
from vacot_agent.backends.grammar import Constraint
from vacot_agent.benchmarks.speed.machine import Machine
from vacot_agent.benchmarks.speed.models import PROMPT, REPLIES, Scale, picture
from vacot_agent.benchmarks.speed.repairs import mend
from vacot_agent.config import Config, Loop
from vacot_agent.graphs import build_graph
from vacot_agent.graphs.compiled import Graph
from vacot_agent.images import ImageSource
from vacot_agent.transcript import Answer, Question, Segment

Work = Callable[[], dict[str, Any]]  # it returns any details for its row
LOOP_REPLIES = 14  # two plans, and in each of three rounds three checks and an instruction


@dataclass(frozen=True)
class Bench:
    scale: Scale
    machine: Machine
    step_reuse: StepReuse | None = None
    photos: Sequence[ImageSource] = ()  # the loop's two references

    def pictures(self, count: int, side: int) -> list[Image]:
        return [picture((side, side), seed) for seed in range(count)]


class _NeverSatisfied(Bagel):
    """Random weights would say anything, at any length. This holds the loop's work fixed."""

    digits: int

    def answer(self, questions: Sequence[Question]) -> list[Answer]:
        def fixed(form: Any) -> re.Pattern[str]:
            parts = (re.sub(r"[][{}]", r"\\\g<0>", part) for part in REPLIES[form.__name__].split("#"))
            return re.compile(f"[0-9]{{{self.digits}}}".join(parts))

        return super().answer([replace(question, form=fixed(question.form)) for question in questions])


def draw(bench: Bench, pipe: BagelPipeline, references: int, large: bool) -> Work:
    side = bench.scale.side if large else bench.scale.side // 2
    inputs: Inputs = [*bench.pictures(references, side), PROMPT]
    sampling = dict(EDITING if references else TEXT_TO_IMAGE)
    sampling["num_inference_steps"] = bench.scale.steps[large]

    def work() -> dict[str, Any]:
        pipe(inputs, side, side, generator=torch.Generator().manual_seed(0), step_reuse=bench.step_reuse, **sampling)
        return {}

    return work


def sample_tokens(bench: Bench, pipe: BagelPipeline) -> Work:
    """After three large images, which at full size are 27,000 tokens."""
    with pipe.turn():
        contexts = pipe.cache.contexts([[Segment("reference", image) for image in bench.pictures(3, bench.scale.side)]])
    reply = Reply(Constraint(pipe.vocabulary, re.compile(f"[0-9]{{{bench.scale.tokens // 3}}}")))

    def work() -> dict[str, Any]:
        with pipe.turn():
            pipe.decode(contexts, [reply])
        return {"tokens": len(reply.token_ids)}

    return work


def time_nodes(graph: Graph, request: dict[str, Any], machine: Machine) -> list[tuple[str, float]]:
    """Each node's seconds, with all that the graph does between it and the one before."""
    with tempfile.TemporaryDirectory() as folder:
        nodes, began = [], machine.now()
        config: Any = {"configurable": {"run_dir": folder, "thread_id": folder}}
        for [name] in graph.stream(request, config, stream_mode="updates"):
            nodes.append((name, machine.now() - began))
            began = machine.now()
    return nodes


def loop(bench: Bench, pipe: BagelPipeline) -> Work:
    scale = bench.scale
    backend = _NeverSatisfied(BagelConfig(num_inference_steps=scale.steps[1], step_reuse=bench.step_reuse), pipe)
    backend.digits = round(scale.tokens / LOOP_REPLIES)
    graph = build_graph(Config(loop=Loop.plain(max_edits=2)), generator=backend)
    request = {"prompt": PROMPT, "images": list(bench.photos or bench.pictures(2, scale.side)), "seed": 0}
    return lambda: {"nodes": time_nodes(graph, request, bench.machine)}


def repair(bench: Bench, pipe: BagelPipeline, local: bool) -> Work:
    config = BagelConfig(num_inference_steps=bench.scale.steps[1], step_reuse=bench.step_reuse)
    return partial(mend, Bagel(config, pipe), bench.scale.side, local)


# Each with its description, in which `small` and `large` are sides, and `few` and `many` are numbers of steps.
CASES: dict[str, tuple[str, Callable[[Bench, BagelPipeline], Work]]] = {
    "text-small": ("Text to image, {small} px, {few} steps", partial(draw, references=0, large=False)),
    "edit": ("One-image edit, {small} px, {few} steps", partial(draw, references=1, large=False)),
    "text-large": ("Text to image, {large} px, {many} steps", partial(draw, references=0, large=True)),
    "references": ("Two references, {large} px, {many} steps", partial(draw, references=2, large=True)),
    "tokens": ("Tokens under a grammar, after three images", sample_tokens),
    "loop": ("The loop: two references, two edits, {tokens} tokens", loop),
    "whole-edit": ("A whole edit with one reference, {large} px", partial(repair, local=False)),
    "local-edit": ("A local edit of a sixth of that picture", partial(repair, local=True)),
}
