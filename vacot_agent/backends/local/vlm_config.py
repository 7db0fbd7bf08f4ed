"""The `transformers` reasoner's settings. They are read without importing torch."""

from pydantic import Field, JsonValue

from vacot_agent.backends.local.loading import LocalConfig
from vacot_agent.layouts import Layout, StockLayout


class TransformersConfig(LocalConfig):
    kind: str = "transformers"
    layout: Layout = StockLayout()
    processor: dict[str, JsonValue] = Field(default_factory=dict)  # such as do_image_splitting
    max_side: int = Field(1024, ge=64)
    max_tokens: int = Field(1024, gt=0)
    batch_size: int = Field(4, ge=1)  # questions decoded together
    offload: bool = False  # keep the weights in main memory between calls, to share a small GPU
