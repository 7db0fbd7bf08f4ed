"""A budget is never overspent."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.backends.server import Server, completion
from tests.fakes import HashPainter, ScriptedJudge, plain, swatch
from vacot_agent import ConfigError, build_graph, load_config, resume
from vacot_agent.budget import Budget, BudgetSpent, Purse

REQUEST = {"prompt": "the thing in image_1", "images": [swatch()], "seed": 1, "size": (32, 32)}


@pytest.mark.parametrize(
    "budget", [{"images": 2}, {"tokens": 30}, {"cost": 0.1, "prices": {"image": 0.04, "million_input_tokens": 100}}]
)
def test_a_run_ends_with_its_best_image_and_goes_on_under_a_larger_budget(tmp_path, budget):
    backends = {"generator": HashPainter(), "reasoner": ScriptedJudge()}
    out = build_graph(plain(tmp_path, max_edits=4) | {"budget": budget}, **backends).invoke(REQUEST)
    assert (out["stop_reason"], len(out["rounds"]), out["refusal"]) == ("budget", 2, None)
    assert Budget(**budget).exceeded_by(out["usage"]) is None
    assert resume(out["run_dir"], **backends)["usage"] == out["usage"]
    further = resume(out["run_dir"], overrides=["budget={}"], **backends)
    assert (further["stop_reason"], len(backends["generator"].calls)) == ("max_edits", 5)


def test_a_cost_needs_prices():
    with pytest.raises(ConfigError, match="needs `prices`"):
        load_config({"budget": {"cost": 5}})


@settings(max_examples=10)
@given(st.integers(0, 12), st.integers(1, 2))
def test_runs_at_once_share_a_purse(images, candidates):
    painter, purse = HashPainter(), Purse(Budget(images=images))
    generator, reasoner = purse.guard(painter, ScriptedJudge())
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(5) as pool:
        graph = build_graph(plain(folder, candidates=candidates), generator=generator, reasoner=reasoner)
        faults = [job.exception() for job in [pool.submit(graph.invoke, REQUEST) for _ in range(5)]]
    assert len(painter.calls) == purse.spent.images == images - images % candidates
    assert any(faults) and all(isinstance(fault, BudgetSpent) for fault in filter(None, faults))


@pytest.mark.parametrize("tokens", [100, 9000, 12000, 30000])
def test_a_services_tokens_are_set_aside_before_each_request(tmp_path, tokens):
    """The judge here is as dear as its settings allow, and has to be asked again."""

    def dear(request):
        reply = work(request) if len(server.requests) % 3 else completion("not JSON")
        if "choices" in reply.body:
            reply.body["usage"] = {"prompt_tokens": 1200 * len(request.images), "completion_tokens": 1024}
        billed.append(sum(reply.body["usage"].values()))
        return reply

    with Server() as server:
        work, billed = server.work, []
        server.work = lambda request: dear(request) if "chat" in request.path else billed.append(1050) or work(request)
        server.judge = lambda _: False
        backends = dict.fromkeys(["generator", "reasoner"], server.config("openai"))
        with suppress(BudgetSpent):
            out = build_graph(plain(tmp_path, max_edits=50) | backends | {"budget": {"tokens": tokens}}).invoke(REQUEST)
            assert (out["stop_reason"], out["usage"].tokens) == ("budget", sum(billed))
    assert sum(billed) <= tokens and bool(billed) == (tokens > 100)
