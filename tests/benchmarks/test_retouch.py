import json

import pytest
from typer.testing import CliRunner

from tests.retouch.support import photo
from vacot_agent.benchmarks.retouch import benchmark
from vacot_agent.cli import app
from vacot_agent.retouch import Blend


@pytest.fixture
def run(tmp_path):
    photo().save(path := tmp_path / "photo.png")
    return lambda: json.loads(CliRunner().invoke(app, ["eval", "blend", str(path), "--side", "512", "--json"]).stdout)


def test_five_edits_leave_the_rest_of_a_photo_alone(run):
    found = run()
    assert found["identical_beyond_border"][0] > 0.99
    assert {*found["kept"].values(), *found["blended"].values(), *found["survived"].values()} == {1}


def test_it_would_notice_drift_and_a_lost_change(run, monkeypatch):
    monkeypatch.setattr(benchmark, "blend", lambda before, edited: Blend(edited, "whole", 1))
    assert run()["identical"][0] < 0.05
    monkeypatch.setattr(benchmark, "blend", lambda before, edited: Blend(before, "none", 0))
    found = run()
    assert {*found["kept"].values(), *found["survived"].values()} == {0}
