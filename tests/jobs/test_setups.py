import json
import shutil

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import create_model

from tests.fakes import HashPainter, ScriptedJudge
from tests.format1 import SAMPLES
from vacot_agent.backends import BackendConfig
from vacot_agent.batch import Batch
from vacot_agent.config import Config, Loop, load_config
from vacot_agent.jobs.runner import fingerprint
from vacot_agent.jobs.setups import Setup
from vacot_agent.settings import load_settings, preset_folder
from vacot_agent.training.data.build import Builder, DataRecipe

RELEASED = [json.loads(line) for line in (SAMPLES / "setups.jsonl").read_text().splitlines()]
SPRITES = {"generator": {"kind": "painter"}, "reasoner": {"kind": "checker"}}


def hashes(case, folder):
    if case["command"] == "batch":
        return Batch([], folder, load_config(case["config"], case["set"])).setups
    return map(
        fingerprint, Builder(load_settings(DataRecipe, case["config"], "training", case["set"]), folder).labellings
    )


@pytest.mark.parametrize("case", RELEASED, ids=lambda case: f"{case['config']} {case['set']}"[-60:])
def test_what_format_1_hashed_for_a_config_is_recognised_and_no_other(case, tmp_path):
    assert set(hashes(case, tmp_path)) & {each["hash"] for each in RELEASED} == {case["hash"]}


def release(**defaults):
    """The Config of a release whose loop has these further settings, or other defaults."""
    loop = create_model("Loop", __base__=Loop, **{key: (type(value), value) for key, value in defaults.items()})
    return create_model("Config", __base__=Config, loop=(loop, loop()))


def setup_of(config, **loop):
    return Setup(config.model_validate(SPRITES | {"loop": loop}), "backends", {"runs"})


LOOPS = st.fixed_dictionaries({}, optional={"candidates": st.integers(1, 3), "blend": st.booleans()})


@settings(max_examples=40)
@given(LOOPS, LOOPS, st.integers(0, 3), st.booleans())
def test_only_the_users_own_changes_count_across_an_upgrade(before, after, max_edits, uses_new):
    later = setup_of(release(added=1, max_edits=max_edits), **after, **({"added": 2} if uses_new else {}))
    assert later.same_as(setup_of(Config, **before).record) == (Loop(**before) == Loop(**after) and not uses_new)


def test_dropping_a_choice_is_a_change_and_a_default_that_catches_up_with_it_is_not():
    chosen = setup_of(Config, max_edits=5).record
    assert not setup_of(Config).same_as(chosen)
    assert setup_of(release(max_edits=5)).same_as(chosen)


def test_a_preset_that_changes_in_an_upgrade_redoes_nothing(tmp_path, monkeypatch):
    for family in ("backends", "rewards"):
        shutil.copytree(preset_folder(family), tmp_path / family)
    for module in ("settings", "jobs.setups"):
        monkeypatch.setattr(f"vacot_agent.{module}.preset_folder", tmp_path.joinpath)

    def setup(*overrides):
        return Setup(load_config("paper", ["loop.verify=small", *overrides]), "backends", {"runs"})

    record = setup("loop.max_edits=4").record
    for file, block, change in (
        ("backends/paper", "loop", {"candidates": 3}),
        ("rewards/small", "clip", {"weight": 7}),
    ):
        preset = yaml.safe_load((path := tmp_path / f"{file}.yaml").read_text())
        path.write_text(json.dumps(preset | {block: preset.get(block, {}) | change}))
    assert setup("loop.max_edits=4").settings != record["settings"] and setup("loop.max_edits=4").same_as(record)
    assert not setup().same_as(record) and not setup("loop.max_edits=4", "loop.candidates=2").same_as(record)


def drawn(folder, config):
    painter = HashPainter()
    painter.config = config
    Batch([{"id": "a", "prompt": "a mug"}], folder / "out", generator=painter, reasoner=ScriptedJudge([True])).run()
    return len(painter.calls)


def test_a_batch_outlives_a_new_setting_of_a_backend(tmp_path):
    later = create_model("Later", __base__=BackendConfig, sharpen=(bool, True))
    assert [drawn(tmp_path, config) for config in (BackendConfig(), later(), later(sharpen=False))] == [1, 0, 1]


def test_other_weights_in_the_same_folder_redo_a_batch(tmp_path):
    config = create_model("Local", __base__=BackendConfig, model=(str, str(tmp_path / "model")))()
    (tmp_path / "model").mkdir()
    counts = []
    for weights in (b"first", b"first", b"tuned", b"first"):
        (tmp_path / "model/model.safetensors").write_bytes(weights)
        counts.append(drawn(tmp_path, config))
    assert counts == [1, 0, 1, 0]
