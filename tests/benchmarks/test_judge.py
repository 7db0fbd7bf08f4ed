import json
import re

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from tests.backends.server import Server, completion, error
from tests.fakes import swatch
from vacot_agent import RequestError
from vacot_agent.benchmarks.judge.benchmark import auc
from vacot_agent.benchmarks.judge.cases import read_cases, sample
from vacot_agent.checklist import Verdict
from vacot_agent.cli import app

LINE = {"prompt": "two things", "references": ["ref.png"] * 2, "subjects": ["the dog", "the cat"], "note": "mine"}
# The judge passes whatever is in a red picture.
ROWS = [("red", [True, False]), ("red", [True, None]), ("blue", [True, False]), ("blue", [False, False])]


def write(folder, *lines):
    text = "\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines)
    (folder / "labels.jsonl").write_text(text, encoding="utf-8")


@pytest.fixture
def folder(tmp_path):
    for name, colour in (("ref", "green"), ("red", "red"), ("blue", "blue")):
        swatch(colour).save(tmp_path / f"{name}.png")
    write(tmp_path, *({**LINE, "image": f"{name}.png", "kept": kept} for name, kept in ROWS))
    return tmp_path


@pytest.fixture
def server():
    with Server() as running:
        running.judge = lambda request: running.red in [colour for _, colour in request.images[-1].getcolors(2**16)]
        running.red = (255, 0, 0)
        yield running


def rate(folder, server, *options, test_judge=False):
    """The config's generator is BAGEL-7B, which this machine need not be able to run."""
    config = {"reasoner": server.config("openai", concurrency=1), "loop": {"verify": None, "test_judge": test_judge}}
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    return CliRunner().invoke(app, ["eval", "judge", str(folder), "--config", str(folder / "config.yaml"), *options])


def counts(tally):
    return tally["passed"], tally["failed"], tally["not_checked"]


def test_both_error_rates_are_reported_with_intervals_and_nulls_left_out(folder, server):
    summary = json.loads(rate(folder, server, "--json").stdout)
    assert (counts(summary["right"]), counts(summary["wrong"])) == ((2, 1, 0), (1, 3, 0))
    assert (summary["right"]["error_rate"], summary["wrong"]["error_rate"]) == (1 / 3, 1 / 4)
    assert summary["wrong"]["interval"] == pytest.approx([0.0456, 0.6994], abs=1e-4)
    assert summary["auc"] == pytest.approx((2 * 3.5 + 1.5) / 12)
    assert summary["input_tokens"] == 100 * len(server.requests)
    assert re.search(r"wrong subjects +1 +3 +0 +25.0% +4.6% to 69.9%", rate(folder, server).stdout)


def test_a_judge_that_is_not_believed_checks_nothing(folder, server):
    server.judge = lambda _: True
    summary = json.loads(rate(folder, server, "--json", test_judge=True).stdout)
    assert (counts(summary["wrong"]), summary["wrong"]["error_rate"], summary["auc"]) == ((0, 0, 4), None, None)
    assert "blueprint of a house" in next(iter(summary["why_not_checked"]))


def test_a_refusal_leaves_one_picture_unchecked_and_a_wrong_key_stops_at_once(folder, server):
    server.script = [completion(None, refusal="not this one")]
    result = rate(folder, server, "--json")
    summary = json.loads(result.stdout)
    assert (result.exit_code, counts(summary["right"]), counts(summary["wrong"])) == (1, (1, 1, 1), (0, 3, 1))
    server.script = [error(401, "no")] * 9
    assert list(json.loads(rate(folder, server, "--json").stdout)) == ["error"]


def test_a_damaged_image_is_refused_before_any_call(folder, server):
    (folder / "blue.png").write_bytes(b"not an image")
    assert (rate(folder, server).exit_code, server.requests) == (2, [])


GOOD = {**LINE, "image": "red.png", "kept": [True, False]}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("{", "line 2 is not a JSON object"),
        ("[]", "line 2 is not a JSON object"),
        ({**GOOD, "kept": [True]}, "line 2: `kept` has 1 entries and `references` has 2"),
        ({**GOOD, "kept": ["false", True]}, "line 2: kept.0: Input should be a valid boolean"),
        ({**LINE, "kept": [True, True]}, "line 2: image: Field required"),
        ({**GOOD, "image": "gone.png"}, "line 2: .*gone.png: no such file"),
        ({**GOOD, "prompt": "image_3"}, "line 2: the prompt names image_3"),
    ],
)
def test_a_bad_line_is_named(folder, line, message):
    write(folder, "\ufeff" + json.dumps(GOOD) + "\r", line)
    with pytest.raises(RequestError, match=message):
        read_cases(folder)


def test_a_folder_without_labels_says_what_it_needs(folder):
    write(folder, {**GOOD, "kept": [None, None]})
    with pytest.raises(RequestError, match="no subject whose `kept` is true or false"):
        read_cases(folder)
    (folder / "labels.jsonl").unlink()
    with pytest.raises(RequestError, match=r"needs a labels\.jsonl, or a folder of two photos"):
        read_cases(folder)


def test_photos_give_other_views_and_look_alikes(tmp_path):
    for name in ("dog", "dog2", "backpack", "backpack_dog", "clock"):
        (tmp_path / name).mkdir()
        for file in ("a.JPG", "b.png", "._a.JPG", "notes.txt"):
            (tmp_path / name / file).touch()
    cases = read_cases(tmp_path)
    wrong = {(case.references[0].parent.name, case.image.parent.name) for case in cases if not case.kept[0]}
    assert wrong == {("dog", "dog2"), ("dog2", "dog"), ("backpack", "backpack_dog"), ("backpack_dog", "backpack")}
    assert sum(case.kept[0] for case in cases) == 5 * 2
    assert all(case.image != case.references[0] for case in cases)


def test_a_sample_is_balanced_seeded_and_keeps_each_label_with_its_subject(folder):
    cases = read_cases(folder)
    for limit, expected in ((2, (1, 1)), (4, (2, 2)), (99, (3, 4))):
        kept = [kept for case in sample(cases, limit, 0) for kept in case.kept]
        assert (kept.count(True), kept.count(False)) == expected
    assert sample(cases, 4, 0) == sample(cases, 4, 0) != sample(cases, 4, 1)
    assert {item.subject for c in sample(cases, 6, 0) for item, k in zip(c.items, c.kept, strict=True) if k} == {
        "the dog"
    }


SCORES = st.lists(st.integers(0, 4), min_size=1, max_size=6)


@given(SCORES, SCORES)
def test_auc_is_the_share_of_pairs_in_the_right_order(right, wrong):
    verdicts = ([Verdict(passed=score > 2, score=score) for score in side] for side in (right, wrong))
    wins = sum((a > b) + (a == b) / 2 for a in right for b in wrong)
    assert auc(*verdicts) == pytest.approx(wins / len(right) / len(wrong))
