"""Visual-Aware CoT as a LangGraph graph. The nodes are public, for wiring graphs of your own."""

from vacot_agent.graphs.checking import check
from vacot_agent.graphs.checkpointer import make_checkpointer
from vacot_agent.graphs.compiled import compile_graph
from vacot_agent.graphs.forks import branch
from vacot_agent.graphs.graph import build_graph
from vacot_agent.graphs.nodes import Nodes
from vacot_agent.graphs.resume import reopen, resume
from vacot_agent.graphs.state import Context, InputState, OutputState, State

__all__ = [
    "Context",
    "InputState",
    "Nodes",
    "OutputState",
    "State",
    "branch",
    "build_graph",
    "check",
    "compile_graph",
    "make_checkpointer",
    "reopen",
    "resume",
]
