"""What the generators behind a server share."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence

from PIL import Image
from pydantic import Field

from vacot_agent.backends.briefs import Brief, ImageName, write_brief
from vacot_agent.backends.protocols import Generator
from vacot_agent.backends.remote.service import Remote, RemoteConfig
from vacot_agent.backends.sizes import Reader, on_canvas, stretched
from vacot_agent.errors import BackendError, RequestError
from vacot_agent.images import SAME_SHAPE, Size, load_image, png_bytes, to_srgb
from vacot_agent.transcript import Transcript

SEEDS = 2**31  # servers take a 32-bit signed seed


class HostedImageConfig(RemoteConfig):
    image_name: ImageName = "image $n"
    max_side: int = Field(1536, ge=64)  # of a reference, as uploaded


class HostedGenerator(Remote, Generator):
    config: HostedImageConfig

    takes_mask = False

    @property
    def reads(self) -> Reader | None:
        """The size at which the server's model reads an image, where that is known."""
        return None

    @abstractmethod
    def draw(self, brief: Brief, uploads: list[bytes], mask: Image.Image | None, size: Size, seed: int) -> bytes:
        """One image's file. `uploads` are the brief's images as PNG files, and `mask` belongs to the first."""

    def generate(self, transcript: Transcript, size: Size, seeds: Sequence[int]) -> Iterator[Image.Image]:
        """One after another, so that a failure loses no image that was paid for."""
        transcript, canvas = on_canvas(transcript, size, self.reads)
        mask = transcript.mask if self.takes_mask and transcript.current and transcript.evaluation else None
        brief = write_brief(transcript, self.config.image_name, current_first=mask is not None)
        uploads = [
            png_bytes(picture if segment.role == "current" else self._shrunk(picture, canvas))
            for segment, picture in zip(brief.images, brief.pictures, strict=True)
        ]
        for seed in seeds:
            yield self._read(self.draw(brief, uploads, mask, canvas, seed % SEEDS), size)

    def check_references(self, references: int, most_images: int) -> None:
        if references >= most_images:  # an edit adds the current image
            raise RequestError(f"{self.config.model} takes up to {most_images - 1} references, not {references}")

    def _shrunk(self, reference: Image.Image, canvas: Size) -> Image.Image:
        on_grid = self.reads and reference.size == canvas
        return reference if on_grid else to_srgb(reference, self.config.max_side)

    def _read(self, file: bytes, size: Size) -> Image.Image:
        try:
            image = load_image(file, longest=None, keep_alpha=True)
        except RequestError:
            raise BackendError(f"{self.name} sent an image that cannot be read") from None
        # Servers round sizes in their own ways. Cropping the difference away would zoom in a little at every edit.
        return stretched(image, size, SAME_SHAPE)
