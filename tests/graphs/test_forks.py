"""Time travel, `update_state` and replays. Stored work is reused only if it was made from the same inputs."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langgraph.types import Command

from tests.commands import ROOT
from tests.fakes import Fault, HashJudge, HashPainter, plain, snapshot, swatch
from vacot_agent import Item, RequestError, build_graph, make_checkpointer, resume
from vacot_agent.checklist import PROMPT_ITEM
from vacot_agent.runs.folder import RunFolder
from vacot_agent.transcript import Transcript

REQUEST = {"prompt": "the thing in image_1", "images": [swatch()], "seed": 1}
THREAD = {"configurable": {"thread_id": "one"}}
STYLE = {"check_type": "style", "source": "image_1"}
LONGER = [
    STYLE,
    {"check_type": "attribute", "source": "the hat in image_1"},
    {"check_type": "prompt", "source": "dusk"},
]


class Thread:
    """A finished run, and its history."""

    def __init__(self, folder, passes=0.0, **loop):
        self.painter, self.judge, self.saver = HashPainter(), HashJudge(passes), make_checkpointer()
        self.backends = {"generator": self.painter, "reasoner": self.judge}
        self.graph = build_graph(plain(folder, **loop), **self.backends, checkpointer=self.saver)
        self.first = self.graph.invoke(REQUEST, THREAD)

    def points(self):
        """The checkpoints between `start` and the end, oldest first."""
        history = reversed(list(self.graph.get_state_history(THREAD)))
        return [point for point in history if point.next and point.next[0] not in ("__start__", "start")]

    def before(self, node, visit=0):
        return [point.config for point in self.points() if point.next == (node,)][visit]

    def fork(self, point, update):
        return self.graph.invoke(None, self.graph.update_state(point, update))

    @property
    def calls(self):
        return len(self.painter.calls), len(self.judge.judged), self.judge.plans


def assert_true(out, thread):
    """The verdicts are those that the judge gives to this image under this request, and the folder says the same."""
    run, best = RunFolder.open(out["run_dir"]), out["rounds"][out["best_round"]]
    references = list(map(run.image, run.request.images))
    truth = Transcript(run.request.prompt, references, out["checklist"], run.image("final.png"))
    assert best.evaluation.verdicts == HashJudge(thread.judge.passes).evaluate(truth).verdicts
    assert (out["stop_reason"] == "satisfied") == best.evaluation.satisfied
    assert run.rounds() == out["rounds"]
    calls, again = thread.calls, resume(run.path, **thread.backends)
    assert (again["rounds"], again["run_dir"], thread.calls) == (out["rounds"], out["run_dir"], calls)


@pytest.mark.parametrize(
    "change",
    [
        {"checklist": [STYLE]},
        {"checklist": LONGER},
        {"prompt": "another Image 1"},
        {"seed": 2},
        {"size": "16x8"},
        {"images": [swatch("blue")]},
        {"start_image": swatch("green", (8, 8))},
    ],
)
def test_a_fork_before_generate_is_the_run_of_the_changed_request(tmp_path, change):
    thread = Thread(tmp_path / "runs")
    untouched = snapshot(thread.first["run_dir"])
    out = thread.fork(thread.before("generate"), change)
    fresh = build_graph(plain(tmp_path), generator=HashPainter(), reasoner=HashJudge(0)).invoke(REQUEST | change)
    assert (out["rounds"], out["image"].read_bytes()) == (fresh["rounds"], fresh["image"].read_bytes())
    assert out["image"].read_bytes() != thread.first["image"].read_bytes()
    assert thread.judge.plans == 1
    assert snapshot(thread.first["run_dir"]) == untouched
    assert json.loads((out["run_dir"] / "run.json").read_text())["fork_of"] == thread.first["run_dir"].name
    assert_true(out, thread)


def test_the_request_can_be_replaced_whole_and_by_two_updates_in_turn(tmp_path):
    thread = Thread(tmp_path)
    point = thread.before("generate")
    request = thread.graph.get_state(point).values["request"].model_dump() | {"prompt": "new image_1", "seed": 5}
    whole = thread.fork(point, {"request": request})
    in_turn = thread.fork(thread.graph.update_state(point, {"prompt": "new image_1"}), {"seed": 5})
    assert whole["image"].read_bytes() == in_turn["image"].read_bytes() != thread.first["image"].read_bytes()


def test_a_fork_shares_the_rounds_before_it(tmp_path):
    thread = Thread(tmp_path)
    out = thread.fork(thread.before("edit", 1), {"seed": 2})
    assert out["rounds"][:2] == thread.first["rounds"][:2]
    assert (thread.calls, out["usage"].images) == ((4, 4, 1), 1)


def test_a_replay_calls_no_model_and_writes_nothing(tmp_path):
    thread = Thread(tmp_path, blend=True)
    untouched, calls = snapshot(tmp_path), thread.calls
    for point in thread.points():
        assert thread.graph.invoke(None, point.config) == thread.first
    assert (snapshot(tmp_path), thread.calls) == (untouched, calls)


@pytest.mark.parametrize("change", [{"checklist": LONGER}, {"prompt": "other"}, {"images": [swatch("blue")]}])
def test_a_satisfied_run_is_judged_again_under_another_request(tmp_path, change):
    thread = Thread(tmp_path, passes=1)
    thread.judge.passes = 0
    out = thread.fork(thread.before("stop"), change)
    assert [round.move for round in out["rounds"]] == ["generate", "judge", "edit", "edit"]
    assert out["stop_reason"] == "max_edits"
    assert_true(out, thread)


def test_a_changed_instruction_reaches_the_generator(tmp_path):
    thread = Thread(tmp_path, max_edits=1)
    [round] = (state := thread.graph.get_state(thread.before("edit"))).values["rounds"]
    changed = round.model_dump(mode="json") | {"evaluation": round.evaluation.model_dump() | {"instruction": "mine"}}
    out = thread.fork(state.config, {"rounds": [changed]})
    assert out["rounds"][1].instruction == thread.painter.calls[-1][0].evaluation.instruction == "mine"


def test_another_graph_on_the_thread_reuses_none_of_its_later_work(tmp_path):
    thread = Thread(tmp_path)
    untouched = snapshot(thread.first["run_dir"])
    for loop, rounds in (({"keep": "last"}, 3), ({"candidates": 2}, 3), ({"max_edits": 1}, 2), ({"max_edits": 3}, 4)):
        other = build_graph(plain(tmp_path, **loop), **thread.backends, checkpointer=thread.saver)
        out = other.invoke(None, thread.before("generate"))
        assert (len(out["rounds"]), out["run_dir"] != thread.first["run_dir"]) == (rounds, True)
        assert RunFolder(out["run_dir"]).config["loop"].items() >= loop.items()
    assert snapshot(thread.first["run_dir"]) == untouched


def test_a_fault_in_a_fork_loses_no_image(tmp_path):
    thread = Thread(tmp_path, candidates=2, max_edits=0)

    def second_fails():
        if len(thread.painter.calls) == 3 and not faults:
            faults.append(True)
            raise Fault

    thread.painter.before, faults = second_fails, []
    with pytest.raises(Fault):
        thread.fork(thread.before("generate"), {"seed": 2})
    assert thread.graph.invoke(None, THREAD)["usage"].images == 2
    assert (len(thread.painter.calls), len(list(tmp_path.iterdir()))) == (4, 2)


@pytest.mark.parametrize(
    ("node", "change", "message"),
    [
        ("generate", {"checklist": [{"check_type": "style", "source": "image_7"}]}, "names image_7"),
        ("generate", {"prompt": " "}, "it is empty"),
        ("generate", {"checklist": []}, "the checklist is empty"),
        ("edit", {"size": "16x16"}, "only before the first image"),
        ("edit", {"rounds": [{"index": 0}]}, "the graph's state: rounds.0"),
    ],
)
def test_an_update_that_cannot_be_used_gets_one_line(tmp_path, node, change, message):
    thread = Thread(tmp_path)
    untouched = snapshot(thread.first["run_dir"])
    with pytest.raises(RequestError, match=message):
        thread.fork(thread.before(node), change)
    assert snapshot(thread.first["run_dir"]) == untouched


def test_a_review_can_be_answered_differently(tmp_path):
    thread = Thread(tmp_path, review=True)
    thread.graph.invoke(Command(resume="accept"), THREAD)
    first = thread.graph.invoke(Command(resume="stop"), THREAD)
    untouched, points = (
        snapshot(first["run_dir"]),
        [thread.before(node) for node in ("review", "evaluate", "review_plan")],
    )

    def answered(point, *replies):
        out = thread.graph.invoke(None, point)
        for reply in replies:
            assert out["__interrupt__"]
            out = thread.graph.invoke(Command(resume=reply), THREAD)
        return out

    for point, words in zip(points, ("add a hat", "add a scarf"), strict=False):
        out = answered(point, {"instruction": words, "mask": swatch("white")}, "stop")
        assert [round.instruction for round in out["rounds"]] == ["", words]
    assert answered(points[0], "stop")["run_dir"] == first["run_dir"]
    assert answered(points[2], [STYLE], "stop")["checklist"] == [Item(**STYLE), PROMPT_ITEM]
    assert snapshot(first["run_dir"]) == untouched


changes = st.sampled_from(
    [
        {},
        {"seed": 2},
        {"seed": 3},
        {"prompt": "x"},
        {"prompt": "y"},
        {"checklist": [STYLE]},
        {"checklist": LONGER},
        {"images": [swatch("blue")]},
        {"images": [swatch(), swatch("pink")]},
        {"seed": 4, "checklist": [STYLE]},
    ]
)


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 99), changes), min_size=1, max_size=3), st.booleans(), st.integers(1, 2))
def test_any_forks_of_forks_are_true_and_touch_no_finished_run(forks, additions, candidates):
    with tempfile.TemporaryDirectory() as folder:
        thread = Thread(Path(folder), passes=0.6, blend=additions, redraw=additions, candidates=candidates)
        for place, change in forks:
            finished = {run: snapshot(run) for run in Path(folder).iterdir() if (run / "result.json").exists()}
            point = (points := thread.points())[place % len(points)]
            out = thread.fork(point.config, change)
            assert {run: snapshot(run) for run in finished} == finished
            request = RunFolder(out["run_dir"]).request
            assert all(getattr(request, key) == change[key] for key in change.keys() & {"prompt", "seed"})
            assert (
                out["checklist"][:-1] == [Item(**item) for item in change.get("checklist", [])]
                or "checklist" not in change
            )
            assert_true(out, thread)


STRICT = """
import logging, sys
from langgraph.checkpoint.memory import InMemorySaver
from tests.fakes import HashJudge, HashPainter, plain
from vacot_agent import build_graph

graph = build_graph(plain(sys.argv[1]), generator=HashPainter(), reasoner=HashJudge(0), checkpointer=InMemorySaver())
thread = {"configurable": {"thread_id": "1"}}
graph.invoke({"prompt": "a cat"}, thread)
point = next(point for point in graph.get_state_history(thread) if point.next == ("edit",))
as_json = {"rounds": [round.model_dump() for round in point.values["rounds"]], "seed": 2}
print(len(graph.invoke(None, graph.update_state(point.config, as_json))["rounds"]))
"""


def test_a_strict_checkpointer_gives_our_records_back(tmp_path):
    env = os.environ | {"LANGGRAPH_STRICT_MSGPACK": "true"}
    done = subprocess.run([sys.executable, "-c", STRICT, tmp_path], cwd=ROOT, env=env, capture_output=True, text=True)
    assert (done.stdout.strip(), done.stderr) == ("3", "")
