import json
import math
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage import data

from tests.benchmarks.support import prompt, read_lines, save_clip, save_mask2former, write_lines
from tests.commands import sets, vacot
from tests.fakes import HashPainter, ScriptedJudge, swatch
from vacot_agent.benchmarks.geneval.benchmark import GenEval
from vacot_agent.benchmarks.geneval.models import CLASSES, CocoDetector, cut_out, load_judge, masked_instances
from vacot_agent.benchmarks.geneval.rules import Instance, Prompt, believed, faults, relations
from vacot_agent.benchmarks.harness import Drawing, run_benchmark
from vacot_agent.errors import BackendError, ConfigError
from vacot_agent.rewards import load_recipe
from vacot_agent.rewards.recipe import Runtime

PROMPTS = Path(__file__).parents[3] / "shared/data/geneval/evaluation_metadata.jsonl"
COUCH = CLASSES.index("couch")
TWO_DOGS = prompt("counting", {"name": "dog", "count": 2}, exclude=[{"class": "dog", "count": 3}])
RED_DOG = prompt("colors", {"name": "dog", "color": "red"})
DOG_RIGHT_OF_CAT = prompt("position", "cat", {"name": "dog", "position": ["right of", 0]})


def seen(name, confidence=0.95, x=0, y=0):
    return Instance(name, confidence, (x, y, x + 10, y + 10))


@pytest.mark.parametrize(
    ("line", "instances", "expected"),
    [
        (prompt("single_object", "dog"), [seen("dog", 0.31), seen("dog"), seen("cat")], []),
        (prompt("two_object", "dog", "cat"), [seen("dog", 0.3), seen("cat")], ["dog: 0 found, 1 wanted"]),
        (TWO_DOGS, [seen("dog"), seen("dog"), seen("dog", 0.9)], []),
        (TWO_DOGS, [seen("dog"), seen("dog", 0.9)], ["dog: 1 found, 2 wanted"]),
        (TWO_DOGS, [seen("dog")] * 20, ["dog: 16 found, fewer than 3 wanted"]),
        (RED_DOG, [seen("dog", 0.5, x=50), seen("dog", 0.6)], []),
        (RED_DOG, [seen("dog", 0.5), seen("dog", 0.6, x=50)], ["dog: blue, not red"]),
        (DOG_RIGHT_OF_CAT, [seen("cat"), seen("dog", x=20, y=20)], []),
        (DOG_RIGHT_OF_CAT, [seen("cat", x=20), seen("dog")], ["dog: left of the cat, not right of it"]),
        (DOG_RIGHT_OF_CAT, [seen("cat"), seen("dog", x=4)], ["dog: too near the cat, not right of it"]),
        (DOG_RIGHT_OF_CAT, [seen("dog", x=20)], ["cat: 0 found, 1 wanted", "dog: nothing for it to be right of"]),
    ],
)
def test_the_rules(line, instances, expected):
    def colour_of(found):
        return ["blue" if one.box[0] else "red" for one in found]

    assert faults(Prompt(**line), believed(instances, line["tag"]), colour_of) == expected


@given(st.lists(st.integers(0, 40), min_size=8, max_size=8))
def test_relations_agree_with_the_published_formula(numbers):
    corners, sizes = np.reshape(numbers, (2, 2, 2)) + np.array([0, 0.37])[:, None, None]
    offset = np.subtract(*(corners + sizes / 2))
    reduced = np.sign(offset) * np.maximum(abs(offset) - 0.1 * sizes.sum(0), 0)
    x, y = reduced / np.linalg.norm(offset) if abs(reduced).max() >= 1e-3 else (0, 0)
    held = {"left of": x < -0.5, "right of": x > 0.5, "above": y < -0.5, "below": y > 0.5}
    assert relations(*np.hstack([corners, corners + sizes]).tolist()) == [name for name in held if held[name]]


def test_an_instance_is_scored_by_its_class_and_its_mask_and_boxed_by_its_mask():
    classes = torch.tensor([[0.5, 0.4, 0.1], [0.1, 0.1, 0.8], [0.9, 0.05, 0.05]]).log()  # the last column is no object
    masks = torch.full((3, 4, 8), -5.0)
    masks[:2, 1:3, 2:7] = math.log(3)  # the third query's mask is empty
    found = list(masked_instances(classes, masks, (8, 4), {0: "cat", 1: "dog"}))
    assert [(one.name, one.box) for one in found] == [("cat", (2, 1, 7, 3)), ("dog", (2, 1, 7, 3))]
    assert [one.confidence for one in found] == pytest.approx([0.5 * 0.75, 0.4 * 0.75])


def test_a_colour_is_read_from_the_mask_on_grey():
    mask = Image.fromarray(np.eye(32, dtype=bool))
    cut = cut_out(swatch("red"), Instance("dog", 1, (4, 4, 8, 8), mask))
    assert dict(cut.getcolors()) == {4: (255, 0, 0), 12: (153, 153, 153)}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("judge")
    return [f"judge.detector={save_mask2former(folder / 'masks', COUCH)}", f"judge.clip={save_clip(folder / 'clip')}"]


