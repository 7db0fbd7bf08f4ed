"""The pictures that a judge is tested on: a red mug with white dots, and three attempts to draw it again."""

from dataclasses import dataclass

from PIL import Image, ImageDraw

from vacot_agent.checklist import Crop, Item, freeze_checklist
from vacot_agent.transcript import Transcript

SIDE = 384
PROMPT = "the red mug in image_1, on a brown table"
BROWN, WALL = "#8b5a2b", "#fdf3dc"
MUG = Item(check_type="identity", source="the mug in image_1")
COLOUR = Item(check_type="attribute", source="the colour of the mug in image_1", target="the colour of the mug")
STYLE = Item(check_type="style", source="image_1")


@dataclass(frozen=True)
class KnownPicture:
    transcript: Transcript
    right: bool  # every check should pass, or else every check should fail
    shows: str


def known_pictures() -> list[KnownPicture]:
    reference, place = _mug("red", dots=True, left=90, table=False)

    def case(items: list[Item], image: Image.Image, found: Crop | None = None) -> Transcript:
        crops = {MUG: [Crop(box=place.box, reference=1), found]} if found else {}
        return Transcript(PROMPT, [reference], freeze_checklist(items, 1), image, crops=crops)

    return [
        KnownPicture(case([MUG, COLOUR, STYLE], *_mug("red", dots=True, left=130)), True, "the very same mug"),
        KnownPicture(case([MUG, COLOUR], *_mug("blue", dots=False, left=130)), False, "a blue mug with stripes"),
        KnownPicture(case([MUG, COLOUR, STYLE], _house()), False, "a blueprint of a house"),
    ]


def _mug(colour: str, dots: bool, left: int, table: bool = True) -> tuple[Image.Image, Crop]:
    image = Image.new("RGB", (2 * SIDE, 2 * SIDE), WALL)  # drawn at twice the size, for smooth edges
    draw = ImageDraw.Draw(image)
    if table:
        draw.rectangle((40, 540, 728, 610), fill=BROWN)
        for x in (90, 628):
            draw.rectangle((x, 610, x + 50, 768), fill=BROWN)
    x, top, bottom = 2 * left, 250, 560
    draw.ellipse((x + 190, top + 55, x + 370, bottom - 65), outline=colour, width=36)
    draw.rounded_rectangle((x, top, x + 270, bottom), 50, fill=colour, corners=(False, False, True, True))
    draw.ellipse((x, top - 32, x + 270, top + 32), fill="#3b2314", outline=colour, width=12)
    for row, y in enumerate(range(top + 85, bottom - 30, 80)):
        if dots:
            for column in range(3 - row % 2):
                draw.circle((x + 55 + 80 * column + 40 * (row % 2), y), 20, fill="white")
        else:
            draw.rectangle((x, y - 14, x + 270, y + 14), fill="#ffd60a")
    box = (x / image.width, (top - 32) / image.height, (x + 370) / image.width, bottom / image.height)
    return image.reduce(2), Crop(box=box)


def _house() -> Image.Image:
    """Thin white lines and hatching on blue: nothing like the mug, in subject, colour or style."""
    image = Image.new("RGB", (2 * SIDE, 2 * SIDE), "blue")
    draw = ImageDraw.Draw(image)
    for slip in (0, 7):  # each outline is gone over twice, as by hand
        draw.polygon([(130 + slip, 380), (384, 140 + slip), (638, 380 - slip)], outline="#e8e8e8", width=4)
        for box in ((180, 380, 588, 660), (340, 500, 430, 660), (220, 440, 300, 520), (470, 440, 550, 520)):
            draw.rectangle([edge + slip * (-1) ** index for index, edge in enumerate(box)], outline="#e8e8e8", width=3)
    for x in range(150, 630, 18):
        draw.line((x, 376, (x + 638) / 2, 140 + (x - 130) * 240 / 508), fill="#9a9a9a", width=2)
    for x in range(20, 750, 14):
        draw.line((x, 715 + x % 23, x + 22, 668 + x % 17), fill="#9a9a9a", width=2)
    return image.reduce(2)
