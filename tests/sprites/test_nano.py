import socket

from tests.commands import vacot_json
from vacot_agent.backends.bagel.checkpoint import NANO
from vacot_agent.sprites.backends import Checker


def test_nano_fits_in_the_package():
    assert sum(path.stat().st_size for path in NANO.iterdir()) < 25e6


def test_the_demo_mends_its_first_image_offline_and_by_itself(tmp_path, monkeypatch):
    for owner, name in ((socket.socket, "connect"), (Checker, "plan"), (Checker, "evaluate")):
        monkeypatch.setattr(owner, name, None)
    out = vacot_json("demo", "--out", tmp_path)
    assert (len(out["rounds"]), out["stop_reason"], out["right"]) == (2, "satisfied", True)


def test_the_loop_beats_a_single_pass_on_held_out_creatures(tmp_path):
    result = vacot_json("eval", "sprites", "--seed", 1, "--limit", 20, "--instructions", 0, "--out", tmp_path)
    assert result["single_pass"] < result["score"]
    assert min(result["score"], result["good_items_passed"], result["checklists_right"]) >= 0.85
