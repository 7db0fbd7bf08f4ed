"""Run folders that the first release made, with its `painter` and `checker`, open whole and go on."""

import json
import shutil
from pathlib import Path

import pytest

from tests.commands import vacot
from tests.fakes import snapshot
from vacot_agent import resume
from vacot_agent.runs.folder import RunFolder
from vacot_agent.runs.story import Story
from vacot_agent.runs.trace import read_trace

SAMPLES = Path(__file__).parents[1] / "data" / "format1" / "runs"


def copy(name, tmp_path):
    return RunFolder.open(shutil.copytree(SAMPLES / name, tmp_path / name))


def drawn(run):
    return [event["file"] for event in read_trace(run) if event["event"] == "image"]


@pytest.mark.parametrize(("name", "moves"), [("finished", ["generate", "edit"]), ("steered", ["judge", "edit"])])
def test_a_finished_run_opens_whole_and_nothing_is_done_again(tmp_path, name, moves):
    run = copy(name, tmp_path)
    stored, before, images = json.loads(run.file("result.json").read_text()), snapshot(run.path / "rounds"), drawn(run)
    story = Story.read(run)
    assert (story.finished, [round.move for round in story.rounds]) == (True, moves)
    assert (story.checklist[1].target, story.checklist[1].changes) == ("right", "mouth and eyes")
    assert vacot("report", run.path).exit_code == 0
    assert run.format == 1

    out = resume(run.path)
    assert (out["run_dir"], out["stop_reason"], out["best_round"]) == (
        run.path,
        stored["stop_reason"],
        stored["best_round"],
    )
    assert out["image"].read_bytes() == (SAMPLES / name / "final.png").read_bytes()
    for round, old in zip(out["rounds"], stored["rounds"], strict=True):
        assert round.evaluation.model_dump(mode="json") == old["evaluation"]
    assert (snapshot(run.path / "rounds"), drawn(run), run.format) == (before, images, 2)

    further = resume(run.path, edit="make left blue")
    assert (len(further["rounds"]), drawn(run)[len(images)].startswith("rounds/2/")) == (3, True)
    assert Story.read(run).finished


def test_a_half_finished_run_goes_on_with_the_loop_that_it_began_with(tmp_path):
    run = copy("half_finished", tmp_path)
    before = snapshot(run.path / "rounds")
    assert Story.read(run).unjudged == ["rounds/1/image_0.png"]
    out = resume(run.path)
    assert [round.move for round in out["rounds"]] == ["generate", "edit", "edit"]
    assert drawn(run) == [f"rounds/{index}/image_0.png" for index in range(3)]
    assert snapshot(run.path / "rounds").items() >= before.items()
