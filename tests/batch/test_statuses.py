"""Rows whose checks were not made, whose edits were refused, or which have masks and local edits."""

import pytest
from PIL import Image

from tests.batch.support import mugs
from tests.commands import vacot, vacot_json
from tests.fakes import ScriptedJudge, swatch
from vacot_agent.checklist import Crop, Evaluation, Verdict
from vacot_agent.errors import Refusal


class Unsure(ScriptedJudge):
    def evaluate(self, transcript):
        return Evaluation(verdicts=[Verdict(passed=None, reason="<too small> to tell"), Verdict(passed=True)])


def test_a_row_with_a_check_that_was_not_made_is_unverified_and_says_why(studio, monkeypatch):
    batch = studio.batch(mugs(2))
    monkeypatch.setattr("vacot_agent.batch.batch.make_backends", lambda *_: (studio.painter, Unsure()))
    words = ["batch", batch.source, "--out", studio.out, "--set", "loop.verify=null"]
    done, said = vacot(*words), "identity of the thing in image_1 (<too small> to tell)"
    assert f"m0: unverified (not checked: {said})" in done.stderr
    assert done.stdout.startswith("2 unverified.") and "not made: 2 (<too small> to tell)" in done.stdout
    assert [(row["status"], row["unchecked"]) for row in studio.table()] == [("unverified", said)] * 2
    assert "(&lt;too small&gt; to tell)" in (studio.out / "index.html").read_text()
    out = vacot_json(*words, "--redo-unsatisfied")
    assert (out["counts"]["satisfied"], out["counts"]["unverified"], len(studio.drawn)) == (0, 2, 2)
    assert out["rows"][0]["unchecked"] == {"identity of the thing in image_1": "<too small> to tell"}


def test_a_refused_edit_leaves_the_best_image_and_is_not_sent_again(studio):
    def refuse_edits():
        if studio.drawn:
            raise Refusal("not allowed")

    [row] = studio.batch(mugs(1), [False], before=refuse_edits).run().rows
    assert row.status == "unsatisfied" and row.image.is_file() and "not allowed" in studio.table()[0]["notes"]
    assert studio.batch(mugs(1)).run().rows == [row] and studio.drawn == []
    assert studio.batch(mugs(1), redo_unsatisfied=True).run().rows[0].status == "satisfied"


def test_a_mask_column_bounds_the_edits_and_is_part_of_the_row(studio):
    def edited(box):
        mask = Image.new("L", (32, 32))
        mask.paste(255, box)
        mask.save(studio.folder / "mask.png")
        rows = "id,prompt,start_image,mask\na,a mug,mug.png,mask.png\nb,a mug,mug.png,gone.png\n"
        row, bad = studio.batch(rows, [False, True]).run().rows
        assert bad.status == "invalid" and "gone.png" in bad.error
        with Image.open(row.image) as image:
            return [image.getpixel((x, 16)) != swatch().getpixel((0, 0)) for x in (4, 28)]

    assert edited((0, 0, 16, 32)) == [True, False]
    assert edited((16, 0, 32, 32)) == [False, True]


class Pointing(ScriptedJudge):
    """Every subject fails, each at a place of its own."""

    def evaluate(self, transcript):
        places = [Crop(box=(n / 3, 0.2, n / 3 + 0.2, 0.5)) for n in range(len(transcript.checklist) - 1)]
        return Evaluation(verdicts=[*(Verdict(passed=False, crops=[place]) for place in places), Verdict(passed=True)])


@pytest.mark.parametrize("cap", [None, 2])
def test_the_estimate_and_the_cap_hold_with_a_crop_for_each_subject(studio, cap):
    rows, drawn = [{"id": "a", "prompt": "three things", "images": ["mug.png"] * 3, "size": "96x96"}], []
    while not drawn or studio.table()[0]["status"] == "pending":
        batch = studio.batch(rows, loop={"local_edits": True, "max_edits": 1})
        batch.reasoner, paint = Pointing(), studio.painter.generate
        studio.painter.crop_size = lambda shape: shape
        studio.painter.generate = lambda seen, *rest, paint=paint: [seen.current or new for new in paint(seen, *rest)]
        most = batch.estimate().images
        batch.run(max_images=cap)
        drawn.append(len(studio.drawn))
        assert drawn[-1] <= most <= 4
    assert drawn == ([2, 2] if cap else [4])
