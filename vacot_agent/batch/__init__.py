"""Many requests, from a file or from Python, into one folder that a rerun continues."""

from vacot_agent.batch.batch import Batch
from vacot_agent.batch.board import Board, follow_edit, resume
from vacot_agent.batch.estimate import Estimate
from vacot_agent.batch.results import BatchResult, RowResult

__all__ = ["Batch", "BatchResult", "Board", "Estimate", "RowResult", "follow_edit", "resume"]