def test_mask2former_reads_800_pixels_names_classes_by_order_and_refuses_nans(tiny):
    detector, image = CocoDetector(tiny[0].partition("=")[2], Runtime()), Image.fromarray(data.chelsea()[:200, :300])
    shapes = []
    detector.network.register_forward_pre_hook(
        lambda _, __, given: shapes.append(given["pixel_values"].shape), with_kwargs=True
    )
    found = detector.detect(image)
    assert {(one.name, one.mask.size) for one in found} == {("couch", (300, 200))}
    assert shapes == [(1, 3, 800, 1216)]
    detector.network.class_predictor.bias[0] = math.nan
    with pytest.raises(BackendError, match="not finite"):
        detector.detect(image)


def test_the_official_layout_and_the_mean_of_tasks(tiny, tmp_path):
    lines = [prompt("two_object", "dog", "cat"), prompt("single_object", "couch", short="couch")]
    lines += [
        prompt("single_object", "dog"),
        prompt("single_object", "cat"),
        prompt("colors", {"name": "dog", "color": "red"}),
    ]
    benchmark = GenEval(write_lines(tmp_path / "prompts.jsonl", lines), ["single_object", "colors"], limit=2, samples=2)
    painter, out = HashPainter(), tmp_path / "out"
    drawing = Drawing(generator=painter, reasoner=ScriptedJudge([True]))
    summary = run_benchmark(benchmark, drawing, load_judge(tiny), out)

    [header, ours, margin, *_], _ = summary["tables"].values()
    assert (header[1:], ours[1:]) == (["single object", "colors", "overall"], [0.5, 0, 0.25])
    assert margin[1] == pytest.approx(1.96 * 0.5)  # of two prompts, not of four images
    assert "APPROXIMATE" in summary["headline"] and "APPROXIMATE" in (out / "index.html").read_text()
    images = sorted(out.glob("official/*/samples/*"))
    names = [f"0000{line}/samples/000{sample}.png" for line in (1, 2, 4) for sample in (0, 1)]
    assert [path.relative_to(out / "official").as_posix() for path in images] == names
    assert len({path.read_bytes() for path in images}) == 6
    assert json.loads((out / "official/00001/metadata.jsonl").read_text()) == lines[1]
    results = read_lines(*out.glob("official/approximate-*.jsonl"))
    assert [(line["filename"], line["correct"]) for line in results] == [(name, "00001" in name) for name in names]
    assert (run_benchmark(benchmark, drawing, load_judge(tiny), out), len(painter.calls)) == (summary, 6)


@pytest.fixture(scope="module")
def published():
    small = load_recipe("small")
    return load_judge([f"judge.detector={small.identity.detector}", f"judge.clip={small.clip.model}"])


def test_detr_and_clip_with_their_published_weights(published, tmp_path):
    assert [name for _, name in sorted(published.detector.names.items()) if name in CLASSES] == CLASSES
    published.detector.processor.size = {"shortest_edge": 320, "longest_edge": 480}  # a sixth of the work
    picture = Image.new("RGB", (480, 320), "white")
    picture.paste(Image.fromarray(data.chelsea()).resize((240, 160)), (0, 80))
    picture.paste(Image.fromarray(data.coffee()).resize((240, 160)), (240, 80))
    clauses = [{"name": "cat", "color": "brown"}, {"name": "cup", "position": ["right of", 0]}]
    clauses += [{"name": "cup", "position": ["above", 0]}, {"name": "cat", "color": "blue"}, "dog"]
    [case] = GenEval(write_lines(tmp_path / "p.jsonl", [prompt("position", *clauses)]), samples=1).cases
    faults = ["cup: right of the cat, not above it", "cat: brown, not blue", "dog: 0 found, 1 wanted"]
    assert published.judge(case, picture).notes == faults


def test_a_class_that_the_detector_lacks_is_refused_before_drawing(tiny, tmp_path):
    benchmark = GenEval(write_lines(tmp_path / "prompts.jsonl", [prompt("single_object", "teapot")]))
    with pytest.raises(ConfigError, match="no class 'teapot'"):
        run_benchmark(benchmark, Drawing(generator=HashPainter()), load_judge(tiny), tmp_path / "out")


@pytest.mark.skipif(not PROMPTS.is_file(), reason="needs GenEval's prompts in ../shared/data/geneval")
def test_the_official_prompts():
    cases = GenEval(PROMPTS).cases
    assert list(Counter(case.task for case in cases).values()) == [4 * n for n in (80, 99, 80, 94, 100, 100)]
    assert [case.spec.as_given() for case in cases[::4]] == read_lines(PROMPTS)
    assert {clause.name for case in cases for clause in case.spec.include} == set(CLASSES)
    assert cases[-1].file == "00552/samples/0003.png"


@pytest.mark.parametrize(
    ("line", "options", "message"),
    [
        (prompt("colours", "dog"), [], "line 1: tag"),
        (prompt("colors", {"name": "dog", "colour": "red"}), [], "line 1: include.0.colour"),
        (prompt("position", {"name": "dog", "position": ["above", 0]}), [], "an earlier clause"),
        ([], [], "line 1: each line must be a JSON object"),
        (RED_DOG, ["--task", "counting"], "no prompt of counting"),
        (RED_DOG, sets(judge__detecter="x"), "did you mean 'detector'"),
    ],
)
def test_bad_input_is_one_line(tmp_path, line, options, message):
    result = vacot("eval", "geneval", write_lines(tmp_path / "p.jsonl", [line]), *options, "--out", tmp_path / "out")
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert message in result.stderr
