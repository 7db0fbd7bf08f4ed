"""Which terms a reward has, their weights and their checkpoints. A term with weight 0 never loads its model."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, ValidationInfo, model_validator

from vacot_agent.rewards.faces import FaceSettings
from vacot_agent.rewards.protocols import IMPORT_STRING, Part
from vacot_agent.settings import Location, Settings, load_settings

Weight = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]


def _require_import_string(source: str) -> str:
    if not IMPORT_STRING.fullmatch(source):
        raise ValueError(f"write {source!r} as package.module:name or file.py:name")
    return source


class Runtime(Settings):
    device: str = "auto"  # the accelerator, if there is one
    dtype: Literal["float32", "bfloat16", "auto"] = "float32"  # auto: bfloat16 on a CPU that has instructions for it
    batch_size: int = Field(8, ge=1)


class IdentitySettings(Settings):
    weight: Weight = 1.0
    detector: Part | None = "IDEA-Research/grounding-dino-tiny"
    embedder: Part = "facebook/dinov2-small"
    box_threshold: Fraction = 0.3
    recognise_above: Fraction = 0.3  # a box under another name still counts if it is this similar to the reference
    fail_below: Fraction | None = None  # left out: 0.5 for DINOv2-small, and no verdict from another embedder
    faces: FaceSettings | None = FaceSettings()
    lettering: bool = True  # if the `ocr` extra is installed

    @property
    def threshold(self) -> float:
        """The similarity that divides right subjects from wrong ones."""
        return 0.5 if self.fail_below is None else self.fail_below


class AttributeSettings(Settings):
    weight: Weight = 1.0


class StyleSettings(Settings):
    weight: Weight = 1.0
    model: Part = "tomg-group-umd/CSD-ViT-L"


class ClipSettings(Settings):
    weight: Weight = 1.0
    model: Location = "timm/vit_base_patch32_clip_224.openai"


class PickScoreSettings(Settings):
    weight: Weight = 0.0
    model: Location = "yuvalkirstain/PickScore_v1"
    processor: Location = "laion/CLIP-ViT-H-14-laion2B-s32B-b79K"


class CustomTerm(Settings):
    function: Annotated[Part, AfterValidator(_require_import_string)]
    weight: float = 1.0


class Recipe(Settings):
    identity: IdentitySettings = IdentitySettings()
    attribute: AttributeSettings = AttributeSettings()  # scored with identity's detector and embedder
    style: StyleSettings = StyleSettings()
    clip: ClipSettings = ClipSettings()
    pickscore: PickScoreSettings = PickScoreSettings()
    custom: dict[str, CustomTerm] = {}
    copy_penalty: Fraction = 0.7  # the share of its score above the threshold that a pasted reference loses
    runtime: Runtime = Runtime()

    @property
    def weights(self) -> dict[str, float]:
        """The terms that are on."""
        return {name: term.weight for name, term in [*self, *self.custom.items()] if getattr(term, "weight", 0)}

    @property
    def foreign_code(self) -> list[str]:
        """The import strings that lead outside this package."""
        parts = [self.identity.detector, self.identity.embedder, self.style.model]
        parts += [self.identity.faces.model] if self.identity.faces else []
        parts += [term.function for term in self.custom.values()]
        places = {part: found["place"] for part in parts if part and (found := IMPORT_STRING.fullmatch(part))}
        return [part for part, place in places.items() if place.endswith(".py") or not place.startswith("vacot_agent.")]

    @model_validator(mode="after")
    def _check_terms(self) -> Self:
        for name in self.custom.keys() & {"prompt", *type(self).model_fields}:
            raise ValueError(f"custom.{name}: that name is taken, choose another")
        if not self.weights:
            raise ValueError("every term has weight 0")
        return self


RecipeSource = Recipe | str | Path | Mapping[str, Any]


def load_recipe(source: RecipeSource = "full", overrides: Iterable[str] = ()) -> Recipe:
    """A preset's name, a YAML file, a dict or a Recipe, with `--set` assignments on top."""
    return load_settings(Recipe, source.model_dump() if isinstance(source, Recipe) else source, "rewards", overrides)


def _read_named(source: Any, info: ValidationInfo) -> Any:
    if not isinstance(source, str | Path):
        return source
    beside = Path(TypeAdapter(Location).validate_python(str(source), context=info.context))
    return load_recipe(beside if beside.is_file() else source)


# A recipe inside another config: written out, or given by its name or path. It is stored written out.
NestedRecipe = Annotated[Recipe, BeforeValidator(_read_named)]
