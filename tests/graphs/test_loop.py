"""The loop's rules, over any sequence of verdicts and faults."""

import itertools
import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.fakes import Fault, HashPainter, ScriptedJudge, plain, swatch
from vacot_agent import BackendError, build_graph, load_image, resume
from vacot_agent.checklist import PROMPT_ITEM, Evaluation, Verdict

REQUEST = {"prompt": "image_1 with image_2", "images": [swatch("red"), swatch("blue")], "seed": 3}
scripts = st.lists(st.tuples(st.booleans(), st.booleans(), st.booleans()), min_size=1, max_size=8)
loops = st.fixed_dictionaries(
    {"max_edits": st.integers(0, 3), "candidates": st.integers(1, 2), "keep": st.sampled_from(["best", "last"])}
)


def run(folder, judge, painter=None, request=REQUEST, **loop):
    graph = build_graph(plain(**loop), generator=painter or HashPainter(), reasoner=judge)
    return graph.invoke(request, {"configurable": {"run_dir": folder}})


def merit(candidate):
    passes = [verdict.passed for verdict in candidate.evaluation.verdicts]
    return passes[-1], sum(passes)


def kept(rounds, keep):
    return rounds[-1] if keep == "last" else max(reversed(rounds), key=merit)


@settings(max_examples=60)
@given(scripts, loops)
def test_the_rules_of_the_loop(script, loop):
    with tempfile.TemporaryDirectory() as folder:
        judge, painter = ScriptedJudge(script), HashPainter()
        out = run(folder, judge, painter, **loop)
        rounds = out["rounds"]
        assert judge.plans == 1
        assert all(seen.checklist == out["checklist"] for seen in judge.judged)
        assert len(judge.judged) == len(painter.calls) == out["usage"].images == len(rounds) * loop["candidates"]
        assert len({seed for _, seed in painter.calls}) == len(painter.calls)
        assert not any(round.evaluation.satisfied for round in rounds[:-1])
        if rounds[-1].evaluation.satisfied:
            assert (out["stop_reason"], out["failing"], rounds[-1].evaluation.instruction) == ("satisfied", [], "")
        else:
            assert (out["stop_reason"], len(rounds)) == ("max_edits", loop["max_edits"] + 1)
        assert all(merit(round) >= merit(other) for round in rounds for other in round.others)
        for round in rounds[1:]:
            source, (shown, _) = (
                kept(rounds[: round.index], loop["keep"]),
                painter.calls[round.index * loop["candidates"]],
            )
            assert (round.edited_from, shown.evaluation) == (source.image, source.evaluation)
            assert shown.current == load_image(out["run_dir"] / source.image)
        best = kept(rounds, loop["keep"])
        assert out["image"].read_bytes() == (out["run_dir"] / best.image).read_bytes()
        assert len(out["failing"]) == 3 - merit(best)[1]


@settings(max_examples=40)
@given(
    scripts, loops, st.sets(st.integers(0, 15), min_size=1), st.sampled_from([Fault, KeyboardInterrupt, MemoryError])
)
def test_faults_change_nothing_and_repeat_nothing(script, loop, faults, kind):
    calls = itertools.count()

    def maybe_fail():
        if next(calls) in faults:
            raise kind

    with tempfile.TemporaryDirectory() as folder:
        unbroken = run(Path(folder, "a"), ScriptedJudge(script), **loop)
        judge, painter, out = ScriptedJudge(script, maybe_fail), HashPainter(maybe_fail), None
        while out is None:
            try:
                broken = Path(folder, "b")
                out = (
                    resume(broken, generator=painter, reasoner=judge)
                    if broken.exists()
                    else run(broken, judge, painter, **loop)
                )
            except kind:
                assert not (broken / "result.json").exists()
        assert (out["rounds"], out["usage"]) == (unbroken["rounds"], unbroken["usage"])
        assert out["image"].read_bytes() == unbroken["image"].read_bytes()
        assert (judge.plans, len(painter.calls), len(judge.judged)) == (1, out["usage"].images, out["usage"].images)


def test_confidence_and_then_scores_break_ties():
    def rank(**fields):
        return Evaluation(verdicts=[Verdict(passed=False, **fields), Verdict(passed=True)]).rank

    assert rank(confidence=0.6) > rank(confidence=0.9)
    assert rank(confidence=0.9, score=0.5) > rank(confidence=0.6, score=0.4)


@pytest.mark.parametrize(("request_", "loop"), [({"prompt": "a cat"}, {}), (REQUEST, {"plan": False})])
def test_without_references_or_planning_only_the_prompt_is_checked(tmp_path, request_, loop):
    judge = ScriptedJudge([True])
    assert (run(tmp_path, judge, request=request_, **loop)["checklist"], judge.plans) == ([PROMPT_ITEM], 0)


