import gc
import io
import json
import shutil
import weakref
from datetime import timedelta
from itertools import repeat

import pytest

from tests.batch.support import Studio, mugs
from tests.fakes import HashPainter, ScriptedJudge, plain, swatch
from tests.runs.support import fail_at
from vacot_agent import resume
from vacot_agent.batch import Batch
from vacot_agent.errors import ConfigError, RequestError


def statuses(result):
    return [row.status for row in result.rows]


def test_every_row_is_accounted_for_and_a_bad_one_stops_no_other(studio):
    (studio.folder / "cut.png").write_bytes(b"not a picture")
    rows = mugs(5)
    rows[1]["images"], rows[2]["images"] = ["gone.png"], ["cut.png"]
    studio.batch(rows, [[False, True], True], {"max_edits": 0}, fail_at(2)).run()
    table = studio.table()
    assert [row["status"] for row in table] == ["unsatisfied", "invalid", "error", "error", "satisfied"]
    assert table[0]["failing_checks"] == "identity of the thing in image_1"
    assert [table[0][key] for key in ("images", "input_tokens", "output_tokens")] == ["1", "10", "2"]
    assert "not an image" in table[2]["error"] and "went away" in table[3]["error"]
    assert sorted(studio.images()) == ["m0.png", "m4.png"]
    assert studio.images()["m4.png"] == (studio.out / table[4]["run"] / "final.png").read_bytes()
    assert f"{table[3]['run']}/report.html" in (studio.out / "index.html").read_text()


def test_a_rerun_does_only_what_changed_and_loses_nothing(studio):
    swatch("blue").save(studio.folder / "own.png")
    rows = mugs(3)
    rows[2]["images"] = ["own.png"]
    studio.batch(rows).run()
    for name in ("m0.png", "m1.png"):
        (studio.out / "images" / name).write_bytes(b"retouched")
    rows[1]["prompt"] = "a cup"
    swatch("green").save(studio.folder / "own.png")
    heard = []
    studio.batch(rows[::-1]).run(on_row=lambda row: heard.append(row.id))
    assert studio.drawn == ["mug 2 in image_1", "a cup"] and heard == ["m2", "m1"]
    assert studio.images()["m0.png"] == next((studio.out / "replaced").glob("m1-*")).read_bytes() == b"retouched"


def test_a_moved_batch_a_deleted_image_and_an_undone_change_cost_nothing(tmp_path):
    (tmp_path / "a").mkdir()
    studio = Studio(tmp_path / "a")
    studio.batch(mugs(2)).run()
    before = studio.images()
    studio.batch(mugs(1, seed=5)).run()
    studio = Studio(shutil.move(tmp_path / "a", tmp_path / "b"))
    (studio.out / "removed/m1.png").unlink()
    studio.batch(mugs(2)).run()
    assert studio.drawn == [] and studio.images() == before


@pytest.mark.parametrize("change", [{"seed": 1}, {"loop": {"candidates": 2}}])
def test_another_seed_or_loop_redoes_a_row(studio, change):
    studio.batch(mugs(1)).run()
    studio.batch(mugs(1), **change).run()
    assert studio.drawn


def test_a_half_finished_row_goes_on(studio):
    assert statuses(studio.batch(mugs(1), [False], before=fail_at(3)).run()) == ["error"]
    [row] = studio.batch(mugs(1), [False]).run().rows
    assert (len(studio.drawn), studio.judge.plans, row.rounds, row.usage.images) == (1, 0, 3, 3)


def test_redoing_the_unsatisfied_takes_new_seeds_and_keeps_the_best(studio):
    loop, half = {"max_edits": 0}, [False, True]
    first = studio.batch(mugs(3), [True, half], loop).run()
    before, seeds = studio.images(), {seed for _, seed in studio.painter.calls}
    second = studio.batch(mugs(3), [False, True], loop, redo_unsatisfied=True).run()
    assert len(studio.drawn) == 2 and seeds.isdisjoint(seed for _, seed in studio.painter.calls)
    assert statuses(second) == ["satisfied", "unsatisfied", "satisfied"]
    assert [before[name] == image for name, image in sorted(studio.images().items())] == [True, True, False]
    assert (second.rows[1].seed, second.rows[1].usage.images) == (first.rows[1].seed, 2)
    assert studio.batch(mugs(3), loop=loop).run() == second and studio.drawn == []


def test_a_rerun_takes_up_an_edit_that_a_person_made(studio):
    [row] = studio.batch(mugs(1)).run().rows
    before = studio.images()
    out = resume(row.run_dir, edit="add a lid", generator=HashPainter(), reasoner=ScriptedJudge([True]))
    studio.batch(mugs(1)).run()
    assert studio.drawn == [] and studio.images()["m0.png"] == out["image"].read_bytes() != before["m0.png"]


