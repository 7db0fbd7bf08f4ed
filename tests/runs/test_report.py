import asyncio
import errno
import json
import re
import shutil
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from tests.fakes import Fault, HashPainter, ScriptedJudge
from tests.runs.support import MARKUP, Wordy, fail_at, run
from vacot_agent import build_graph, resume
from vacot_agent.cli import app
from vacot_agent.errors import AccessError, BackendError, ConfigError, Refusal


def page(folder):
    return (folder / "report.html").read_text()


@pytest.mark.parametrize(
    ("script", "keep", "kept", "reason"),
    [
        ([[False, True], [True, False]], "best", 0, "Not round 1: it does not follow the prompt"),
        ([[True, False], [False, False]], "best", 0, "Not round 1: it passes fewer checks: 0 against 1"),
        ([False], "best", 1, "Not round 0: it ties"),
        ([[False, True], False], "last", 1, "Not round 0: the loop is set to keep the last"),
    ],
)
def test_the_report_says_which_image_won_and_why(tmp_path, script, keep, kept, reason):
    out = run(tmp_path, ScriptedJudge(script), loop={"max_edits": 1, "keep": keep})
    assert out["best_round"] == kept
    assert f"The result: round {kept}" in page(tmp_path) and reason in page(tmp_path)


def test_a_tie_that_confidence_broke_shows_both_figures(tmp_path):
    class LessSure(Wordy):
        def evaluate(self, transcript):
            self.verdict = {"confidence": [0.6, 0.9][len(self.judged)]}
            return super().evaluate(transcript)

    run(tmp_path, LessSure(), loop={"max_edits": 1})
    assert "Not round 1: it passes as many checks" in page(tmp_path) and "0.100 against 0.400" in page(tmp_path)


def test_a_persons_edit_is_in_the_report(tmp_path):
    run(tmp_path, ScriptedJudge([True]))
    resume(tmp_path, edit="add a hat", generator=HashPainter(), reasoner=ScriptedJudge())
    assert "You said: add a hat" in page(tmp_path) and "before your instruction" in page(tmp_path)


@pytest.mark.parametrize(("call", "node", "images"), [(1, "plan", 1), (2, "evaluate", 2), (3, "evaluate", 3)])
def test_a_failed_run_has_a_report_until_it_is_resumed(tmp_path, call, node, images):
    with pytest.raises(Fault):
        run(tmp_path, ScriptedJudge(before=fail_at(call)))
    assert f"Stopped in {node}" in page(tmp_path) and "Fault: the server went away" in page(tmp_path)
    assert page(tmp_path).count("data:image/png") == images
    resume(tmp_path, generator=HashPainter(), reasoner=ScriptedJudge([True]))
    assert "Every check passed" in page(tmp_path) and "Stopped in" not in page(tmp_path)
    assert f"{node} ✗" in page(tmp_path)


def test_a_report_that_fails_hides_neither_a_result_nor_a_fault(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("vacot_agent.runs.report.write_page", lambda *_, **__: 1 / 0)
    assert run(tmp_path / "good")["image"].is_file()
    with pytest.raises(Fault):
        run(tmp_path / "bad", ScriptedJudge(before=fail_at(2)))
    assert caplog.text.count("report.html was not written") == 2


def test_the_command_reports_on_a_moved_and_damaged_folder(tmp_path):
    run(tmp_path / "run")
    moved = shutil.move(tmp_path / "run", tmp_path / "moved")
    for name in ("report.html", "result.json", "rounds/0/image_0.png"):
        (moved / name).unlink()
    done = CliRunner().invoke(app, ["report", str(moved), "--json"])
    assert json.loads(done.stdout) == {"report": str(moved / "report.html")}
    assert "Not finished" in page(moved) and "rounds/0/image_0.png is lost" in page(moved)
    assert CliRunner().invoke(app, ["report", str(tmp_path)]).exit_code == 2


def test_a_large_image_is_embedded_once_and_small(tmp_path):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (1536, 1536, 3), np.uint8))
    run(tmp_path, images=[noise])
    assert page(tmp_path).count("data:image/jpeg") == 1
    assert len(page(tmp_path)) < (tmp_path / "inputs/image_1.png").stat().st_size / 10


def test_a_result_shows_in_a_notebook_and_is_still_a_dict(tmp_path):
    out = run(tmp_path / "run", Wordy(reason=MARKUP), prompt=MARKUP)
    html = out._repr_html_()
    assert html.count("<img") == 5 and "<script" not in html and "&lt;script&gt;" in html
    assert out == dict(out) and out["stop_reason"] == "max_edits"
    shutil.rmtree(tmp_path / "run")
    assert out._repr_html_() is None


def test_a_graph_shows_in_a_notebook_with_no_web_service(tmp_path, monkeypatch):
    monkeypatch.setattr("langchain_core.runnables.graph.Graph.draw_mermaid_png", lambda *_, **__: pytest.fail("sent"))
    graph = build_graph({"runs": tmp_path}, generator=HashPainter(), reasoner=ScriptedJudge([True]))
    assert "edit --> blend" in graph._repr_mimebundle_()["text/vnd.mermaid"]
    assert "Every check passed" in asyncio.run(graph.ainvoke({"prompt": "a mug"}))._repr_html_()


@pytest.mark.parametrize(
    ("verdicts", "badge"),
    [
        ([False, True], "1 of 2 checks fails"),
        ([False, None], "1 of 2 checks fails, 1 not made"),
        ([None, True], "1 of 2 checks not made"),
        ([True, True], "Every check passed"),
    ],
)
def test_the_badge_counts_the_checks_whatever_ended_the_run(tmp_path, verdicts, badge):
    run(tmp_path, ScriptedJudge([verdicts]))
    assert re.search('id="status"[^>]*>(.*?)<', page(tmp_path))[1] == badge


def test_only_an_instruction_that_was_sent_is_shown_as_applied(tmp_path):
    def fates():
        return re.findall('why">((?:Not a|A)pplied.*?):', page(tmp_path))

    run(tmp_path, loop={"max_edits": 1})
    assert fates() == ["Applied in round 1", "Not applied, since the run ended here"]
    resume(tmp_path, edit="add a hat", generator=HashPainter(), reasoner=ScriptedJudge([True]))
    assert fates()[:2] == ["Applied in round 1", "Not applied, since you gave an instruction"]


def test_each_kind_of_fault_gets_its_own_advice(tmp_path):
    faults = {
        AccessError("401"): ("key", True),
        Refusal("no"): ("other words", False),
        ConfigError("no GPU"): ("vacot doctor", True),
        BackendError("502"): ("its service failed", True),
        OSError(errno.ENOSPC, "No space left on device"): ("disk is full", True),
        RuntimeError("CUDA out of memory"): ("smaller size", True),
        KeyboardInterrupt(): ("Nothing went wrong", True),
    }
    for number, (fault, (words, resumable)) in enumerate(faults.items()):
        with pytest.raises(type(fault)):
            run(tmp_path / str(number), painter=HashPainter(Mock(side_effect=fault)))
        advice = re.search('id="advice">(.*?)</p>', page(tmp_path / str(number)), re.DOTALL)[1]
        assert words in advice and ("vacot resume" in advice) == resumable
