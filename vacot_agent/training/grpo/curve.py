"""The validation curve of the paper's Figure 6, and what the policy drew along it."""

import json
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageOps

from vacot_agent.files import write_atomic
from vacot_agent.images import png_bytes
from vacot_agent.runs.pages import write_page

CELL, COLUMNS = 192, 4


def _grid(images: Sequence[Image.Image]) -> Image.Image:
    cells = [ImageOps.contain(image, (CELL, CELL)) for image in images]
    height = max(cell.height for cell in cells)
    sheet = Image.new("RGB", (COLUMNS * CELL, -(-len(cells) // COLUMNS) * height), "white")
    for number, cell in enumerate(cells):
        sheet.paste(cell, (number % COLUMNS * CELL, number // COLUMNS * height))
    return sheet


def record_validation(out: Path, step: int, reward: float, images: Sequence[Image.Image]) -> None:
    folder = out / "validation"
    write_atomic(folder / f"step-{step:08d}.png", png_bytes(_grid(images[: 2 * COLUMNS])))
    write_atomic(folder / f"step-{step:08d}.json", json.dumps({"step": step, "reward": reward}))
    points = [
        point for path in sorted(folder.glob("step-*.json")) if (point := json.loads(path.read_bytes()))["step"] <= step
    ]
    low, high = (extreme(point["reward"] for point in points) for extreme in (min, max))
    for point in points:  # in a plot of 600 by 200
        point |= {"x": 600 * point["step"] / max(step, 1), "y": 200 * (high - point["reward"]) / (high - low or 1)}
    write_page(out / "validation.html", "curve.html", points=points, low=low, high=high, last=step)
