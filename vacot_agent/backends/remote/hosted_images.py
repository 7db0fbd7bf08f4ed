"""What the generators behind a server share."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence

from PIL import Image, ImageOps
from pydantic import Field

from vacot_agent.backends.briefs import Brief, ImageName, write_brief
from vacot_agent.backends.protocols import Generator
from vacot_agent.backends.remote.service import Remote, RemoteConfig
from vacot_agent.errors import BackendError, RequestError
from vacot_agent.images import SAME_SHAPE, Size, load_image, png_bytes, shape_gap, to_srgb
from vacot_agent.transcript import Transcript

SEEDS = 2**31  # servers take a 32-bit signed seed


class HostedImageConfig(RemoteConfig):
    image_name: ImageName = "image $n"
    max_side: int = Field(1536, ge=64)  # of a reference, as uploaded


class HostedGenerator(Remote, Generator):
    config: HostedImageConfig

    @abstractmethod
    def draw(self, brief: Brief, uploads: list[bytes], size: Size, seed: int) -> bytes:
        """One image's file. `uploads` are the brief's images as PNG files."""

    def generate(self, transcript: Transcript, size: Size, seeds: Sequence[int]) -> Iterator[Image.Image]:
        """One after another, so that a failure loses no image that was paid for."""
        brief = write_brief(transcript, self.config.image_name)
        uploads = [
            png_bytes(picture if segment.role == "current" else to_srgb(picture, self.config.max_side))
            for segment, picture in zip(brief.images, brief.pictures, strict=True)
        ]
        for seed in seeds:
            yield self._read(self.draw(brief, uploads, size, seed % SEEDS), size)

    def check_references(self, references: int, most_images: int) -> None:
        if references >= most_images:  # an edit adds the current image
            raise RequestError(f"{self.config.model} takes up to {most_images - 1} references, not {references}")

    def _read(self, file: bytes, size: Size) -> Image.Image:
        try:
            image = load_image(file, longest=None)
        except RequestError:
            raise BackendError(f"{self.name} sent an image that cannot be read") from None
        # Servers round sizes in their own ways. A picture of quite another shape is kept whole, not cropped.
        rounded = image.size != tuple(size) and shape_gap(image.size, size) < SAME_SHAPE
        return ImageOps.fit(image, size, Image.Resampling.LANCZOS) if rounded else image
