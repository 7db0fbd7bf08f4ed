"""A group's stochastic steps again, under the present weights and with gradients."""

from dataclasses import replace

from vacot_agent.backends.bagel.encoder import Part, split_parts
from vacot_agent.backends.bagel.pipeline import guidance_branches
from vacot_agent.training.forward import PackedModel, SpanReader
from vacot_agent.training.grpo.flow import Exploration, Gaussian
from vacot_agent.training.grpo.rollouts import Group
from vacot_agent.training.tree import Tree

CANVAS = Part("latent", "canvas", "")


def replay(model: PackedModel, reader: SpanReader, group: Group, exploration: Exploration) -> list[Gaussian]:
    """Where each step would land now. One pass holds the prefix once, rebuilt since references go through the trained
    expert too, and every member, step and guidance branch as a leaf on it."""
    contexts = split_parts(guidance_branches(group.context))
    tree, leaves = Tree(lambda part: len(group.canvas) if part is CANVAS else reader.measure(part)), []
    for step in group.transitions:
        for context in contexts[: group.guidance.branches(step.t)]:
            for x in step.x:
                tree.add_noisy(context, CANVAS, step.t)
                leaves.append(replace(group.canvas, values=x, t=step.t))
    prefix, noisy = iter(reader([node.part for node in tree.nodes if node.t is None])), iter(leaves)
    _, velocity = model([tree], [next(prefix if node.t is None else noisy) for node in tree.nodes])
    counts = [group.guidance.branches(step.t) * len(step.x) for step in group.transitions]
    velocities = velocity.unflatten(0, (len(leaves), -1)).split(counts)  # each (branches * members, tokens, 64)
    return [
        exploration(step.x, group.guidance(v.split(len(step.x))), step.t, step.t_next)
        for step, v in zip(group.transitions, velocities, strict=True)
    ]
