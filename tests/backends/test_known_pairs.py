import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.backends.server import Server, error
from tests.backends.support import make
from tests.backends.test_doctor import sees_red
from tests.conformance import pipeline
from tests.fakes import ScriptedJudge
from vacot_agent import BackendError
from vacot_agent.backends import known_pairs
from vacot_agent.backends.bagel.backend import Bagel
from vacot_agent.backends.known_pairs import CHECK_TYPES, examine_judge

CALLS = 13  # 11 checks, and an instruction for each wrong picture


def examine(server, **settings):
    return examine_judge(make("reasoner", server.config("openai", **settings)))


@pytest.fixture
def new_process(monkeypatch):
    return lambda: monkeypatch.setattr(known_pairs, "_standings", {})


@pytest.fixture
def examined(monkeypatch):
    """The judges that were put to the test, which they pass without being asked anything."""
    judges, good = [], known_pairs.Standing(catches_wrong=True, accepts_right=True)
    monkeypatch.setattr(known_pairs, "_examine", lambda judge: judges.append(judge) or dict.fromkeys(CHECK_TYPES, good))
    return judges


def test_a_judge_is_doubted_only_for_what_it_got_wrong(server):
    server.judge = lambda request: sees_red(request) or "artistic style" in json.dumps(request.body)
    standings = examine(server)
    assert [name for name, standing in standings.items() if not standing.catches_wrong] == ["style"]
    assert all(standing.accepts_right for standing in standings.values())
    assert standings["style"].why.endswith("the judge passed a blueprint of a house")
    assert standings["identity"].why == ""


def test_a_judge_that_fails_everything_accepts_nothing():
    standings = examine_judge(ScriptedJudge([False]))
    assert {(standing.catches_wrong, standing.accepts_right) for standing in standings.values()} == {(True, False)}


def test_a_judge_is_tested_once_across_threads_and_processes(server, new_process):
    server.judge = sees_red
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(lambda _: examine(server), range(4))
    new_process()
    assert all(standings == first for standings in (*others, examine(server, timeout=7)))
    assert len(server.requests) == CALLS


def test_another_model_wording_or_server_is_another_judge(server, examined):
    for settings in ({}, {"model": "other"}, {"layout": {"wording": {"style": "Alike?"}}}, {"max_side": 99}):
        examine(server, **settings)
    with Server() as second:
        examine(second)
    assert len(examined) == 5


def test_new_weights_in_the_same_folder_are_another_judge(tmp_path, examined):
    for weights in (b"one", None, b"another"):
        if weights:
            (tmp_path / "model.safetensors").write_bytes(weights)
        examine_judge(make("reasoner", {"kind": "transformers", "model": str(tmp_path)}))
    assert len(examined) == 2


def test_an_object_that_no_settings_describe_is_known_only_as_itself(examined, own_cache):
    judges = [ScriptedJudge(), ScriptedJudge(), Bagel(pipeline=pipeline()), Bagel(pipeline=pipeline())]
    for judge in judges * 2:
        examine_judge(judge)
    assert examined == judges
    assert not list(own_cache.rglob("*.json"))


def test_a_fault_is_raised_and_not_kept(server):
    server.script, server.judge = [error(400, "bad day")], sees_red
    with pytest.raises(BackendError, match="bad day"):
        examine(server)
    assert examine(server)["identity"].catches_wrong


@pytest.mark.parametrize("damage", [b"", b"{}", b"[1]", b"\xff", b'{"identity": {"catches_wrong": true}}'])
def test_a_damaged_record_costs_only_a_new_test(server, examined, own_cache, new_process, damage):
    examine(server)
    [record] = own_cache.rglob("*.json")
    record.write_bytes(damage)
    new_process()
    assert set(examine(server)) == set(CHECK_TYPES)
    assert len(examined) == 2


def test_a_cache_that_cannot_be_written_is_no_fault(server, examined, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert examine(server) == examine(server)
    assert len(examined) == 1
