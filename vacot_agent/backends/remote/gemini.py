"""The `gemini` generator: Google's image models, through `generateContent`."""

import math
import re
from collections.abc import Iterable
from typing import Any

from PIL.Image import Image

from vacot_agent.backends.briefs import Brief
from vacot_agent.backends.events import report_call
from vacot_agent.backends.remote.hosted_images import HostedGenerator, HostedImageConfig
from vacot_agent.backends.remote.service import Provider
from vacot_agent.backends.sizes import SizeRule
from vacot_agent.errors import BackendError, Refusal, RequestError
from vacot_agent.images import Size, shape_gap

GEMINI = Provider(
    "https://generativelanguage.googleapis.com", "GEMINI_API_KEY", "x-goog-api-key", "", "google.genai", "gemini"
)
MOST_IMAGES = 14
# Gemini is asked for a shape and a tier, not for pixels. The side of each tier's square:
TIERS = {"1K": 1024, "2K": 2048, "4K": 4096}
RATIOS = [(1, 1), (2, 3), (3, 2), (3, 4), (4, 3), (4, 5), (5, 4), (9, 16), (16, 9), (21, 9)]
SHAPE_TOLERANCE = 0.035  # its own sizes are this far from their ratios
REFUSED = re.compile("SAFETY|PROHIBITED|BLOCKLIST|RECITATION|SPII|MODEL_ARMOR")  # finish reasons that name a filter


class GeminiConfig(HostedImageConfig):
    kind: str = "gemini"
    api_version: str = "v1"  # preview models are served under v1beta


def _ratio(size: Size) -> Size:
    return min(RATIOS, key=lambda ratio: shape_gap(ratio, size))


def _tier(size: Size) -> str | None:
    """The smallest that has about as many pixels."""
    return next((name for name, side in TIERS.items() if math.prod(size) <= 1.1 * side**2), None)


def _shaped(size: Size, side: float) -> Size:
    """The area of a square of `side`, in the nearest shape to `size` that Gemini draws."""
    return SizeRule(default=(round(side), round(side))).choose(None, _ratio(size))


class GeminiGenerator(HostedGenerator):
    Config = GeminiConfig
    config: GeminiConfig
    provider = GEMINI

    def connect(self, sdk: Any, http: Any) -> Any:
        options = sdk.types.HttpOptions(
            base_url=self.url,
            api_version=self.config.api_version,
            timeout=math.ceil(1000 * self.config.timeout),
            httpx_client=http,
        )
        # Each of these, if left out, is read from the environment.
        live = sdk.client.DebugConfig(client_mode=None)
        return sdk.Client(api_key="unused", vertexai=False, debug_config=live, http_options=options)

    def served_models(self) -> Iterable[str]:
        return (model.name.removeprefix("models/") for model in self.client.models.list())

    def choose_size(self, requested: Size | None, shape: Size | None, references: int) -> Size:
        self.check_references(references, MOST_IMAGES)
        if requested is None:
            return _shaped(shape or (1, 1), TIERS["1K"])
        if shape_gap(requested, _ratio(requested)) > SHAPE_TOLERANCE or not _tier(requested):
            width, height = _shaped(requested, min(max(math.sqrt(math.prod(requested)), 64), TIERS["4K"]))
            raise RequestError(
                f"{self.config.model} cannot draw {requested[0]}x{requested[1]} (its shapes are "
                f"{', '.join(f'{w}:{h}' for w, h in RATIOS)}, up to 4K): the nearest size is {width}x{height}"
            )
        return requested

    def draw(self, brief: Brief, uploads: list[bytes], mask: Image | None, size: Size, seed: int) -> bytes:
        parts: list[dict[str, Any]] = []
        for number, file in enumerate(uploads, 1):
            label = self.config.image_name.replace("$n", str(number))
            parts += [{"text": f"This is {label}:"}, {"inline_data": {"data": file, "mime_type": "image/png"}}]
        contents = [{"role": "user", "parts": [*parts, {"text": brief.text}]}]
        tier = _tier(size)
        settings = {
            "response_modalities": ["TEXT", "IMAGE"],
            "seed": seed,
            # 1K is the default, and a model that has no other tier rejects the field.
            "image_config": {
                "aspect_ratio": "{}:{}".format(*_ratio(size)),
                "image_size": None if tier == "1K" else tier,
            },
            "automatic_function_calling": {"disable": True},
        }
        models = self.client.models
        response = self.call(
            lambda: models.generate_content(model=self.config.model, contents=contents, config=settings)
        )
        return self._image_in(response, brief)

    def _image_in(self, response: Any, brief: Brief) -> bytes:
        """Refusals arrive as HTTP 200, and a model that thinks sends its drafts too."""
        parts = [part for part in response.parts or [] if not part.thought]
        said = self.redact(" ".join(part.text for part in parts if part.text))
        usage = response.usage_metadata.model_dump(exclude_none=True) if response.usage_metadata else {}
        written = usage.get("candidates_token_count", 0) + usage.get("thoughts_token_count", 0)
        report_call(brief.segments, said, usage.get("prompt_token_count", 0), written)
        if response.prompt_feedback and (blocked := response.prompt_feedback.block_reason):
            raise Refusal(f"{self.name} blocked the prompt or its images ({self.quote(blocked.value)})")
        reason = response.candidates[0].finish_reason if response.candidates else None
        if reason and reason.value != "STOP":
            failure = Refusal if REFUSED.search(reason.value) else BackendError
            raise failure(f"{self.name} stopped without an image ({self.quote(reason.value)})")
        if files := [part.inline_data.data for part in parts if part.inline_data and part.inline_data.data]:
            return files[-1]
        if said:
            raise BackendError(f"{self.name} answered in words, with no image: {self.quote(said)}")
        raise BackendError(f"{self.name} sent an empty reply")
