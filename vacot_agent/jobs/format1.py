"""Settings as the release of format 1 wrote them out. `format1.json` holds its defaults and presets, and is frozen."""

import json
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from vacot_agent.backends.protocols import BackendConfig
from vacot_agent.backends.registry import OPERATIONAL
from vacot_agent.config import PLAIN, Loop


@cache
def _released() -> dict[str, Any]:
    return json.loads(Path(__file__).with_suffix(".json").read_bytes())


def presets(family: str) -> dict[str, dict[str, Any]]:
    """Each preset's settings that were not defaults, by dotted path."""
    return {"": {}, **_released()["presets"][family]}


def blocks_in(value: Any) -> dict[str, BaseModel]:
    """The entries of a setting like a reward's `custom`, which maps names to blocks."""
    return {key: each for key, each in value.items() if isinstance(each, BaseModel)} if isinstance(value, dict) else {}


def _defaults(model: BaseModel) -> tuple[dict[str, Any], set[str]]:
    """The defaults that its class had, and the settings that a user's own subclass declares."""
    classes = type(model).__mro__
    ours = next(each for each in classes if each is BaseModel or each.__module__.startswith("vacot_agent."))
    declared = {name for each in classes[: classes.index(ours)] for name in vars(each).get("__annotations__", ())}
    name = f"{ours.__module__.split('.')[1]}.{ours.__name__}" if ours is not BaseModel else ""
    return _released()["defaults"].get(name, {}), declared


def versions(model: BaseModel, chosen: Collection[str], preset: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """The chosen settings over that release's preset and defaults. A chosen setting that it lacked stays in, so that
    nothing matches. A setting that is written out at today's default may have been a choice then: both are tried."""
    for written_is_chosen in (False, True):
        yield _write(model, "", chosen, preset, written_is_chosen)


def _write(model: BaseModel, prefix: str, chosen: Collection[str], preset: Mapping[str, Any], written: bool) -> Any:
    def given(name: str) -> Any:
        value, inner = getattr(model, name), f"{prefix}{name}."
        if isinstance(value, BaseModel):
            return _write(value, inner, chosen, preset, written)
        blocks = {
            key: _write(each, f"{inner}{key}.", chosen, preset, written) for key, each in blocks_in(value).items()
        }
        return blocks or dump[name]

    (defaults, declared), dump = _defaults(model), model.model_dump(mode="json")
    version = {name: preset.get(prefix + name, default) for name, default in defaults.items()}
    for name in dump.keys() - _lacked(model, defaults):
        is_chosen = name in declared or any(f"{path}.".startswith(f"{prefix}{name}.") for path in chosen)
        is_written = written and name in defaults and name in model.model_fields_set
        was_block = str(version.get(name)).startswith("<") and isinstance(getattr(model, name), BaseModel)
        if (
            is_chosen
            or is_written
            or was_block
            or (isinstance(version.get(name), list) and blocks_in(getattr(model, name)))
        ):
            version[name] = given(name)
    return {name: value for name, value in version.items() if value is not None}


def _lacked(model: BaseModel, defaults: Collection[str]) -> set[str]:
    """The settings that say nothing against work from then: how a model is reached, and a later step that is off."""
    if isinstance(model, Loop):
        return {name for name, off in PLAIN.items() if name not in defaults and getattr(model, name) == off}
    return OPERATIONAL - set(defaults) if isinstance(model, BackendConfig) else set()
