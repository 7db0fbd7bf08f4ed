"""Read a picture back from its pixels alone.

Each trait owns the cells that only it can change. A value is read when those cells are close to its drawing, and
much closer to it than to any other. Otherwise the trait is None: mush is never rounded to the nearest value.
"""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from vacot_agent.sprites import art
from vacot_agent.sprites.world import (
    DRAWINGS,
    GRID,
    HATS,
    SLOT,
    TRAITS,
    ZOOM,
    Creature,
    Hat,
    changed_by,
    ink_map,
    paint,
)

# An error is a cell's root-mean-square distance from a drawing, in 8-bit RGB.
MEAN_ERROR = 50  # the most, over a trait's cells
GROSS_ERROR, GROSS_CELLS = 110, 3  # the most cells that may be this far off
MARGIN = 0.5  # on the cells where two values differ, the most of the rival's error that the winner may have
CONTRAST = 0.5  # the least of a backdrop's pattern that must show: plain white is near to a pale one


class Reading(NamedTuple):
    """One slot. None means unreadable."""

    style: str | None
    empty: bool  # nothing but the backdrop
    traits: dict[str, str | None]
    hat: Hat | None
    bare: bool  # clearly no hat

    @property
    def occupied(self) -> bool:
        """Whether a creature stands here, even one with a few unreadable traits."""
        return 2 * sum(value is not None for value in self.traits.values()) >= len(TRAITS)

    @property
    def creature(self) -> Creature | None:
        values = [value for value in self.traits.values() if value]
        return Creature(*values) if len(values) == len(TRAITS) else None


def read(image: Image.Image, tolerance: float = 1) -> list[Reading]:
    """One reading per slot, from left to right. A `tolerance` under 1 asks more of a creature's traits."""
    if image.height != SLOT or image.width % SLOT:
        raise ValueError(f"{image.width}x{image.height} is not a row of {SLOT}x{SLOT} slots")
    return _read_pixels(image.convert("RGB").tobytes(), tolerance)


@lru_cache(maxsize=64)  # a run's references are read at every step
def _read_pixels(rgb: bytes, tolerance: float) -> list[Reading]:
    pixels = np.frombuffer(rgb, np.uint8).astype(np.float32).reshape(GRID, ZOOM, -1, GRID, ZOOM, 3)
    slots = pixels.transpose(2, 1, 4, 5, 0, 3).reshape(-1, ZOOM * ZOOM, 3, GRID * GRID)
    return [_read_slot(_cells(slot), tolerance) for slot in slots]


def _cells(pixels: np.ndarray) -> np.ndarray:
    """(pixels of a cell, 3, cells) to (4, cells): the mean colour, and the spread around it.

    A drawing's spread is zero, so the distance from it in these four numbers is the pixels' RMS distance.
    """
    mean = pixels.mean(0)
    return np.vstack([mean, np.sqrt(np.square(pixels - mean).mean(0).sum(0))])


def _read_slot(cells: np.ndarray, tolerance: float) -> Reading:
    if style := _clear_style(_whole_backdrop(), cells):
        return Reading(style, True, dict.fromkeys(TRAITS), None, True)
    style, _ = _backdrop_around(None, None, None).match(cells)
    colour, colour_clear = _colours().match(cells, tolerance)
    # A creature pasted with its old outline keeps its identity, and fails on style.
    outlined = _outlines((style,)).match(cells)[1]
    outline = style if outlined or not colour_clear else _outlines(tuple(art.STYLES)).match(cells)[0]
    traits = {"colour": colour if colour_clear else None}
    for trait in art.PARTS:
        value, clear = _parts(trait, style, outline, colour).match(cells, tolerance)
        traits[trait] = value if clear else None
    hat, hat_clear = _hats(style, outline).match(cells, tolerance)
    backdrop = _backdrop_around(traits["ears"], traits["limbs"], (hat.shape if hat else "") if hat_clear else None)
    styled = _clear_style(backdrop, cells) == style == outline
    return Reading(style if styled else None, False, traits, hat if hat_clear else None, hat_clear and not hat)


