"""Reading the text inside a box with RapidOCR, whose wheel holds its weights."""

import threading
from functools import cached_property
from importlib.util import find_spec
from typing import Any

import cv2
import numpy as np
from cachetools import LRUCache
from PIL.Image import Image

from vacot_agent.errors import require
from vacot_agent.images import digest
from vacot_agent.rewards.boxes import WHOLE, Box, area, crop, intersection
from vacot_agent.rewards.lettering.comparing import READABLE, LetteringMatch, Line, Reading, compare_readings, has_text

MARGIN = 0.04  # of a box's sides, so that a tight box cuts no letter
SEARCH_SIDE = 640  # lines are found at this size, and then read from the picture's own pixels
MOST_ENLARGED = 2
MOST_LINES = 16  # only the tallest are read
GAP = 1.5  # a step between two letters, over the usual step in their line
TURN_BELOW = 0.95  # a line that is read with less confidence may be upside down


class Lettering:
    """Making one is cheap, and the models load on first use. It may be called from several threads."""

    def __init__(self) -> None:
        self._readings: LRUCache[tuple[str, Box], Reading] = LRUCache(256)
        self._lock = threading.Lock()

    @staticmethod
    def installed() -> bool:
        return all(find_spec(module) for module in ("rapidocr", "onnxruntime"))

    def compare(
        self, reference: Image, reference_box: Box, image: Image, box: Box, name: str = "the reference"
    ) -> LetteringMatch:
        """The boxes hold the subject. `name` is like "image_1". The image is read only if the reference has text."""
        expected = self.read(reference, reference_box)
        return compare_readings(expected, self.read(image, box) if has_text(expected) else Reading(), name)

    def read(self, image: Image, box: Box = WHOLE) -> Reading:
        """Raises a ConfigError without the `ocr` extra."""
        across, down = MARGIN * (box[2] - box[0]), MARGIN * (box[3] - box[1])
        box = intersection((box[0] - across, box[1] - down, box[2] + across, box[3] + down), WHOLE)
        if not area(box):
            return Reading()
        part = crop(image, box).convert("RGB")
        with self._lock:
            if (key := (digest(part), box)) not in self._readings:
                pixels = cv2.cvtColor(np.asarray(part), cv2.COLOR_RGB2BGR)
                lines = [self._line(pixels, corners, box) for corners in self._find(pixels)]
                self._readings[key] = Reading(tuple(line for line in lines if line.key), part.size)
            return self._readings[key]

    @cached_property
    def _engine(self) -> Any:
        require("onnxruntime", "ocr")
        options = {
            "Global.log_level": "critical",  # it warns of every picture without text
            "Global.use_preprocess_img": False,
            "Global.use_vertical_padding": False,
            "Det.limit_type": "max",
            "Det.limit_side_len": SEARCH_SIDE,
            "EngineConfig.onnxruntime.intra_op_num_threads": cv2.getNumThreads(),
        }
        return require("rapidocr", "ocr").RapidOCR(params=options)

    def _find(self, pixels: np.ndarray) -> list[np.ndarray]:
        """Each line's corners, (4, 2) and clockwise from the top left, in reading order."""
        sides = np.array(pixels.shape[1::-1])
        scale = min(SEARCH_SIDE / sides.max(), MOST_ENLARGED)
        size = np.maximum(1, np.round(sides * scale / 32)).astype(int) * 32  # the network's stride
        resized = cv2.resize(pixels, size.tolist(), interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)
        boxes = self._engine(resized, use_det=True, use_cls=False, use_rec=False).boxes
        lines = [] if boxes is None else [corners * sides / size for corners in boxes]
        tallest = sorted(range(len(lines)), key=lambda index: -min(_sides(lines[index])))[:MOST_LINES]
        return [lines[index] for index in sorted(tallest)]

    def _line(self, pixels: np.ndarray, corners: np.ndarray, box: Box) -> Line:
        width, height = _sides(corners)
        if vertical := height > 1.5 * width:  # it may run down or up
            corners = np.roll(corners, -1, axis=0)
        read = self._recognise(pixels, corners)
        if vertical or read.scores[0] < TURN_BELOW:
            turned = self._recognise(pixels, np.roll(corners, 2, axis=0))
            if turned.scores[0] > max(read.scores[0], READABLE):
                read, corners = turned, np.roll(corners, 2, axis=0)
        text, letters = read.txts[0], read.word_results[0]
        fractions = box[:2] + corners / pixels.shape[1::-1] * np.subtract(box[2:], box[:2])
        left, top, right, bottom = np.concatenate([fractions.min(axis=0), fractions.max(axis=0)]).tolist()
        along = complex(*(corners[1] - corners[0]))
        axis = along / (abs(along) or 1) * _sides(corners)[1]
        centre, gaps = complex(*corners.mean(axis=0)), _gaps(text, letters.word_cols)
        return Line(text, tuple(letters.confs), (left, top, right, bottom), centre, axis, gaps)

    def _recognise(self, pixels: np.ndarray, corners: np.ndarray) -> Any:
        """RapidOCR's reading of one line, with the confidence and the column of each character."""
        width, height = (max(1, round(side)) for side in _sides(corners))
        upright = np.array([[0, 0], [width, 0], [width, height], [0, height]], np.float32)
        warp = cv2.getPerspectiveTransform(corners.astype(np.float32), upright)
        strip = cv2.warpPerspective(
            pixels, warp, (width, height), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
        )
        return self._engine(strip, use_det=False, use_cls=False, use_rec=True, return_word_box=True)


def _gaps(text: str, word_columns: list[list[int]]) -> frozenset[int]:
    """Spaces have no column."""
    places = [place for place, character in enumerate(text) if not character.isspace()]
    steps = np.diff([column for word in word_columns for column in word])
    return frozenset(place for place, step in zip(places[1:], steps, strict=False) if step >= GAP * np.median(steps))


def _sides(corners: np.ndarray) -> tuple[float, float]:
    return float(np.linalg.norm(corners[1] - corners[0])), float(np.linalg.norm(corners[3] - corners[0]))
