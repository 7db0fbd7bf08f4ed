"""From an image to its patches, and to the span of the prompt that it fills.

Images come already resized, in whole patches, since the size of each depends on the others in its question.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from transformers import BatchFeature
from vllm.multimodal.inputs import MultiModalFieldConfig
from vllm.multimodal.processing import (
    BaseDummyInputsBuilder,
    BaseMultiModalProcessor,
    BaseProcessingInfo,
    PromptReplacement,
)

from vacot_agent.backends.bagel.patches import grid_indices, patchify, to_pixels

PLACEHOLDER = "<|vision_start|>"  # stands for a whole image in a prompt


class BagelInfo(BaseProcessingInfo):
    def get_supported_mm_limits(self) -> Mapping[str, int | None]:
        return {"image": None}

    def get_mm_max_tokens_per_item(self, seq_len: int, mm_counts: Mapping[str, int]) -> Mapping[str, int]:
        config = self.get_hf_config()
        return {"image": round(config.vit_size[0] / config.vit["patch_size"]) ** 2 + 2}


class BagelDummyInputs(BaseDummyInputsBuilder[BagelInfo]):
    """The largest input, with which vLLM warms up."""

    def get_dummy_text(self, mm_counts: Mapping[str, int]) -> str:
        return PLACEHOLDER * mm_counts.get("image", 0)

    def get_dummy_mm_data(self, seq_len: int, mm_counts: Mapping[str, int], mm_options: Any) -> dict[str, Any]:
        config = self.info.get_hf_config()
        side = round(config.vit_size[0] / config.vit["patch_size"]) * config.vit["patch_size"]
        return {"image": self._get_dummy_images(width=side, height=side, num_images=mm_counts.get("image", 0))}


class BagelProcessor(BaseMultiModalProcessor[BagelInfo]):
    def _call_hf_processor(self, hf_data: Mapping[str, Any], hf_kwargs: Mapping[str, object]) -> BatchFeature:
        config = self.info.get_hf_config()
        patch, patches, indices = config.vit["patch_size"], [], []
        for image in hf_data["images"]:
            patches.append(torch.from_numpy(patchify(to_pixels(image), patch)))
            grid = grid_indices(image.height // patch, image.width // patch, config.vit_grid_side)
            indices.append(torch.from_numpy(grid))
        return BatchFeature({"patches": patches, "grid_indices": indices})

    def _get_mm_fields_config(self, hf_inputs: BatchFeature, hf_processor_mm_kwargs: Any) -> Mapping[str, Any]:
        return {name: MultiModalFieldConfig.batched("image") for name in ("patches", "grid_indices")}

    def _get_prompt_updates(self, mm_items: Any, hf_processor_mm_kwargs: Any, out_mm_kwargs: Any) -> Sequence[Any]:
        start, _ = self.info.get_hf_config().image_markers

        def span(index: int) -> list[int]:
            """The markers count as image tokens, since vLLM attends both ways over exactly those."""
            return [start] * (len(out_mm_kwargs["image"][index]["patches"].data) + 2)

        return [PromptReplacement(modality="image", target=[start], replacement=span)]
