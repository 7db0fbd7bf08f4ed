import pytest

from tests.commands import sets, vacot, vacot_json
from vacot_agent.backends.bagel import BagelPipeline
from vacot_agent.benchmarks.sprites.tables import wilson
from vacot_agent.checklist import Evaluation, Verdict
from vacot_agent.sprites.backends import Checker, Painter


@pytest.fixture
def evaluate(tmp_path):
    (tmp_path / "config.yaml").write_text("generator: {kind: painter, mistakes: 0.6}\nreasoner: {kind: checker}")
    return lambda *options: vacot_json(
        "eval", "sprites", "--config", tmp_path / "config.yaml", "--out", tmp_path / "out", *options
    )


def test_an_exact_judge_removes_failures_and_the_single_pass_is_the_loops_first_image(evaluate):
    loop, single = evaluate("--limit", 20), evaluate("--limit", 20, *sets(loop__max_edits=0))
    assert single["score"] == loop["single_pass"] < loop["score"]
    assert [loop[key] for key in ("failing_items_caught", "good_items_passed", "checklists_right")] == [1, 1, 1]


def test_the_score_is_the_checkers_opinion_and_not_the_models(evaluate, monkeypatch):
    monkeypatch.setattr(
        Checker, "evaluate", lambda _, t: Evaluation(verdicts=[Verdict(passed=True)] * len(t.checklist))
    )
    result = evaluate("--limit", 12)
    assert (result["failing_items_caught"], result["failures_removed"], result["images_per_request"]) == (0, 0, 1)
    assert 0 < result["score"] < 1


def test_the_tables_agree_with_separate_runs_and_a_rerun_draws_nothing(evaluate, monkeypatch, tmp_path):
    separate = evaluate("--limit", 8, *sets(loop__max_edits=1))["score"]
    result = evaluate("--limit", 8, "--tables")
    rows = {row[0]: row for row in result["tables"]["Strategies"]}
    assert rows["keep the best"][2].startswith(f"{separate:.3f}")
    assert rows["resample, no editing"][1:] == rows["keep the best"][1:]  # the painter ignores instructions
    assert rows["two candidates a round"][1::2][:2] == ["", ""]
    assert "Against the paper" in (tmp_path / "out" / "index.html").read_text()
    monkeypatch.setattr(Painter, "generate", None)
    assert evaluate("--limit", 8, "--tables") == result


def test_table_3_sets_the_configured_model_against_the_one_before_grpo(tmp_path):
    untrained = BagelPipeline.from_pretrained("nano")
    untrained.model.llm2vae.weight.data.zero_()
    untrained.save_pretrained(tmp_path / "sft")
    options = ["--sft", tmp_path / "sft", "--out", tmp_path / "out", *sets(reasoner__kind="checker", loop__max_edits=0)]
    result = vacot_json("eval", "sprites", "--limit", 4, *options)
    [_, before, after], [_, claim, _] = result["tables"].values()
    assert (before[1][:5], after[1][:5]) == ("0.000", f"{result['score']:.3f}")
    assert claim[1].startswith(f"+{result['score']:.3f}")
    assert claim[2] == "agrees"


def test_a_folder_with_other_files_is_left_alone(tmp_path):
    (tmp_path / "index.html").write_text("mine")
    result = vacot("eval", "sprites", "--limit", 1, "--out", tmp_path)
    assert (result.exit_code, "holds other files" in result.stderr) == (2, True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_the_interval_is_wilsons():
    from scipy.stats import binomtest

    assert wilson(17, 20) == pytest.approx(tuple(binomtest(17, 20).proportion_ci(method="wilson")), abs=1e-4)
