import json

import pytest
import yaml
from typer.testing import CliRunner

from tests.rewards.fakes import BAG, FIDO, RECIPE, REX, STRAY, picture, request
from vacot_agent import build_graph
from vacot_agent.backends.protocols import Generator, Reasoner
from vacot_agent.checklist import Evaluation, Verdict
from vacot_agent.cli import app
from vacot_agent.errors import ConfigError
from vacot_agent.graphs.resume import resume

DOG = request([picture(REX)], "the dog in image_1")
PASS = Verdict(passed=True, reason="looks right", confidence=0.9)
PROMPT = "the dog in image_1 runs"


class Trusting(Reasoner):
    def plan(self, transcript):
        return DOG.checklist[:1]

    def evaluate(self, transcript):
        return Evaluation(verdicts=[PASS] * len(transcript.checklist))


class Scripted(Generator):
    def __init__(self, *colors):
        super().__init__()
        self.colors, self.instructions = iter(colors), []

    def generate(self, transcript, size, seeds):
        self.instructions.append(transcript.evaluation and transcript.evaluation.instruction)
        return [picture(next(self.colors), seed=seed) for seed in seeds]


@pytest.fixture
def recipe(tmp_path):
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(RECIPE))
    return str(tmp_path / "recipe.yaml")


@pytest.fixture
def run(tmp_path, recipe):
    generator = Scripted(BAG, STRAY, FIDO, REX)
    config = {
        "loop": {"verify": recipe, "candidates": 2, "local_edits": False, "blend": False},
        "runs": str(tmp_path / "runs"),
    }
    graph = build_graph(config, generator=generator, reasoner=Trusting())
    return graph.invoke({"prompt": PROMPT, "images": [picture(REX)], "seed": 1}), generator


def test_the_loop_edits_what_the_reasoner_missed_and_ranks_candidates_by_score(run):
    out, generator = run
    assert [round.image for round in out["rounds"]] == ["rounds/0/image_1.png", "rounds/1/image_1.png"]
    assert generator.instructions[1].startswith("Replace the dog with the dog in image_1")
    assert out["stop_reason"] == "satisfied"


def test_a_run_folder_cannot_make_resume_import_code_unasked(run, recipe):
    backends = {"generator": Scripted(), "reasoner": Trusting()}
    with pytest.raises(ConfigError, match=r"would run tests\.rewards\.fakes:Squares"):
        resume(run[0]["run_dir"], **backends)
    assert resume(run[0]["run_dir"], overrides=[f"loop.verify={recipe}"], **backends)["best_round"] == 1


def score(*arguments):
    return CliRunner().invoke(app, ["score", *map(str, arguments)])


def test_vacot_score_reads_a_run_folder(run, recipe):
    result = score(run[0]["run_dir"], "--config", recipe, "--json")
    totals = {each["image"]: each["total"] for each in json.loads(result.stdout)["scores"]}
    assert len(totals) == 5 and totals["rounds/0/image_0.png"] == 0
    assert totals["final.png"] == totals["rounds/1/image_1.png"] == max(totals.values())


def test_vacot_score_reads_images_and_explains_each_item(tmp_path, recipe):
    rex, bag = tmp_path / "rex.png", tmp_path / "bag.png"
    picture(REX).save(rex)
    picture(BAG).save(bag)
    result = score(rex, bag, "--prompt", PROMPT, "-i", rex, "--config", recipe, "--set", "copy_penalty=0.5")
    assert result.exit_code == 0
    assert "0.900  identity of the dog in image_1: pasted" in result.stdout
    assert "0.000  identity of the dog in image_1: not found in the image" in result.stdout
    for arguments, message in [
        ([rex], "--prompt"),
        ([rex, "--prompt", PROMPT], "names image_1"),
        ([tmp_path], "not a run's folder"),
        ([tmp_path, rex], "folder alone"),
        ([tmp_path / "gone.png"], "no such file"),
    ]:
        result = score(*arguments)
        assert result.exit_code == 2 and message in result.stderr
