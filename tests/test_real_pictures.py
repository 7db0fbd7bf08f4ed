"""The main job from end to end, with the default loop: real references, a real judge, and real generators' pictures."""

import json
import os

import pytest
from PIL import Image, ImageChops

from tests.backends.server import Reply, Server, encoded
from tests.cli.test_run import TINY
from tests.commands import ROOT, vacot, vacot_json
from vacot_agent import load_image

DATA = ROOT.parent / "shared/data/generated"
JUDGE = os.environ.get("VACOT_TEST_JUDGE", "HuggingFaceTB/SmolVLM-256M-Instruct")
REQUEST = ["the handbag in image_1 and the backpack in image_2 on a shelf", "--seed", 0]
REQUEST += ["-i", DATA / "references/handbag.jpg", "-i", DATA / "references/backpack.jpg"]
# Other handbags and no backpack; another brown handbag and another black backpack; and the very two.
REPLAYED = [DATA / f"images/03-{name}.jpg" for name in ("xverse-44", "psr-42", "mosaic-42")]

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not DATA.is_dir(), reason=f"the pictures are not at {DATA}")]


def test_wrong_pictures_are_rejected_for_their_subjects_and_the_right_one_is_returned(tmp_path):
    with Server() as server:
        server.script = [Reply({"data": [{"b64_json": encoded(Image.open(path))}]}) for path in REPLAYED]
        judge = {
            "kind": "transformers",
            "model": JUDGE,
            "dtype": "bfloat16",
            "processor": {"do_image_splitting": False},
        }
        (tmp_path / "config.yaml").write_text(json.dumps({"generator": server.config("openai"), "reasoner": judge}))
        done = vacot(
            "run", *REQUEST, "--size", "512x512", "--config", tmp_path / "config.yaml", "--out", tmp_path / "run"
        )
    assert done.exit_code == 0, done.stderr
    result = json.loads((tmp_path / "run/result.json").read_text())
    print(done.stdout)
    *wrong, right = result["rounds"]
    assert (len(wrong), result["best_round"]) == (2, 2)
    assert not ImageChops.difference(load_image(tmp_path / "run/final.png"), load_image(REPLAYED[-1])).getbbox()
    # A wrong handbag may pass, as about one in four does. The backpack is wrong beyond doubt.
    for verdicts in (round["evaluation"]["verdicts"] for round in wrong):
        assert verdicts[1]["passed"] is False and "backpack" in verdicts[1]["reason"]
    assert [verdict["passed"] for verdict in right["evaluation"]["verdicts"]] == [True, True, None]
    # So small a judge fails its known pairs, and nothing else can tell whether the bags are on a shelf.
    assert (result["stop_reason"], "Not checked: the image follows the prompt" in done.stdout) == ("unverified", True)


def test_the_same_request_goes_through_the_bagel_engine_and_its_noise_satisfies_nothing(tmp_path):
    out = vacot_json("run", *REQUEST, *TINY, "--size", "64x64", "--out", tmp_path / "run")
    assert (out["stop_reason"], len(out["rounds"])) == ("max_edits", 3)
    assert {number for item in out["failing"] for number in item["images"]} == {1, 2}