def test_a_forgotten_reference_gets_an_item(tmp_path):
    judge = ScriptedJudge([True])
    judge.plan = lambda transcript: []
    assert [item.images for item in run(tmp_path, judge)["checklist"]] == [[1], [2], []]


def test_a_request_can_bring_its_checklist_and_its_first_image(tmp_path):
    judge, painter = ScriptedJudge([False, True]), HashPainter()
    own = {"checklist": [{"check_type": "style", "source": "Image 2"}], "start_image": swatch("green")}
    out = run(tmp_path, judge, painter, REQUEST | own)
    assert (judge.plans, [str(item) for item in out["checklist"][:-1]]) == (0, ["style of image_2"])
    assert [transcript.current for transcript, _ in painter.calls] == [swatch("green")]


@pytest.mark.parametrize("given", [[], [PROMPT_ITEM], [{"check_type": "prompt", "source": "the sign says SALE"}]])
def test_a_checklist_that_names_no_reference_is_planned(tmp_path, given):
    out = run(tmp_path, ScriptedJudge([True]), request=REQUEST | {"checklist": given})
    assert [item.images for item in out["checklist"][:2]] == [[1], [2]]


def test_a_reference_that_the_users_checklist_leaves_out_is_named(tmp_path):
    out = run(
        tmp_path, ScriptedJudge([True]), request=REQUEST | {"checklist": [{"check_type": "style", "source": "image_2"}]}
    )
    assert out["notes"] == ["No item of the checklist names image_1, so nothing checked it."]


def test_a_users_prompt_item_is_checked(tmp_path):
    sale = {"check_type": "prompt", "source": "the sign says SALE"}
    out = run(tmp_path, ScriptedJudge([(True, True, False, True)]), request=REQUEST | {"checklist": [sale]})
    assert (out["stop_reason"], list(map(str, out["failing"]))) == ("max_edits", ["the sign says SALE"])


def test_a_check_that_was_not_made_ends_the_run_unverified_and_says_why(tmp_path):
    out = run(tmp_path, ScriptedJudge([(False, None, True), (True, None, True)]))
    assert (out["stop_reason"], out["failing"], out["unchecked"]) == ("unverified", [], [out["checklist"][1]])
    assert len(out["rounds"]) == 2
    assert "not checked" in (tmp_path / "report.html").read_text()


def test_the_result_has_the_size_that_was_asked_for(tmp_path):
    request = REQUEST | {"size": (16, 16), "start_image": swatch("green")}
    assert load_image(run(tmp_path / "start", ScriptedJudge([True]), request=request)["image"]).size == (16, 16)
    for blend in (False, True):
        painter = HashPainter()
        painter.generate = lambda transcript, size, seeds: [swatch((seeds[0] % 256, 0, 0), (30, 10))]
        out = run(tmp_path / str(blend), ScriptedJudge(), painter, blend=blend, max_edits=1)
        assert [load_image(out["run_dir"] / round.image).size for round in out["rounds"]] == [(8, 8)] * 2
        assert [load_image(path).size for path in out["run_dir"].glob("rounds/*/raw_0.png")] == [(30, 10)] * 2
        assert "drew 30x10 where 8x8 was asked for" in out["notes"][0]


def test_transparency_reaches_the_result_and_models_read_it_on_white(tmp_path):
    painter, judge = HashPainter(), ScriptedJudge()
    painter.generate = lambda transcript, size, seeds: [Image.new("RGBA", size, (seeds[0] % 256, 0, 0, 0))]
    out = run(tmp_path, judge, painter, blend=True)
    assert Image.open(out["image"]).getchannel("A").getextrema() == (0, 0)
    assert judge.judged[-1].current == swatch("white", (8, 8))


def test_the_evaluator_cannot_add_items(tmp_path):
    with pytest.raises(BackendError, match="4 verdicts for 3 items"):
        run(tmp_path, ScriptedJudge([(True,) * 4]))


def test_a_generator_cannot_skip_an_image(tmp_path):
    painter = HashPainter()
    painter.generate = lambda *_: []
    with pytest.raises(BackendError, match="fewer images"):
        run(tmp_path, ScriptedJudge(), painter)


def test_the_trace_tells_what_was_sent_and_replied(tmp_path):
    run(tmp_path, ScriptedJudge([False, True]))
    events = [json.loads(line) for line in (tmp_path / "trace.jsonl").read_text().splitlines()]
    nodes = [event for event in events if event["event"] == "node"]
    assert [(event["node"], event["round"]) for event in nodes[:5]] == [
        ("plan", 0), ("generate", 0), ("evaluate", 0), ("edit", 1), ("evaluate", 1)
    ]  # fmt: skip
    assert (nodes[2]["input_tokens"], nodes[2]["duration"] > 0) == (10, True)
    call = [event for event in events if event["event"] == "call"][1]
    assert call["sent"] == [{"role": "current", "image": "rounds/1/image_0.png"}, {"role": "question", "text": "well?"}]
    assert call["reply"] == "so so"
