"""Batches, datasets and benchmarks that the release of format 1 made, against a server that counts what it is asked."""

import csv
import json

import pytest

from tests.backends.server import Server, completion
from tests.commands import sets, vacot, vacot_json
from tests.format1 import restored
from vacot_agent.config import PLAIN
from vacot_agent.training.data.examples import read_examples


@pytest.fixture
def server():
    with Server() as running:
        yield running


def options(folder, server, reasoner="reasoner"):
    url = f"{server.url}/v1"
    moved = sets(**{f"{role}__base_url": url for role in ("generator", reasoner)})
    return ["--config", folder / "config.json", "--out", folder / "out", *moved]


def batch(folder, server, *more):
    server.requests.clear()
    return vacot_json("batch", folder / "rows.jsonl", *options(folder, server), *more)


def draws(server):
    return [request.body["prompt"] for request in server.requests if "/images/" in request.path]


def files(folder, pattern):
    return {path: path.read_bytes() for path in folder.rglob(pattern)}


def table(folder):
    with (folder / "out/results.csv").open(encoding="utf-8-sig") as file:
        return [{key: cell for key, cell in row.items() if cell and key != "row"} for row in csv.DictReader(file)]


PLAIN_LOOP = sets(**{f"loop__{step}": json.dumps(off) for step, off in PLAIN.items()})


@pytest.mark.parametrize("more", [[], PLAIN_LOOP, sets(loop__blend="false", generator__timeout=5)])
def test_a_finished_batch_opens_whole_and_nothing_is_redone(tmp_path, server, more):
    folder = restored(tmp_path, "batch")
    before, runs = table(folder), files(folder / "out/runs", "*.*")
    assert batch(folder, server, "--dry-run", *more)["done"] == 2
    assert json.loads((folder / "out/batch.json").read_text()) == {"format": 1}
    batch(folder, server, *more)
    assert server.requests == [] and table(folder) == before and files(folder / "out/runs", "*.*") == runs
    assert json.loads((folder / "out/batch.json").read_text()) == {"format": 2}


def test_without_its_ledger_and_images_a_batch_is_restored_from_its_runs(tmp_path, server):
    folder = restored(tmp_path, "batch")
    before, images = table(folder), files(folder / "out/images", "*.png")
    for path in (folder / "out/ledger/0.jsonl", *images):
        path.unlink()
    batch(folder, server)
    assert server.requests == [] and table(folder) == before and files(folder / "out/images", "*.png") == images


@pytest.mark.parametrize("change", ["loop.max_edits=2", "generator.quality=high", "reasoner.max_tokens=77"])
def test_a_real_change_redoes_the_rows_and_undoing_it_finds_them_again(tmp_path, server, change):
    folder = restored(tmp_path, "batch")
    before = table(folder)
    assert batch(folder, server, *PLAIN_LOOP, "--set", change)["counts"]["satisfied"] == 2 and len(draws(server)) == 1
    batch(folder, server)
    assert server.requests == [] and table(folder) == before


def test_a_half_finished_batch_goes_on_from_its_last_image(tmp_path, server):
    folder = restored(tmp_path, "half-batch")
    saved = files(folder, "*.png")
    assert batch(folder, server, "--max-images", 1, "--workers", 1)["counts"]["satisfied"] == 2
    # One edit and its two checks: the row keeps the loop that it began with, which did not test the judge.
    assert len(server.requests) == 3 and "blue" in draws(server)[0]
    assert saved.items() <= files(folder, "*.png").items()
    assert batch(folder, server, *PLAIN_LOOP)["counts"]["satisfied"] == 3 and len(draws(server)) == 1


def test_a_dataset_keeps_its_labels_and_finishes_a_half_labelled_record(tmp_path, server):
    folder = restored(tmp_path, "dataset")
    [labelled] = read_examples(folder / "out")
    words = ["data", folder / "records.jsonl", *options(folder, server, "teacher")]
    assert vacot_json(*words)["planning"] == 2 and read_examples(folder / "out")[0] == labelled
    assert len(server.requests) == 4 and draws(server) == []  # two checks each, of its negative and its target
    assert {json.loads(line)["format"] for line in (folder / "out/examples.jsonl").read_text().splitlines()} == {2}
    vacot_json(*words)
    assert len(server.requests) == 4
    vacot_json(*words, *sets(seed=1))
    assert len(draws(server)) == 2


def test_a_benchmark_keeps_its_images_and_its_scores(tmp_path, server):
    folder = restored(tmp_path, "benchmark")
    before = json.loads((folder / "out/summary.json").read_text())
    words = ["eval", "omnicontext", folder / "cases.jsonl", *options(folder, server), "--size", "64x64"]
    words += ["--judge", folder / "config.json", *sets(judge__base_url=f"{server.url}/v1")]
    assert vacot_json(*words)["tables"] == before["tables"] and server.requests == []
    assert "another benchmark, config" in vacot(*words, *sets(loop__max_edits=3)).stderr
    server.script = [completion('{"reasoning": "", "score": 1}')] * 2
    assert vacot_json(*words, *sets(judge__max_tokens=77))["tables"] != before["tables"]
