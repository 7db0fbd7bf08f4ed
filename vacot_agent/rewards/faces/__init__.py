"""People are compared by their faces, since a general embedder takes any two portraits for the same subject."""

from vacot_agent.rewards.faces.matching import FaceMatch, FaceMatcher
from vacot_agent.rewards.faces.model import Face, FaceModel, FaceSettings
from vacot_agent.rewards.faces.phrases import person_in

__all__ = ["Face", "FaceMatch", "FaceMatcher", "FaceModel", "FaceSettings", "person_in"]
