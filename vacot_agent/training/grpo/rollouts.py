"""Rollouts: the graph's own nodes, with a generator that also hands back its trajectories."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from PIL.Image import Image

from vacot_agent.backends.bagel.backend import Bagel
from vacot_agent.backends.bagel.sampler import Guidance
from vacot_agent.backends.bagel.tokens import Span
from vacot_agent.backends.wrapper import Wrapper
from vacot_agent.config import Config, Loop
from vacot_agent.graphs import Nodes, State
from vacot_agent.images import Size
from vacot_agent.training.grpo.flow import Exploration, StochasticScheduler, Transition
from vacot_agent.transcript import Segment, Transcript


@dataclass(frozen=True)
class Group:
    """One generation or one edit, under one checklist, drawn several times."""

    transcript: Transcript
    images: list[Image]
    context: list[Segment]
    canvas: Span
    guidance: Guidance
    transitions: list[Transition]


class Explorer(Wrapper):
    """Draws a round's candidates as one group. With no window, it draws as inference does."""

    backend: Bagel
    group: Group

    def __init__(self, policy: Bagel, exploration: Exploration, window: int | None) -> None:
        super().__init__(policy)
        self.exploration, self.window = exploration, window

    def generate(self, transcript: Transcript, size: Size, seeds: Sequence[int]) -> list[Image]:
        pipe, (width, height) = self.backend.pipeline, size
        context, sampling = self.backend.layout.image_context(transcript), self.backend.sampling(transcript)
        generators, euler = [torch.Generator().manual_seed(seed) for seed in seeds], pipe.scheduler
        transitions: list[Transition] = []
        if self.window is not None:
            pipe.scheduler = StochasticScheduler()
            transitions = pipe.scheduler.explore(self.exploration, self.window, generators)
        try:
            images = pipe(context, height, width, generator=generators[0], **sampling).images
        finally:
            pipe.scheduler = euler
        self.group = Group(
            transcript, images, context, pipe.canvas(height, width), pipe.settings(sampling)[2], transitions
        )
        return images


@dataclass(frozen=True)
class Rollouts:
    policy: Bagel
    exploration: Exploration
    group_size: int

    def generation(self, request: dict[str, Any], window: int | None) -> Group:
        with self._planned(request) as state:
            return self._explore("generate", state, window)

    def edit(self, request: dict[str, Any], window: int) -> Group | None:
        """Edits of the policy's own first image, or None if it finds no fault in that."""
        with self._planned(request) as state:
            nodes = Nodes(Config(loop=Loop.plain()), self.policy)
            state |= nodes.generate(state)
            state |= nodes.evaluate(state)
            evaluation = state["rounds"][0].evaluation
            checked = not evaluation.unchecked(state["checklist"])  # or the edit would learn from a guess
            return self._explore("edit", state, window) if checked and evaluation.fails else None

    @contextmanager
    def _planned(self, request: Any) -> Iterator[State]:
        nodes = Nodes(Config(loop=Loop.plain()), self.policy)
        with tempfile.TemporaryDirectory() as folder:
            state = nodes.start(request, {"configurable": {"run_dir": Path(folder)}})
            yield state | nodes.plan(state)

    def _explore(self, node: str, state: State, window: int | None) -> Group:
        explorer = Explorer(self.policy, self.exploration, window)
        loop = Loop.plain(candidates=1 if window is None else self.group_size)
        getattr(Nodes(Config(loop=loop), explorer, self.policy), node)(state)
        return explorer.group


def members(group: Group, chosen: slice) -> Group:
    def of(step: Transition) -> Transition:
        x = step.x if len(step.x) == 1 else step.x[chosen]
        return replace(step, x=x, x_next=step.x_next[chosen], log_prob=step.log_prob[chosen])

    return replace(group, images=group.images[chosen], transitions=list(map(of, group.transitions)))
