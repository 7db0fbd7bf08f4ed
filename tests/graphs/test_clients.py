"""The graph as LangChain's users call it: messages, data URLs, settings for one request, tools and callbacks."""

import pytest
from langchain_core.callbacks import UsageMetadataCallbackHandler
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import RunnableLambda
from langgraph.types import Command

from tests.fakes import HashPainter, ScriptedJudge, plain, snapshot, swatch
from vacot_agent import RequestError, build_graph, load_image, make_checkpointer, resume
from vacot_agent.graphs import branch
from vacot_agent.images import data_url, png_bytes
from vacot_agent.runs.folder import RunFolder

PROMPT, URL = "the thing in image_1", data_url(png_bytes(swatch()))
REQUEST = {"prompt": PROMPT, "images": [swatch()], "seed": 1}


@pytest.fixture
def graph(tmp_path):
    return build_graph(plain(tmp_path), generator=HashPainter(), reasoner=ScriptedJudge())


def said(*blocks):
    return [
        HumanMessage("earlier"),
        AIMessage("yes?"),
        {"role": "user", "content": [{"type": "text", "text": PROMPT}, *blocks]},
    ]


@pytest.mark.parametrize(
    "given",
    [
        {"prompt": PROMPT, "images": [URL]},
        {"messages": said({"type": "image_url", "image_url": {"url": URL}})},
        {"messages": said({"type": "image", "base64": URL.partition(",")[2], "mime_type": "image/png"})},
        {
            "messages": said(
                {
                    "type": "image",
                    "source": {"type": "base64", "media_type": "image/png", "data": URL.partition(",")[2]},
                }
            )
        },
        {"messages": [("user", PROMPT)], "images": [URL]},
    ],
)
def test_each_form_of_a_request_gives_the_same_image(graph, given):
    assert graph.invoke(given | {"seed": 1})["image"].read_bytes() == graph.invoke(REQUEST)["image"].read_bytes()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (
            {"messages": said({"type": "image_url", "image_url": {"url": "http://127.0.0.1/a.png"}})},
            "no link is fetched",
        ),
        ({"messages": [AIMessage("hello")]}, "none from the user"),
        ({"messages": [3]}, "must be chat messages"),
        ({"prompt": PROMPT, "images": ["data:image/png;base64," + "QUJD" * 5000]}, "not an image"),
        ({"prompt": PROMPT, "images": ["data:image/png," + "x" * 5000]}, "data URL cannot be read"),
        ({"prompt": PROMPT, "images": ["QUJD" * 5000]}, "too long"),
    ],
)
def test_an_error_never_echoes_a_picture(graph, given, message):
    with pytest.raises(RequestError, match=message) as raised:
        graph.invoke(given)
    assert len(str(raised.value)) < 400


def test_a_request_has_its_own_settings_and_the_next_does_not(graph):
    out = graph.invoke(REQUEST, context={"max_edits": 0, "candidates": 3})
    assert (len(out["rounds"]), out["usage"].images, RunFolder(out["run_dir"]).config["loop"]["max_edits"]) == (1, 3, 0)
    assert len(graph.invoke(REQUEST)["rounds"]) == 3
    for context, message in (({"max_edit": 1}, "did you mean 'max_edits'"), ({"redraw": True}, "cannot turn it on")):
        with pytest.raises(RequestError, match=message):
            graph.invoke(REQUEST, context=context)


def test_a_requests_settings_outlast_a_review(tmp_path):
    backends = {"generator": HashPainter(), "reasoner": ScriptedJudge()}
    graph, thread = (
        build_graph(plain(tmp_path, review=True), **backends, checkpointer=make_checkpointer()),
        {"configurable": {"thread_id": "1"}},
    )
    graph.invoke(REQUEST, thread, context={"max_edits": 0, "keep": "last"})
    graph.invoke(Command(resume="accept"), thread)
    assert (graph.invoke(Command(resume="accept"), thread)["stop_reason"], len(list(tmp_path.iterdir()))) == (
        "max_edits",
        1,
    )


@pytest.mark.filterwarnings("ignore:.*beta")
def test_as_a_tool_it_asks_for_a_prompt_alone(graph):
    tool = graph.as_tool(name="draw")
    assert tool.tool_call_schema.model_json_schema()["required"] == ["prompt"]
    assert tool.invoke({"prompt": PROMPT, "images": [URL]})["stop_reason"] == "max_edits"


def test_callbacks_hear_of_each_model_call(graph):
    handler = UsageMetadataCallbackHandler()
    out = graph.invoke(REQUEST, {"callbacks": [handler]})
    assert handler.usage_metadata["reasoner"]["total_tokens"] == out["usage"].tokens == 36
    assert list(graph.stream(REQUEST, stream_mode="messages")) == []


def test_a_branch_goes_on_from_any_round_and_leaves_its_run_alone(tmp_path):
    backends = {"generator": HashPainter(), "reasoner": ScriptedJudge([(False, True), False])}
    first = build_graph(plain(tmp_path), **backends).invoke(REQUEST)
    untouched, worse = snapshot(first["run_dir"]), load_image(first["run_dir"] / first["rounds"][1].image)
    path = RunnableLambda(lambda round: branch(first["run_dir"], round)).invoke(1)
    assert (load_image(path / "final.png"), resume(path, **backends)["best_round"]) == (worse, 1)
    out = resume(path, edit="add a hat", **backends)
    assert (backends["generator"].calls[-1][0].current, len(out["rounds"]), out["usage"].images) == (worse, 3, 1)
    assert snapshot(first["run_dir"]) == untouched
    with pytest.raises(RequestError, match="no round 3"):
        branch(first["run_dir"], 3)
