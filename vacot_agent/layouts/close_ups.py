"""A subject cut out of its picture, so that a judge sees it large."""

from PIL import Image

from vacot_agent.checklist import Crop

MARGIN = 0.12  # of the subject's longer side, all round it
LARGEST_SHARE = 0.5  # of the picture's area; a larger subject is already close
SHORTEST, LONGEST = 256, 512  # a close-up's longer side, in pixels


def close_up(image: Image.Image, crop: Crop) -> Image.Image | None:
    """None where it would show little more than the whole picture does, or nothing."""
    left, top, right, bottom = (
        min(max(edge, 0), 1) * side for edge, side in zip(crop.box, image.size * 2, strict=True)
    )
    if right - left < 1 or bottom - top < 1:
        return None
    margin = MARGIN * max(right - left, bottom - top)
    box = (
        max(left - margin, 0),
        max(top - margin, 0),
        min(right + margin, image.width),
        min(bottom + margin, image.height),
    )
    width, height = box[2] - box[0], box[3] - box[1]
    if width * height > LARGEST_SHARE * image.width * image.height:
        return None
    scale = min(max(width, height, SHORTEST), LONGEST) / max(width, height)
    return image.resize((max(round(width * scale), 1), max(round(height * scale), 1)), Image.Resampling.BICUBIC, box)
