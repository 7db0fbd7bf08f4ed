"""Backends that write down which process did what. A replica finds them as it would any package's."""

import json
import os
import time
from pathlib import Path

from tests.fakes import HashPainter
from vacot_agent.backends import BackendConfig, LanguageReasoner, report_call, report_progress
from vacot_agent.errors import Refusal
from vacot_agent.transcript import Answer, Segment


class WitnessConfig(BackendConfig):
    folder: str = "."


def install(folder):
    """The config. `folder` must then be on the path."""
    (package := folder / "witnesses-1.0.dist-info").mkdir()
    (package / "METADATA").write_text("Name: witnesses\nVersion: 1.0\n")
    points = {"generators": "Painter", "reasoners": "Judge"}
    groups = (f"[vacot_agent.{group}]\nwitness = {__name__}:{name}\n" for group, name in points.items())
    (package / "entry_points.txt").write_text("".join(groups))
    return {role: {"kind": "witness", "folder": str(folder)} for role in ("generator", "reasoner")}


def witnessed(folder, event):
    lines = (folder / "log").read_text().splitlines() if (folder / "log").exists() else []
    return [tuple(rest) for kind, *rest in map(json.loads, lines) if kind == event]


def _write(config, event, *details):
    with Path(config.folder, "log").open("a") as log:
        log.write(json.dumps([event, os.getpid(), *details]) + "\n")


class Painter(HashPainter):
    """While the file `hold` exists, it stays in the middle of an edit's second image."""

    Config = WitnessConfig

    def __init__(self, config):
        super().__init__()
        self.config = config

    def generate(self, transcript, size, seeds):
        if "forbidden" in transcript.prompt:
            raise Refusal("not that")
        report_call([Segment("reference", transcript.references[0])])
        for number, image in enumerate(super().generate(transcript, size, seeds)):
            if number and transcript.current and Path(self.config.folder, "hold").exists():
                self._hold()
            _write(self.config, "drawn", seeds[number])
            yield image

    def _hold(self):
        _write(self.config, "held")
        try:
            for _ in range(3000):
                if not Path(self.config.folder, "hold").exists():
                    break
                report_progress(1, 2)
                time.sleep(0.1)
        finally:
            _write(self.config, "let go")


class Judge(LanguageReasoner):
    """It fails every image."""

    Config = WitnessConfig

    def answer(self, questions):
        kept = {"subject": "the thing", "use": "subject", "changed": "", "lettering": "", "same_as": "none"}
        for question in questions:
            _write(self.config, "asked")
            keys = question.form.model_json_schema()["properties"]
            reply = {key: {"keep": [kept], "match": False}.get(key, "a thing") for key in keys}
            yield Answer(json.dumps(reply), input_tokens=100, output_tokens=10)