@pytest.mark.parametrize("workers", [1, 3])
def test_the_cap_is_exact_and_reruns_end_where_one_run_would(studio, workers):
    loop = {"candidates": 2, "max_edits": 1}
    studio.batch(mugs(3), [False], loop).run()
    whole, studio.out = studio.images(), studio.folder / "capped"
    for images, left in ((5, 12), (5, 7), (2, 2)):
        assert studio.batch(mugs(3), [False], loop).estimate().images == left
        result = studio.batch(mugs(3), [False], loop).run(workers, max_images=5)
        assert len(studio.drawn) == images and len(studio.table()) == 3
        assert result.capped == ("pending" in statuses(result)) == (left > 5)
    assert studio.images() == whole


def test_ranks_share_the_cap(studio, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank, images in (("0", 2), ("1", 1)):
        monkeypatch.setenv("RANK", rank)
        result = studio.batch(mugs(6)).run(max_images=3)
        assert len(studio.drawn) == images == studio.judge.plans
    assert statuses(result) == ["satisfied"] * 3 + ["pending"] * 3


def test_a_rank_does_not_end_before_the_others(studio, monkeypatch):
    from torch.distributed import DistStoreError, HashStore

    store = HashStore()
    store.set_timeout(timedelta(milliseconds=50))
    monkeypatch.setattr("vacot_agent.jobs.ranks._store", lambda: store)
    monkeypatch.setattr("vacot_agent.jobs.ranks._meetings", repeat(0))
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(DistStoreError):
        studio.batch(mugs(2)).run()
    monkeypatch.setenv("RANK", "1")
    assert statuses(studio.batch(mugs(2)).run()) == ["satisfied"] * 2


def test_a_dry_run_writes_nothing_and_counts_the_worst_case(studio):
    (studio.folder / "cut.png").write_bytes(b"not a picture")
    rows = [*mugs(1), {"id": "given", "prompt": "mug", "start_image": "mug.png"}]
    rows += [{"id": "cut", "prompt": "mug", "images": ["cut.png"]}, {"id": "m0", "prompt": "again"}]
    estimate = studio.batch(rows, [False], {"candidates": 2}).estimate()
    assert not studio.out.exists() and studio.drawn == []
    assert [shot.id for shot in estimate.invalid] == ["cut", "m0"] and estimate.to_do == 2
    studio.batch(rows, [False], {"candidates": 2}).run()
    assert estimate.images == len(studio.drawn)
    assert estimate.reasoner_calls == studio.judge.plans + len(studio.judge.judged)
    after = studio.batch(rows, [False], {"candidates": 2}).estimate()
    assert (after.done, after.images) == (2, 0)


def test_words_stay_text_in_a_spreadsheet_and_in_paths(studio):
    ids = ["=1+1", "../../escaped", "@a", "a;+b"]
    studio.batch([{"id": id, "prompt": "-2\n=3"} for id in ids]).run()
    assert [row["id"] for row in studio.table()] == ["'=1+1", "../../escaped", "'@a", "a;'+b"]
    assert studio.table()[0]["prompt"] == "'-2 =3" and len(studio.images()) == 4
    assert sorted(path.name for path in studio.folder.iterdir()) == ["mug.png", "out", "rows.jsonl"]


def test_rows_from_python_are_held_one_at_a_time(tmp_path):
    pictures, alive = [], []

    def rows():
        for n in range(12):
            pictures.append(weakref.ref(picture := swatch((n, 0, 0))))
            yield {"id": n, "prompt": "the thing in image_1", "images": [picture]}

    painter = HashPainter(lambda: alive.append(sum(picture() is not None for picture in pictures)))
    result = Batch(rows(), tmp_path, plain(), generator=painter, reasoner=ScriptedJudge([True])).run()
    assert result.counts["satisfied"] == 12 and max(alive) <= 3


def test_rows_leave_no_files_in_memory(studio):
    studio.batch(mugs(2)).run()
    gc.collect()
    files = [each for each in gc.get_objects() if type(each) is io.BufferedRandom]
    assert not [file for file in files if str(studio.out) in str(file.name)]


def test_an_interrupt_still_writes_the_results(studio):
    def interrupt():
        if studio.drawn:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        studio.batch(mugs(3), before=interrupt).run()
    assert [row["status"] for row in studio.table()] == ["satisfied", "pending", "pending"]


def test_what_cannot_be_a_batch_is_refused_before_anything_is_written(studio):
    with pytest.raises(RequestError, match="has no rows"):
        studio.batch("id,prompt\n").run()
    with pytest.raises(ConfigError, match="review"):
        studio.batch(mugs(1), loop={"review": True})
    assert not studio.out.exists()
    studio.out = studio.folder
    with pytest.raises(RequestError, match="holds other files"):
        studio.batch(mugs(1)).run()
    (studio.out / "batch.json").write_text(json.dumps({"format": 3}))
    with pytest.raises(RequestError, match="upgrade"):
        studio.batch(mugs(1)).run()
