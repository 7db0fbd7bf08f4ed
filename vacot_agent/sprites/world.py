"""What the world holds, and how it is drawn."""

import zlib
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from PIL import Image

from vacot_agent.sprites import art

GRID, ZOOM = 24, 2
SLOT = GRID * ZOOM
REFERENCE_SIZE, SCENE_SIZE = (SLOT, SLOT), (2 * SLOT, SLOT)
SIDES = ("left", "right")
DEFAULT_STYLE = "meadow"
TRAITS = {"colour": tuple(art.COLOURS)} | {trait: tuple(values) for trait, values in art.PARTS.items()}
DRAWINGS = art.PARTS | {"hat": art.HATS}


class Creature(NamedTuple):
    colour: str
    ears: str
    eyes: str
    mouth: str
    belly: str
    limbs: str

    @property
    def held_out(self) -> bool:
        """True for a fixed tenth of all identities, which training never sees."""
        return zlib.crc32(" ".join(self).encode()) % 10 == 0


class Hat(NamedTuple):
    shape: str
    colour: str


HATS = tuple(Hat(shape, colour) for shape in art.HATS for colour in art.HAT_COLOURS)


class Slot(NamedTuple):
    """One square of a picture. A hat with no creature under it sits on a stand."""

    creature: Creature | None = None
    hat: Hat | None = None


class Picture(NamedTuple):
    """A reference has one slot, and a scene has two."""

    style: str
    slots: tuple[Slot, ...]


def draw(picture: Picture) -> Image.Image:
    cells = np.hstack([_draw_slot(slot, picture.style) for slot in picture.slots])
    return Image.fromarray(cells.repeat(ZOOM, axis=0).repeat(ZOOM, axis=1))


def _draw_slot(slot: Slot, style: str) -> np.ndarray:
    inks = {"#": art.STYLES[style].outline}
    if slot.creature:
        inks["o"] = art.COLOURS[slot.creature.colour]
    if slot.hat:
        inks["h"] = art.HAT_COLOURS[slot.hat.colour]
    return paint(_parts(slot), inks, style)


def paint(parts: Sequence[art.Part], inks: dict[str, art.Rgb], style: str) -> np.ndarray:
    """(GRID, GRID, 3) uint8: the parts over a style's backdrop. `inks` adds to the fixed ones."""
    codes = ink_map(parts)
    return np.where(codes[..., None] > 0, _palette(art.INKS | inks)[codes], _backdrop(style))


def ink_map(parts: Sequence[art.Part]) -> np.ndarray:
    """(GRID, GRID) character codes: later parts on top, `#` around them all, and 0 where the backdrop shows."""
    inks = np.zeros((GRID, GRID), np.uint8)
    for part in parts:
        layer = _layer(part)
        inks = np.where(layer > 0, layer, inks)
    filled = np.zeros((GRID + 2, GRID + 2), bool)
    filled[1:-1, 1:-1] = inks > 0
    beside = filled[:-2, 1:-1] | filled[2:, 1:-1] | filled[1:-1, :-2] | filled[1:-1, 2:]
    inks[beside & (inks == 0)] = ord("#")
    return inks


def changed_by(name: str) -> np.ndarray:
    """(GRID, GRID): the cells of a bare torso that some drawing of this part changes."""
    return np.any([ink_map([art.TORSO, part]) != ink_map([art.TORSO]) for part in DRAWINGS[name].values()], axis=0)


def _parts(slot: Slot) -> list[art.Part]:
    hat = [art.HATS[slot.hat.shape]] if slot.hat else []
    if slot.creature is None:
        return [art.STAND, *hat] if hat else []
    return [art.TORSO, *(values[getattr(slot.creature, trait)] for trait, values in art.PARTS.items()), *hat]


def _palette(inks: dict[str, art.Rgb]) -> np.ndarray:
    palette = np.zeros((128, 3), np.uint8)
    palette[[ord(ink) for ink in inks]] = list(inks.values())
    return palette


@cache
def _layer(part: art.Part) -> np.ndarray:
    top, rows = part
    layer = np.zeros((GRID, GRID), np.uint8)
    for y, half in enumerate(rows.split(), top):
        layer[y] = [0 if ink == "." else ord(ink) for ink in half + half[::-1]]
    return layer


@cache
def _backdrop(name: str) -> np.ndarray:
    style = art.STYLES[name]
    palette = _palette(dict(zip("123", style.inks, strict=True)))
    palette[0] = style.sky
    return palette[_layer(style.scenery)]