def _clear_style(backdrop: "_Choice", cells: np.ndarray) -> str | None:
    style, clear = backdrop.match(cells)
    return style if clear and backdrop.contrast(cells, style) >= CONTRAST else None


class _Choice:
    """Values, and what each looks like on one region's cells."""

    def __init__(self, region: np.ndarray, drawings: dict[Any, np.ndarray]) -> None:
        self.region, self.values = np.flatnonzero(region), list(drawings)
        self.drawings = np.zeros((len(drawings), 4, len(self.region)), np.float32)
        self.drawings[:, :3] = [cells[region].T for cells in drawings.values()]
        self.differ = (self.drawings[:, None] != self.drawings).any(2)  # (values, values, cells)

    def match(self, cells: np.ndarray, tolerance: float = 1) -> tuple[Any, bool]:
        """The nearest value, and whether the cells clearly show it."""
        errors = np.sqrt(np.square(self.drawings - cells[:, self.region]).sum(1))  # (values, cells)
        best = errors.sum(1).argmin()
        own = errors[best] / tolerance
        close = own.sum() <= MEAN_ERROR * len(self.region) and (own > GROSS_ERROR).sum() <= GROSS_CELLS
        clear = close and (((MARGIN * errors - own) * self.differ[best]).sum(1) >= 0).all()
        return self.values[best], bool(clear)

    def contrast(self, cells: np.ndarray, value: Any) -> float:
        """1 if the cells vary as the value's drawing does, and 0 if they are flat."""
        drawing = self.drawings[self.values.index(value)]
        pattern = drawing - drawing.mean(1, keepdims=True)
        return float((pattern * cells[:, self.region]).sum() / np.square(pattern).sum())


@cache
def _regions() -> dict[str, np.ndarray]:
    changed = {name: changed_by(name) for name in DRAWINGS}
    claims, torso = np.sum(list(changed.values()), axis=0), ink_map([art.TORSO])
    return {name: cells & (claims == 1) for name, cells in changed.items()} | {
        "colour": (claims == 0) & (torso == ord("o")),
        "outline": (claims == 0) & (torso == ord("#")),
        "backdrop": (claims == 0) & (torso == 0) & (ink_map([art.STAND]) == 0),
    }


@cache
def _whole_backdrop() -> _Choice:
    return _Choice(np.ones((GRID, GRID), bool), {style: paint([], {}, style) for style in art.STYLES})


@cache
def _backdrop_around(ears: str | None, limbs: str | None, hat: str | None) -> _Choice:
    """The cells that these parts leave free. None, an unreadable part, frees none of its region; "" is no hat."""
    region = _regions()["backdrop"].copy()
    for name, value in {"ears": ears, "limbs": limbs, "hat": hat}.items():
        if value is not None:
            parts = [DRAWINGS[name][value]] if value else []
            region |= _regions()[name] & (ink_map([art.TORSO, art.STAND, *parts]) == 0)
    return _Choice(region, {style: paint([], {}, style) for style in art.STYLES})


@cache
def _colours() -> _Choice:
    return _Choice(_regions()["colour"], {name: np.full((GRID, GRID, 3), rgb) for name, rgb in art.COLOURS.items()})


@cache
def _outlines(styles: Sequence[str]) -> _Choice:
    return _Choice(_regions()["outline"], {name: np.full((GRID, GRID, 3), art.STYLES[name].outline) for name in styles})


@cache
def _parts(trait: str, style: str, outline: str, colour: str) -> _Choice:
    """The bare torso is a rival too, so that a faint part is not read."""
    parts = {value: [art.TORSO, part] for value, part in art.PARTS[trait].items()} | {None: [art.TORSO]}
    inks = {"o": art.COLOURS[colour], "#": art.STYLES[outline].outline}
    return _Choice(_regions()[trait], {value: paint(drawn, inks, style) for value, drawn in parts.items()})


@cache
def _hats(style: str, outline: str) -> _Choice:
    inks = {"#": art.STYLES[outline].outline}
    hats = {
        hat: paint([art.TORSO, art.HATS[hat.shape]], inks | {"h": art.HAT_COLOURS[hat.colour]}, style) for hat in HATS
    }
    return _Choice(_regions()["hat"], {**hats, None: paint([art.TORSO], inks, style)})
