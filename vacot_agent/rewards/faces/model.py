"""What a face model does, and a recipe's choice of one."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from PIL.Image import Image
from pydantic import Field

from vacot_agent.rewards.boxes import Box
from vacot_agent.rewards.protocols import Part
from vacot_agent.settings import Location, Settings

Cosine = Annotated[float, Field(ge=-1, le=1)]


class FaceSettings(Settings):
    model: Part = "opencv/face_recognition_sface"  # a hub id, a folder, an ONNX file or a FaceModel's import string
    detector: Annotated[Location, Field(min_length=1)] = "opencv/face_detection_yunet"  # unused with an import string
    same_above: Cosine | None = None  # left out, both thresholds are the model's own
    other_below: Cosine | None = None


@dataclass(frozen=True)
class Face:
    box: Box
    confidence: float = 1.0  # that it is a human face
    # The eyes, the nose and the corners of the mouth, as fractions of the picture. A model may leave them out.
    landmarks: tuple[tuple[float, float], ...] = ()


class FaceModel(ABC):
    same_above: float  # the cosine that balances the two kinds of mistake
    other_below: float  # a lower one, under which it is surely another person

    @abstractmethod
    def detect(self, image: Image) -> list[Face]:
        """Each face once."""

    @abstractmethod
    def embed(self, image: Image, faces: Sequence[Face]) -> Any:
        """An array of shape (faces, width). Its rows are compared by cosine."""
