"""The graph through each of LangGraph's interfaces."""

import asyncio
import json
import runpy
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypedDict

import pytest
from langgraph.graph import START, StateGraph

from tests.fakes import Fault, HashPainter, ScriptedJudge, plain, swatch
from vacot_agent import ConfigError, RequestError, build_graph, load_config, make_checkpointer, resume
from vacot_agent.runs.records import Round
from vacot_agent.settings import preset_folder
from vacot_agent.sprites.sampling import sample_request

REQUEST = {"prompt": "the thing in image_1", "images": [swatch()], "seed": 1}
THREAD = {"configurable": {"thread_id": "one"}}


@pytest.fixture
def build(tmp_path):
    def build(judge=None, painter=None, **options):
        backends = {"generator": painter or HashPainter(), "reasoner": judge or ScriptedJudge()}
        return build_graph(plain(tmp_path / "runs"), **backends, **options)

    return build


def pixels(out):
    return Path(out["image"]).read_bytes()


def test_every_interface_gives_the_same_image(build, tmp_path):
    graph, expected = build(), pixels(build().invoke(REQUEST))
    swatch().save(tmp_path / "red.png")
    assert pixels(graph.invoke({**REQUEST, "images": [tmp_path / "red.png"]})) == expected
    assert pixels(asyncio.run(graph.ainvoke(REQUEST))) == expected
    assert pixels(list(graph.stream(REQUEST))[-1]["stop"]) == expected
    assert pixels(graph.with_config(tags=["x"]).invoke(REQUEST)) == expected


def test_runs_in_a_batch_never_mix(build):
    requests = [{**REQUEST, "prompt": f"number {n}"} for n in range(6)]
    outs = build().batch(requests)
    assert [pixels(out) for out in outs] == [pixels(build().invoke(request)) for request in requests]
    assert len({out["run_dir"] for out in outs}) == len(set(map(pixels, outs))) == 6
    assert {(out["usage"].images, out["usage"].input_tokens) for out in outs} == {(3, 30)}


def test_progress_is_on_the_custom_stream(build):
    assert list(build().stream(REQUEST, stream_mode="custom")) == [
        {"node": node, "round": round, "step": 1, "steps": 1} for round, node in enumerate(["generate", "edit", "edit"])
    ]


def test_a_thread_inherits_nothing(build, tmp_path, caplog):
    graph = build(checkpointer=make_checkpointer(tmp_path / "threads.db"))
    extras = {
        "size": (16, 16),
        "start_image": swatch("blue"),
        "checklist": [{"check_type": "style", "source": "image_1"}],
    }
    graph.invoke(REQUEST | extras, THREAD)
    with pytest.raises(RequestError):
        graph.invoke({**REQUEST, **extras, "prompt": "image_5"}, THREAD)
    out, fresh = (
        asyncio.run(graph.ainvoke({"prompt": "a cat", "seed": 1}, THREAD)),
        build().invoke({"prompt": "a cat", "seed": 1}),
    )
    assert (out["checklist"], out["rounds"], pixels(out)) == (fresh["checklist"], fresh["rounds"], pixels(fresh))
    state = graph.get_state(THREAD).values
    assert isinstance(state["rounds"][0], Round)
    assert state["images"] is None
    assert not caplog.records


def test_a_thread_goes_on_after_a_fault(build):
    faults = iter([False, False, True])

    def before():
        if next(faults, False):
            raise Fault

    painter = HashPainter()
    graph = build(ScriptedJudge(before=before), painter, checkpointer=make_checkpointer())
    with pytest.raises(Fault):
        graph.invoke(REQUEST, THREAD)
    assert pixels(graph.invoke(None, THREAD)) == pixels(build().invoke(REQUEST))
    assert len(painter.calls) == 3


