"""Keeping an edit to what it changed: align, find the change, blend, crop and stitch. Pixels only, and no model."""

from vacot_agent.retouch.blending import Blend, blend, stitch
from vacot_agent.retouch.masks import read_mask
from vacot_agent.retouch.windows import Window, window

__all__ = ["Blend", "Window", "blend", "read_mask", "stitch", "window"]
