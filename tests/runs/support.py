import shutil
from contextlib import contextmanager

import pytest

from tests.fakes import Fault, HashPainter, ScriptedJudge, plain, swatch
from vacot_agent import build_graph

MARKUP = '</title></style></script>"><img src=missing onerror="window.ran=1"><script>window.ran=1</script>{{ 7*7 }}'
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def chromium():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


class Wordy(ScriptedJudge):
    """Puts `verdict` into every verdict, and `instruction` into every evaluation."""

    def __init__(self, script=(False,), instruction="mend it", **verdict):
        super().__init__(script)
        self.instruction, self.verdict = instruction, verdict

    def evaluate(self, transcript):
        evaluation = super().evaluate(transcript)
        verdicts = [verdict.model_copy(update=self.verdict) for verdict in evaluation.verdicts]
        return evaluation.model_copy(update={"verdicts": verdicts, "instruction": self.instruction})


def fail_at(call, message="the server went away"):
    calls = []

    def before():
        calls.append(None)
        if len(calls) == call:
            raise Fault(message)

    return before


def run(folder, judge=None, painter=None, loop=None, **request):
    graph = build_graph(plain(**loop or {}), generator=painter or HashPainter(), reasoner=judge or ScriptedJudge())
    request = {"prompt": "the thing in image_1", "images": [swatch()], "seed": 0, **request}
    return graph.invoke(request, {"configurable": {"run_dir": folder}})