def test_as_a_subgraph(build):
    class Shop(TypedDict):
        product: str
        prompt: str
        images: list[Any]
        seed: int
        image: Path

    builder = StateGraph(Shop)
    builder.add_sequence([("write", lambda state: {"prompt": f"the {state['product']} in image_1"}), ("draw", build())])
    builder.add_edge(START, "write")
    out = builder.compile(make_checkpointer()).invoke({"product": "thing", "images": [swatch()], "seed": 1}, THREAD)
    assert pixels(out) == pixels(build().invoke(REQUEST))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image": [swatch()]}, "unknown key 'image': did you mean 'images'"),
        ({"prompt": None}, "prompt: Field required"),
        ({"prompt": " \n"}, "prompt: it is empty"),
        ({"prompt": "x" * 8001}, "limit is 8,000"),
        ({"prompt": "<image3>"}, "names image_3, but only image_1 was given"),
        ({"prompt": "caf\udce9"}, "UTF-8|unicode"),
        ({"images": ["nowhere.png"]}, "nowhere.png: no such file"),
        ({"images": [3]}, "give a path or a PIL image"),
        ({"images": ["nowhere.png"] * 33}, "limit is 32"),
        ({"size": "big"}, "WIDTHxHEIGHT"),
        ({"size": (0, 8)}, "greater than 0"),
        ({"seed": -1}, "seed"),
        ({"checklist": [{"check_type": "identity", "source": "the dog"}]}, "names no image"),
        ({"checklist": [{"check_type": "identity", "source": "image_2"}]}, "names image_2"),
    ],
)
def test_a_bad_request_gets_one_line_and_no_folder(build, tmp_path, change, message):
    with pytest.raises(RequestError, match=message) as raised:
        build().invoke(REQUEST | change)
    assert "\n" not in str(raised.value)
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lop: {}", "did you mean 'loop'"),
        ("loop: {max_edit: 1}", "loop: unknown key 'max_edit': did you mean 'max_edits'"),
        ("generator: {num_inference_step: 1}", "did you mean 'num_inference_steps'"),
        ("generator: {kind: bagle}", "did you mean 'bagel'"),
        ("generator: {vae_size: [512, 1024]}", "longest side, shortest side"),
        ("loop: {}\nloop: {}", "line 2: 'loop' is given twice"),
        ("loop:\n\tmax_edits: 1", "line 2"),
        ("", "key: value"),
        ("generator: {kind: painter}", "add a `reasoner`"),
    ],
)
def test_a_bad_config_names_its_cause(tmp_path, text, message):
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(ConfigError, match=message):
        build_graph(tmp_path / "config.yaml")


def test_a_model_path_is_found_beside_its_config(tmp_path):
    (tmp_path / "weights").mkdir()
    (tmp_path / "config.yaml").write_text("generator:\r\n  model: weights\r\n", "utf-8-sig")
    assert load_config(tmp_path / "config.yaml").generator.model == str(tmp_path / "weights")


def test_nothing_is_overwritten(build, tmp_path):
    first = build().invoke(REQUEST)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "final.png").write_text("mine")
    for folder, message in (
        (first["run_dir"], "already holds a run"),
        (tmp_path / "mine", "not empty"),
        (first["image"], "a file"),
    ):
        with pytest.raises(RequestError, match=message):
            build().invoke({"prompt": "other"}, {"configurable": {"run_dir": folder}})


def test_a_moved_folder_resumes_and_two_processes_share_the_work(build, tmp_path):
    updates = build().stream(REQUEST)
    run_dir = next(updates)["start"]["run_dir"]
    updates.close()
    moved, painter = shutil.move(run_dir, tmp_path / "moved"), HashPainter()
    with ThreadPoolExecutor() as pool:
        outs = list(pool.map(lambda _: resume(moved, generator=painter, reasoner=ScriptedJudge()), range(2)))
    assert pixels(outs[0]) == pixels(outs[1]) == pixels(build().invoke(REQUEST))
    assert len(painter.calls) == 3
    assert not any(str(tmp_path) in path.read_text() for path in moved.rglob("*.json*"))


def test_a_foreign_or_later_folder_is_refused(build):
    run_dir = build().invoke(REQUEST)["run_dir"]
    manifest = json.loads((run_dir / "run.json").read_text())
    shutil.rmtree(run_dir / "rounds")
    outside = {"request": {**manifest["request"], "images": ["../../secret.png"]}}
    for change, message in (({"format": 3}, "upgrade"), (outside, "outside it")):
        (run_dir / "run.json").write_text(json.dumps(manifest | change))
        with pytest.raises(RequestError, match=message):
            resume(run_dir, generator=HashPainter(), reasoner=ScriptedJudge())


def test_the_example_graphs(tmp_path):
    sample = sample_request(0, 0)
    config = {"generator": {"kind": "painter", "mistakes": 1}, "reasoner": {"kind": "checker"}, "runs": tmp_path}
    request = {"prompt": sample.prompt, "images": sample.references}
    graphs = {path.stem: runpy.run_path(path) for path in preset_folder("graphs").glob("*.py")}
    assert graphs.keys() == {"vacot", "resample", "judge_only"}
    assert [round.edited_from for round in graphs["resample"]["build"](config).invoke(request)["rounds"]] == [None] * 3
    judged = graphs["judge_only"]["build"](config).invoke(request | {"start_image": sample.target})
    assert (judged["stop_reason"], judged["usage"].images) == ("satisfied", 0)
