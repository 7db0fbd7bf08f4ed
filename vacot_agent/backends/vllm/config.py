from pydantic import Field, JsonValue, PositiveInt

from vacot_agent.backends.bagel.card import SideLimits
from vacot_agent.backends.bagel.checkpoint import PUBLISHED
from vacot_agent.backends.local.loading import LocalConfig
from vacot_agent.layouts import Layout
from vacot_agent.settings import Location

BAGEL_KEYS = ("base", "vae_size", "vit_size")
CHAT_KEYS = ("revision", "processor", "max_side")


class VllmConfig(LocalConfig):
    """A layout or a size that is left out is the checkpoint's own."""

    kind: str = "vllm"
    model: Location = PUBLISHED
    layout: Layout | None = None
    cache_gib: float = Field(4, gt=0)  # for keys and values; it sets the longest context too
    max_tokens: PositiveInt | None = None  # the layouts' grammars are finite, so their replies need no limit
    engine: dict[str, JsonValue] = {}  # arguments of `vllm.LLM`, over ours

    base: Location | None = None
    vae_size: SideLimits | None = None
    vit_size: SideLimits | None = None

    processor: dict[str, JsonValue] = {}  # settings of the model's own processor, such as do_image_splitting
    max_side: int = Field(1024, ge=64)
