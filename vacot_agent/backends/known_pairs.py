"""A test of a language judge, on drawn pairs whose answer is known. Each judge takes it once."""

import hashlib
import json
import threading
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

from pydantic import TypeAdapter

from vacot_agent.backends.known_pictures import known_pictures
from vacot_agent.backends.protocols import BackendConfig, Reasoner
from vacot_agent.backends.registry import OPERATIONAL
from vacot_agent.checklist import CheckType
from vacot_agent.files import cache_folder, write_atomic
from vacot_agent.settings import Settings

VERSION = 1  # raise it when the pictures, or the way that questions are put together, change
CHECK_TYPES: tuple[CheckType, ...] = get_args(CheckType)
_MODELS = ("model", "base")  # the settings that name a local judge's weights


class Standing(Settings):
    """How a judge did on the known pairs of one check type."""

    catches_wrong: bool  # it failed every plainly wrong pair
    accepts_right: bool  # it passed the right ones
    why: str = ""  # a sentence on what it got wrong, if anything


Standings = Mapping[CheckType, Standing]

_STORED = TypeAdapter(dict[CheckType, Standing])
_standings: dict[str, Standings] = {}
_locks: dict[str, threading.Lock] = {}


def examine_judge(reasoner: Reasoner, afresh: bool = False) -> Standings:
    """The judge's standing for each check type. It is kept, so only the first call, or `afresh`, asks the judge."""
    place = _place_of(reasoner)
    with _locks.setdefault(str(place), threading.Lock()):
        standings = None if afresh else _standings.get(str(place)) or _read(place)
        if standings is None:
            standings = _examine(reasoner)
            _write(_place_of(reasoner), standings)  # the test may have downloaded the weights that name its file
        _standings[str(place)] = standings
        return standings


def _examine(reasoner: Reasoner) -> Standings:
    mistakes: dict[CheckType, list[tuple[bool, str]]] = {check_type: [] for check_type in CHECK_TYPES}
    for picture in known_pictures():
        verdicts = reasoner.evaluate(picture.transcript).verdicts
        for item, verdict in zip(picture.transcript.checklist, verdicts, strict=True):
            if verdict.passed is not picture.right:
                mistakes[item.check_type].append((picture.right, picture.shows))
    return {check_type: _standing(check_type, made) for check_type, made in mistakes.items()}


def _standing(check_type: CheckType, mistakes: list[tuple[bool, str]]) -> Standing:
    passed, failed = ([pair for right, pair in mistakes if right is side] for side in (False, True))
    clauses = [f"{verb} {' and '.join(pairs)}" for verb, pairs in (("passed", passed), ("failed", failed)) if pairs]
    why = (
        f"in a test of {check_type} checks against a drawing of a red mug, the judge {', and '.join(clauses)}"
        if clauses
        else ""
    )
    return Standing(catches_wrong=not passed, accepts_right=not failed, why=why)


def _place_of(reasoner: Reasoner) -> Path | uuid.UUID:
    """The file of this judge's standings. A judge that no settings describe has none, and is known by its object."""
    if reasoner.config.kind == BackendConfig().kind or getattr(reasoner, "given_weights", False):
        return vars(reasoner).setdefault("_known_as", uuid.uuid4())
    description = [
        VERSION,
        f"{type(reasoner).__module__}.{type(reasoner).__qualname__}",
        reasoner.config.model_dump(mode="json", exclude=OPERATIONAL - {"base_url", "device"}),
        repr(getattr(reasoner, "layout", None)),  # with every sentence of its wording
        []
        if hasattr(reasoner, "url")
        else [_weights(getattr(reasoner.config, key, None), reasoner) for key in _MODELS],
    ]
    name = hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()[:32]
    return cache_folder() / "judges" / f"{name}.json"


def _weights(model: Any, reasoner: Reasoner) -> Any:
    """What changes when weights do: a folder's files, or the commit that the hub's cache holds."""
    from huggingface_hub import try_to_load_from_cache

    if not isinstance(model, str) or not model:
        return None
    with suppress(OSError, ValueError):  # the judge itself will say what is wrong with its `model`
        if Path(model).is_dir():
            files = (path for path in sorted(Path(model).iterdir()) if path.is_file())
            return [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files]
        revision = getattr(reasoner.config, "revision", None)
        cached = (try_to_load_from_cache(model, name, revision=revision) for name in ("config.json", "llm_config.json"))
        return next((Path(path).parent.name for path in cached if isinstance(path, str)), None)
    return None


def _read(place: Path | uuid.UUID) -> Standings | None:
    with suppress(OSError, ValueError):  # a missing or damaged file costs only a new test
        if isinstance(place, Path) and set(stored := _STORED.validate_json(place.read_bytes())) == set(CHECK_TYPES):
            return stored
    return None


def _write(place: Path | uuid.UUID, standings: Standings) -> None:
    _standings[str(place)] = standings
    if isinstance(place, Path):
        with suppress(OSError):
            write_atomic(place, _STORED.dump_json(dict(standings), indent=2))
