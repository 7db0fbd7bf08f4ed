"""How far a request lets a subject differ from its reference. A change that was asked for is no failure."""

import re
from dataclasses import dataclass

import numpy as np
from PIL.Image import Image

from vacot_agent.checklist import WHOLE_IMAGE, Item
from vacot_agent.rewards.labels import COLOUR, UNNAMED, any_word, head_noun, is_worn
from vacot_agent.transcript import Transcript

_MEDIUM = any_word(
    r"""cartoon\w* anime manga comics? chibi caricature paintings? painterly watercolou?r gouache sketch\w* drawings?
    drawn illustrat\w+ pencil charcoal line.art pixel.art pop.art low.poly 3d claymation origami lego sticker emoji
    statue sculpture figurine pixar disney ghibli monochrome gr[ae]yscale sepia black.and.white silhouette
    styli[sz]ed style"""
)
_LIGHT = any_word(
    r"night\w* dusk dawn sunset sunrise twilight golden.hour neon \w*light(?:ing|s)? \w*lit glow\w* underwater fog\w*"
)
_HARMLESS = any_word(
    r"""its his her their the an? and is now of pos(?:e|ture|ition) expression size scale view(?:point)? angle direction
    orientation place(?:ment)? location background setting surroundings action change make turn move please it
    left right"""
)
_SHADE = any_word(rf"colou?r\w* recolou?r\w* hue shade paint(?:ed)? dyed to from light(?:ing)? dark {COLOUR.pattern}")
_FACE = any_word(r"fac(?:e|ial) age\w* old\w* young\w* gender beard mask make.?up")


@dataclass(frozen=True)
class Leeway:
    colour: bool  # its colours may change
    form: bool  # so may its shape, its material or its medium: a poor likeness proves nothing
    face: bool  # a person's face may change
    light: bool  # the scene's light may tint it, or the whole picture is grey
    doubt: bool  # the words leave open what is to be compared, so no failure is sure


def leeway(item: Item, transcript: Transcript, image: Image) -> Leeway:
    changes, subject, target = item.changes.lower(), item.subject.lower(), item.target.lower()
    prompt = transcript.prompt.lower()
    for each in transcript.checklist:  # "the cartoon cat in image_1" is a cartoon already
        prompt = prompt.replace(each.source.lower(), "") if each.check_type == "identity" else prompt
    styled = any(each.check_type == "style" for each in transcript.checklist)
    restyled = styled or bool(_MEDIUM.search(f"{prompt} {changes} {target.replace(subject, '')}"))
    own = set(re.findall(r"\w+", subject))  # a person's words name the subject too: "make the mug blue"
    asked = _HARMLESS.sub("", " ".join(word for word in re.findall(r"\w+", changes) if word not in own))
    repainted = set(COLOUR.findall(target)) - set(COLOUR.findall(subject))
    renamed = item.target != WHOLE_IMAGE and head_noun(target) != head_noun(subject)
    return Leeway(
        colour=restyled or bool(repainted) or _has_words(asked),
        form=restyled or _has_words(_SHADE.sub("", asked)),
        face=restyled or bool(_FACE.search(changes)),
        light=bool(_LIGHT.search(prompt)) or _is_grey(image),
        doubt=renamed or subject == UNNAMED or is_worn(subject),
    )


def _is_grey(image: Image) -> bool:
    return bool(np.ptp(np.asarray(image.convert("RGB").resize((32, 32))), axis=-1).max() < 8)


def _has_words(text: str) -> bool:
    return bool(re.search(r"\w", text))
