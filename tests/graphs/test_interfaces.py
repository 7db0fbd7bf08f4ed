"""The graph through each of LangGraph's interfaces."""

import asyncio
import json
import runpy
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypedDict

import pytest
from langchain_core.runnables import RunnableLambda
from langgraph.errors import GraphRecursionError
from langgraph.graph import START, StateGraph
from PIL import Image

from tests.fakes import Fault, HashPainter, ScriptedJudge, plain, swatch
from vacot_agent import ConfigError, Item, RequestError, build_graph, load_config, load_image, make_checkpointer, resume
from vacot_agent.runs.folder import RunFolder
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


class Studio(TypedDict, total=False):
    prompt: str
    images: list[Any]
    checklist: list[Any]
    stop_reason: str


def parent_of(graph):
    return StateGraph(Studio).add_node("draw", graph).add_edge(START, "draw").compile(make_checkpointer())


@pytest.mark.parametrize("call", ["invoke", "ainvoke"])
def test_a_parent_that_keeps_the_checklist_gets_a_new_plan_for_a_new_request(build, call):
    judge = ScriptedJudge([True])
    parent = parent_of(build(judge))
    for count in (1, 3, 2):
        out = getattr(parent, call)({"prompt": "things", "images": [swatch()] * count}, THREAD)
        out = asyncio.run(out) if call == "ainvoke" else out
        assert [item.images for item in out["checklist"][:-1]] == [[number + 1] for number in range(count)]
    assert judge.plans == 3


def test_a_parents_own_items_outlast_a_run_and_planned_ones_do_not(build):
    parent, sale = parent_of(build()), Item(check_type="prompt", source="the sign says SALE")
    parent.invoke({"prompt": "things", "images": [swatch()] * 2, "checklist": [sale]}, THREAD)
    out = parent.invoke({"prompt": "one thing", "images": [swatch()]}, THREAD)
    assert list(map(str, out["checklist"][:-1])) == ["identity of the thing in image_1", "the sign says SALE"]


def test_a_long_run_ends_inside_a_chain():
    with tempfile.TemporaryDirectory() as folder:
        graph = build_graph(plain(folder, max_edits=12), generator=HashPainter(), reasoner=ScriptedJudge())
        for chain in (RunnableLambda(lambda _: REQUEST) | graph, RunnableLambda(lambda _: graph.invoke(REQUEST))):
            assert len(chain.invoke(None)["rounds"]) == len(asyncio.run(chain.ainvoke(None))["rounds"]) == 13
        with pytest.raises(GraphRecursionError):
            graph.invoke(REQUEST, {"recursion_limit": 10})


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF"])
def test_one_opened_image_serves_many_requests_at_once(tmp_path, kind):
    Image.effect_noise((700, 700), 60).convert("RGB").save(tmp_path / "photo", kind)
    graph = build_graph(plain(tmp_path, max_edits=0), generator=HashPainter(), reasoner=ScriptedJudge())
    for _ in range(2):
        with Image.open(tmp_path / "photo") as shared:
            outs = graph.batch([{**REQUEST, "images": [shared]}] * 6, {"max_concurrency": 6})
        assert all(load_image(out["run_dir"] / "inputs/image_1.png") == load_image(tmp_path / "photo") for out in outs)


def test_a_prompt_at_the_limit_is_stored_whole_though_its_mentions_grow(build):
    prompt = ("image1 " * 2000)[:7999] + "x"
    out = build(ScriptedJudge([True])).invoke(REQUEST | {"prompt": prompt})
    assert RunFolder.open(out["run_dir"]).request.prompt == prompt.replace("image1", "image_1")
    with pytest.raises(RequestError, match="at most 500 characters"):
        build().invoke(REQUEST | {"checklist": [{"check_type": "style", "source": ("image1 " * 80)[:500]}]})


def test_a_folder_named_nano_does_not_take_the_shipped_models_place(tmp_path, monkeypatch):
    (tmp_path / "nano").mkdir()
    monkeypatch.chdir(tmp_path)
    assert load_config("nano").generator.model == "nano"
    assert load_config("nano", ["generator.model=./nano"]).generator.model == str(tmp_path / "nano")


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
        ({"mask": swatch("white")}, "a mask needs a start image"),
        ({"start_image": swatch(), "mask": swatch("black")}, "allows no change"),
        ({"start_image": swatch(), "size": "64x32"}, "another shape than the start image, 32x32"),
        ({"checklist": [{"check_type": "style", "source": "image_1", "images": [2]}]}, "leave `images` out"),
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
        ("loop: {verify: smal}", "did you mean 'small'"),
        ("loop: {verify: {clip: {wieght: 1}}}", "did you mean 'weight'"),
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
