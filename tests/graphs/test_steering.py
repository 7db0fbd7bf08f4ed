import pytest
from langgraph.types import Command

from tests.fakes import HashPainter, ScriptedJudge, plain, swatch
from vacot_agent import RequestError, build_graph, load_image, make_checkpointer, resume

REQUEST = {"prompt": "the thing in image_1", "images": [swatch()], "seed": 1}


def reviewed(tmp_path, script, *replies):
    """The output after these replies, the questions that were asked, and the backends."""
    painter, judge = HashPainter(), ScriptedJudge(script)
    graph = build_graph(plain(review=True), generator=painter, reasoner=judge, checkpointer=make_checkpointer())
    thread, asked = {"configurable": {"thread_id": "1", "run_dir": tmp_path}}, []
    out = graph.invoke(REQUEST, thread)
    assert not painter.calls
    for reply in replies:
        asked.append(out["__interrupt__"][0].value)
        out = graph.invoke(Command(resume=reply), thread)
    return out, asked, painter, judge


def test_a_person_edits_the_checklist_and_is_asked_again_after_a_mistake(tmp_path):
    bad, good = ([{"check_type": "style", "source": source}] for source in ("image_4", "image_1"))
    out, asked, painter, _ = reviewed(tmp_path, [True], bad, good, "maybe", "accept")
    assert ["error" in question for question in asked] == [False, True, False, True]
    assert [str(item) for item in out["checklist"]] == ["style of image_1", "the image follows the prompt"]
    assert (painter.calls[0][0].checklist, out["stop_reason"]) == (out["checklist"], "satisfied")


def test_a_person_can_drop_every_item(tmp_path):
    assert len(reviewed(tmp_path, [True], [], "accept")[0]["checklist"]) == 1


def test_a_person_stops(tmp_path):
    out, asked, painter, _ = reviewed(tmp_path, [False], "accept", "accept", "stop")
    assert (out["stop_reason"], len(painter.calls), asked[-1]["image"].exists()) == ("user", 2, True)


def test_a_persons_instruction_overrules_a_pass_and_its_image_is_the_result(tmp_path):
    out, _, painter, judge = reviewed(tmp_path, [True, False], "accept", {"instruction": "night, as Image 1"}, "stop")
    assert painter.calls[1][0].evaluation.instruction == out["rounds"][1].instruction == "night, as image_1"
    assert "night" in judge.judged[1].prompt
    assert (out["best_round"], out["failing"]) == (1, out["checklist"])
    again = resume(tmp_path, generator=painter, reasoner=judge)
    assert (again["rounds"], len(painter.calls)) == (out["rounds"], 2)


def test_a_finished_run_goes_one_step_further_from_its_best_image(tmp_path):
    backends = {"generator": HashPainter(), "reasoner": ScriptedJudge([(False, True), False])}
    before = build_graph(plain(tmp_path, max_edits=1), **backends).invoke(REQUEST)
    best = load_image(before["image"])
    with pytest.raises(RequestError, match="image_2"):
        resume(before["run_dir"], edit="like image_2", **backends)
    after = resume(before["run_dir"], edit="add a hat", **backends)
    assert backends["generator"].calls[-1][0].current == best
    assert [round.evaluation for round in after["rounds"][:2]] == [round.evaluation for round in before["rounds"]]
    assert (len(after["rounds"]), after["best_round"], after["stop_reason"]) == (3, 2, "user")
    last = resume(before["run_dir"], edit="and a scarf", **backends)
    assert [round.instruction for round in last["rounds"][2:]] == ["add a hat", "and a scarf"]
    assert len(backends["generator"].calls) == 4
