"""Text on a subject is read in the reference and in the image, since an embedder cannot see one wrong letter."""

from vacot_agent.rewards.lettering.comparing import LetteringMatch
from vacot_agent.rewards.lettering.reading import Lettering

__all__ = ["Lettering", "LetteringMatch"]
