"""Whether a folder holds this same training run: the same recipe, on the same data, from the same weights."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from vacot_agent.backends.bagel.card import FORMAT_1_NANO
from vacot_agent.backends.bagel.checkpoint import Checkpoint
from vacot_agent.errors import ConfigError, RequestError
from vacot_agent.files import FORMAT, check_folder, check_format, write_atomic
from vacot_agent.jobs.setups import Setup
from vacot_agent.settings import parse
from vacot_agent.training.checkpoints import checkpoints_in
from vacot_agent.training.recipe import ADJUSTABLE, Recipe

RECIPE, ORIGIN = "recipe.json", "origin.json"

AnyRecipe = TypeVar("AnyRecipe", bound=Recipe)
Inputs = Mapping[str, str | None]  # for each setting that names files, a hash of what is in them


def _origin(out: Path) -> dict[str, Any]:
    """Format 1 had none."""
    origin = json.loads((out / ORIGIN).read_bytes()) if (out / ORIGIN).is_file() else {}
    check_format(origin.get("format", 1), out)
    return origin


def resumed(recipe: AnyRecipe, out: Path) -> AnyRecipe:
    """The recipe to train with. A run keeps the settings that it began with, even if a default or a preset has
    changed since. One that the user has changed would make it another run, and is refused."""
    check_folder(out, RECIPE, "training")
    if not checkpoints_in(out):
        if (out / "export").exists():
            raise RequestError(f"{out} holds a trained model, and no checkpoint to go on from: give a new --out")
        return recipe
    origin, stored = _origin(out), json.loads((out / RECIPE).read_bytes())
    began = parse(type(recipe), stored | recipe.model_dump(include=ADJUSTABLE), str(out / RECIPE))
    setup = Setup(recipe, "training", ADJUSTABLE)
    if setup.same_as(origin["setup"]) if origin else _without_nulls(stored, ADJUSTABLE) in setup.in_format_1():
        return began
    if key := next((key for key, value in recipe if value != getattr(began, key)), None):
        raise ConfigError(f"{out} holds a run with another `{key}`: restore that, or give a new --out")
    return began


def _without_nulls(settings: Any, left_out: Any = ()) -> Any:
    if not isinstance(settings, dict):
        return settings
    return {key: _without_nulls(value) for key, value in settings.items() if value is not None and key not in left_out}


def starting_model(recipe: Recipe, out: Path) -> Checkpoint:
    """The name `nano` stands for other weights in each release, and a run goes on from those that it began with."""
    if recipe.model != "nano" or not checkpoints_in(out):
        return Checkpoint.find(recipe.model)
    return Checkpoint.find("nano", weights_hash=_origin(out).get("inputs", {}).get("model", FORMAT_1_NANO))


def check_inputs(inputs: Inputs, out: Path) -> None:
    began = _origin(out).get("inputs", {}) if checkpoints_in(out) else {}
    for key, found in inputs.items():
        if began.get(key, found) != found:
            raise ConfigError(f"what `{key}` holds has changed since the run in {out} began: give a new --out")


def record_origin(asked: Recipe, recipe: Recipe, inputs: Inputs, out: Path) -> None:
    """`asked` is the recipe as the user gave it, and `recipe` what `resumed` made of that."""
    write_atomic(out / RECIPE, recipe.model_dump_json(indent=1))
    if not (checkpoints_in(out) and _origin(out)):
        setup = Setup(asked, "training", ADJUSTABLE).record
        write_atomic(out / ORIGIN, json.dumps({"format": FORMAT, "inputs": dict(inputs), "setup": setup}))
