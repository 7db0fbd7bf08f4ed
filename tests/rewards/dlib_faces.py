"""A real face model for tests and measurements: dlib's ResNet, whose weights are in `face_recognition_models`."""

from importlib.util import find_spec
from pathlib import Path

import dlib
import numpy as np

from vacot_agent.rewards.faces import Face, FaceModel

# Importing that package needs pkg_resources, which setuptools no longer has.
WEIGHTS = Path(find_spec("face_recognition_models").origin).parent / "models"


class DlibFaces(FaceModel):
    same_above = 0.93  # midway between the same people and strangers, on the first 30 of the London Set
    other_below = 0.91

    def __init__(self):
        self.finder = dlib.get_frontal_face_detector()
        self.aligner = dlib.shape_predictor(str(WEIGHTS / "shape_predictor_5_face_landmarks.dat"))
        self.network = dlib.face_recognition_model_v1(str(WEIGHTS / "dlib_face_recognition_resnet_model_v1.dat"))

    def detect(self, image):
        """It finds frontal faces of about 70 pixels and more."""
        corners = [(r.left(), r.top(), r.right(), r.bottom()) for r in self.finder(np.asarray(image.convert("L")))]
        return [Face(tuple(np.clip(np.divide(each, image.size * 2), 0, 1).tolist())) for each in corners]

    def embed(self, image, faces):
        pixels = np.asarray(image.convert("RGB"))
        boxes = [dlib.rectangle(*np.multiply(face.box, image.size * 2).astype(int).tolist()) for face in faces]
        return np.array([self.network.compute_face_descriptor(pixels, self.aligner(pixels, box)) for box in boxes])
