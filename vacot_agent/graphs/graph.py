"""Algorithm 1: plan, generate, and then evaluate and edit until the checklist is met."""

from langgraph.graph import END, START, StateGraph
from langgraph.types import Checkpointer

from vacot_agent.backends.protocols import Generator, Reasoner
from vacot_agent.config import ConfigSource
from vacot_agent.graphs.compiled import Graph, compile_graph
from vacot_agent.graphs.nodes import Nodes
from vacot_agent.graphs.state import InputState, OutputState, State


def build_graph(
    config: ConfigSource = None,
    *,
    generator: Generator | None = None,
    reasoner: Reasoner | None = None,
    checkpointer: Checkpointer = None,
) -> Graph:
    """`config` is a preset's name, a path, a dict or a Config. A backend object takes the place of its block."""
    nodes = Nodes(config, generator, reasoner)
    loop = nodes.loop
    planning = [nodes.plan, nodes.review_plan] if loop.review else [nodes.plan]
    judging = [nodes.evaluate, nodes.review] if loop.review else [nodes.evaluate]
    editing = [nodes.edit, nodes.blend] if loop.blend else [nodes.edit]
    moves = ["edit", "stop", *["edit_locally"] * loop.local_edits, *["generate"] * loop.redraw]

    builder = StateGraph(State, input_schema=InputState, output_schema=OutputState)
    builder.add_sequence([nodes.start, *planning, nodes.generate, *judging])  # type: ignore[arg-type]
    builder.add_sequence(editing)
    builder.add_node(nodes.stop)
    if loop.local_edits:
        builder.add_node(nodes.edit_locally).add_edge("edit_locally", "evaluate")

    builder.add_edge(START, "start")
    builder.add_conditional_edges(judging[-1].__name__, nodes.choose_move, moves)
    builder.add_edge(editing[-1].__name__, "evaluate")
    builder.add_edge("stop", END)
    return compile_graph(builder, checkpointer)
