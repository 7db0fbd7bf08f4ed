"""`metrics.jsonl`, a line per step, and the same numbers for TensorBoard."""

import json
import time
from pathlib import Path
from typing import Any

import structlog

from vacot_agent.files import write_atomic
from vacot_agent.jobs.jsonl import append, open_log, read_log

METRICS = "metrics.jsonl"

log = structlog.get_logger()


class Board:
    """TensorBoard's file. SummaryWriter writes it from a thread, which dies with a traceback if the disk fills."""

    def __init__(self, folder: Path, first_step: int) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        folder.mkdir(exist_ok=True)
        self.event, self.file = Event, RecordWriter((folder / f"events.out.tfevents.{time.time_ns()}").open("wb"))
        self.add(first_step, file_version="brain.Event:2")
        self.add(first_step, session_log={"status": "START"})  # readers drop what earlier files have from here on

    def add(self, step: int, **fields: Any) -> None:
        self.file.write(self.event(wall_time=time.time(), step=step, **fields).SerializeToString())
        self.file.flush()


class Metrics:
    def __init__(self, out: Path, resumed_at: int) -> None:
        """Lines after the checkpoint are dropped, since those steps are about to be taken again."""
        kept = [line for line in read_log(out / METRICS) if line["step"] <= resumed_at]
        write_atomic(out / METRICS, "".join(json.dumps(line) + "\n" for line in kept))
        self.file, self.board = open_log(out / METRICS), Board(out / "tensorboard", resumed_at + 1)

    def write(self, step: int, values: dict[str, float]) -> None:
        append(self.file, {"step": step, **values})
        self.board.add(step, summary={"value": [{"tag": tag, "simple_value": value} for tag, value in values.items()]})
        log.info("step", step=step, **{name: float(f"{value:.4g}") for name, value in values.items()})

    def close(self) -> None:
        self.file.close()
        self.board.file.close()
