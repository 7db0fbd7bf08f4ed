"""Scripted backends for tests of the loop."""

import hashlib
from types import SimpleNamespace

from PIL import Image

from vacot_agent.backends import Generator, Reasoner, report_call, report_progress
from vacot_agent.checklist import Evaluation, Item, Measurement, Verdict
from vacot_agent.config import PLAIN
from vacot_agent.images import digest
from vacot_agent.transcript import Segment


def plain(runs="runs", **loop):
    """A config with the paper's steps alone, for tests that are about something else than our additions."""
    return {"runs": runs, "loop": PLAIN | loop}


class Fault(Exception):
    pass


def swatch(color="red", size=(32, 32)):
    return Image.new("RGB", size, color)


class HashPainter(Generator):
    """An image's colour is a hash of all that it was drawn from."""

    def __init__(self, before=lambda: None):
        super().__init__()
        self.before, self.calls = before, []

    def choose_size(self, requested, shape, references):
        return requested or (8, 8)

    def generate(self, transcript, size, seeds):
        pictures = [digest(image) for image in (*transcript.references, transcript.current) if image]
        for seed in seeds:
            self.before()
            report_progress(1, 1)
            self.calls.append((transcript, seed))
            key = repr((transcript.prompt, pictures, transcript.checklist, transcript.evaluation, seed))
            yield swatch(tuple(hashlib.sha256(key.encode()).digest()[:3]), size)


class ScriptedJudge(Reasoner):
    """The nth image judged gets the nth row of verdicts, or the last row. True stands for a row of passes."""

    def __init__(self, script=(False,), before=lambda: None):
        super().__init__()
        self.script, self.before, self.plans, self.judged = script, before, 0, []

    def plan(self, transcript):
        self.before()
        self.plans += 1
        return [
            Item(check_type="identity", source=f"the thing in image_{n + 1}") for n in range(len(transcript.references))
        ]

    def evaluate(self, transcript):
        self.before()
        row = self.script[min(len(self.judged), len(self.script) - 1)]
        row = [row] * len(transcript.checklist) if isinstance(row, bool) else row
        self.judged.append(transcript)
        report_call([Segment("current", transcript.current), Segment("question", "well?")], "so so", 10, 2)
        return Evaluation(verdicts=[Verdict(passed=passed) for passed in row], instruction=f"fix {list(row)}")


class HashJudge(ScriptedJudge):
    """A verdict is a hash of all that it is about, and its reason shows that hash. About `passes` of them pass."""

    def __init__(self, passes):
        super().__init__()
        self.passes = passes

    def evaluate(self, transcript):
        self.judged.append(transcript)
        pictures = [digest(image) for image in (*transcript.references, transcript.current)]
        keys = [hashlib.sha256(f"{transcript.prompt}{pictures}{item}".encode()) for item in transcript.checklist]
        verdicts = [Verdict(passed=key.digest()[0] < 256 * self.passes, reason=key.hexdigest()[:8]) for key in keys]
        return Evaluation(verdicts=verdicts, instruction="mend it")


def snapshot(folder):
    """Every file under a folder, with its bytes."""
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def measuring(monkeypatch, measure):
    """Puts `measure(transcript, item)` in the place of the measuring models, for each item about a reference."""
    unmeasured = Measurement(verdict=Verdict(passed=None))
    verifier = SimpleNamespace(
        check=lambda: None,
        measure=lambda seen: [measure(seen, item) if item.images else unmeasured for item in seen.checklist],
    )
    monkeypatch.setattr("vacot_agent.graphs.judge.Verifier", lambda recipe: verifier)
