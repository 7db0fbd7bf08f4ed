"""Keeping an edit to what it changed: align, find the change, blend, crop and stitch. Pixels only, and no model."""

from vacot_agent.retouch.blending import Blend, blend
from vacot_agent.retouch.crops import Window, stitch, window
from vacot_agent.retouch.masks import read_mask

__all__ = ["Blend", "Window", "blend", "read_mask", "stitch", "window"]
