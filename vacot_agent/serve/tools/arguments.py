"""The tools as a model sees them. Each docstring here is sent to the model as its tool's description."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from vacot_agent.runs.request import MAX_REFERENCES
from vacot_agent.settings import Settings

Prompt = Annotated[
    str, Field(description="What the image shows. Name the references image_1, image_2... and saved subjects @name.")
]
References = Annotated[list[str], Field(max_length=MAX_REFERENCES, description="Reference pictures, in order.")]
Id = Annotated[str, Field(description="The id that an earlier result gave.")]
Region = Annotated[list[Annotated[float, Field(ge=0, le=1)]], Field(min_length=4, max_length=4)]


class Arguments(Settings):
    @model_validator(mode="before")
    @classmethod
    def _null_is_left_out(cls, data: Any) -> Any:
        return {key: value for key, value in data.items() if value is not None} if isinstance(data, dict) else data


class GenerateImage(Arguments):
    """Make an image that keeps the people, things or style of reference pictures and saved subjects. It is checked
    against them and mended before it is returned, with its id and the verdicts. Tell the user of any check that failed
    or was not made."""

    prompt: Prompt
    images: References = []
    size: str | None = Field(None, description="Like 1024x768. Leave it out for the model's own.")
    seed: int | None = Field(None, description="The same seed repeats a result. Leave it out for a new one.")


class EditImage(Arguments):
    """Change an earlier result in words, keeping its subjects. The new image is checked and has a new id, and the
    earlier one stays as it is. Tell the user of any check that failed or was not made."""

    id: Id
    instruction: str = Field(description="One change, like 'make the collar red'.")
    region: Region | None = Field(
        None, description="Left, top, right and bottom, as fractions of the image. Nothing outside it changes."
    )

    @model_validator(mode="after")
    def _region_has_an_area(self) -> Self:
        if self.region and not (self.region[0] < self.region[2] and self.region[1] < self.region[3]):
            raise ValueError("region: left must be less than right, and top less than bottom")
        return self


class CheckImage(Arguments):
    """Judge whether a picture shows what a prompt says, and keeps the subjects of its references. It draws nothing.
    edit_image takes the id that it returns."""

    image: str = Field(description="The picture to judge.")
    prompt: Prompt
    images: References = []


class GetImage(Arguments):
    """Show an earlier result and its verdicts, or wait for one that was not ready. It costs nothing."""

    id: Id


class ListSubjects(Arguments):
    """List the saved subjects, styles and scenes, which a prompt can name as @name."""


TOOLS: dict[str, type[Arguments]] = {
    "generate_image": GenerateImage,
    "edit_image": EditImage,
    "check_image": CheckImage,
    "get_image": GetImage,
    "list_subjects": ListSubjects,
}
READ_ONLY = ("get_image", "list_subjects")
