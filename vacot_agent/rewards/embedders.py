"""DINO for identity, and CSD for style."""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from PIL.Image import Image, Resampling
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModel, ImageProcessingMixin

from vacot_agent.errors import require
from vacot_agent.rewards.models import Pretrained, load_complete
from vacot_agent.rewards.patches import Patches, unit
from vacot_agent.rewards.protocols import Embedder


class Dino(Pretrained, Embedder):
    """The class token of DINO, DINOv2 or another transformers ViT, and the patches of DINOv2."""

    def load(self) -> tuple[Any, Any]:
        try:
            return self._load(local_files_only=True)  # asking the hub for news takes a while, and longer offline
        except OSError:
            return self._load()

    def _load(self, **source: bool) -> tuple[Any, Any]:
        config = AutoConfig.from_pretrained(self.name, trust_remote_code=False, **source)
        options = {"add_pooling_layer": False} if config.model_type == "vit" else {}  # DINO never trained that layer
        settings, _ = ImageProcessingMixin.get_image_processor_dict(self.name, **source)
        statistics = np.array([settings.get(key, [0.5] * 3) for key in ("image_mean", "image_std")], np.float32)
        return load_complete(AutoModel, self.name, **options, **source), statistics

    @property
    def matches_patches(self) -> bool:
        """The constants in looks.py are fitted to DINOv2-small, and hold for no other model."""
        config = self.network.config
        return (config.model_type, config.hidden_size) == ("dinov2", 384)

    def embed(self, images: Sequence[Image]) -> torch.Tensor:
        return torch.stack(self.batched(self._class_tokens, images)).float().cpu()

    def describe(self, image: Image, side: int) -> Patches:
        """About `side` squared patches, in the image's proportions."""
        stretch = np.clip(math.sqrt(image.width / image.height), 0.5, 2)
        grid, size = (round(side / stretch), round(side * stretch)), self.network.config.patch_size
        last, heads = self.network.encoder.layer[-1], self.network.config.num_attention_heads
        with self.running():
            outputs = self.network(self._pixels([image], (grid[1] * size, grid[0] * size)), output_hidden_states=True)
            # Only the class token's row of the last attention is needed. Asking for all of it would be far slower.
            tokens = last.norm1(outputs.hidden_states[-2][0])
            query = last.attention.q_proj(tokens[0]).view(heads, -1).float()
            keys = last.attention.k_proj(tokens[1:]).unflatten(1, (heads, -1)).float()
            attention = ((keys * query).sum(-1) / math.sqrt(query.shape[1])).softmax(0).mean(1)
        features = outputs.last_hidden_state[0, 1:].float().cpu().numpy()
        return Patches(unit(features).reshape(*grid, -1), attention.cpu().numpy().reshape(grid))

    def _class_tokens(self, images: Sequence[Image]) -> torch.Tensor:
        side = min(self.network.config.image_size, 224)  # squashed, since a centre crop cuts off heads
        return self.network(self._pixels(images, (side, side))).last_hidden_state[:, 0]

    def _pixels(self, images: Sequence[Image], size: tuple[int, int]) -> torch.Tensor:
        mean, deviation = self.processor
        pixels = np.array([image.convert("RGB").resize(size, Resampling.BICUBIC) for image in images], np.float32)
        return torch.from_numpy((pixels / 255 - mean) / deviation).permute(0, 3, 1, 2).to(self.device)


class _Ignored:
    """Stands in for the NumPy scalars in CSD's training checkpoint, so that reading it runs nothing of NumPy's."""

    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, _: object) -> None: ...


_CSD_GLOBALS: list[Any] = [
    argparse.Namespace,
    (_Ignored, "numpy.dtype"),
    (_Ignored, "numpy.core.multiarray.scalar"),
    (_Ignored, "numpy._core.multiarray.scalar"),
]


def read_csd(name: str) -> dict[str, torch.Tensor]:
    """The published checkpoint's tensors, under the names of open_clip's image tower."""
    path = Path(name) if Path(name).exists() else Path(hf_hub_download(name, "pytorch_model.bin"))
    path = path / "pytorch_model.bin" if path.is_dir() else path
    if path.suffix == ".safetensors":
        tensors = load_file(path)
    else:
        with torch.serialization.safe_globals(_CSD_GLOBALS):
            tensors = torch.load(path, map_location="cpu", weights_only=True)["model_state_dict"]
    tensors = {key.removeprefix("module.").removeprefix("backbone."): value for key, value in tensors.items()}
    tensors["proj"] = tensors.pop("last_layer_style")
    del tensors["last_layer_content"]
    return tensors


class Csd(Pretrained, Embedder):
    """CLIP's image tower with CSD's style head as its projection."""

    def load(self) -> tuple[Any, Any]:
        open_clip = require("open_clip", "rewards")
        tensors = read_csd(self.name)
        width, _, patch, _ = tensors["conv1.weight"].shape
        side = patch * round((len(tensors["positional_embedding"]) - 1) ** 0.5)
        tower = open_clip.transformer.VisionTransformer(
            image_size=side,
            patch_size=patch,
            width=width,
            layers=sum(key.endswith("ln_1.weight") for key in tensors),
            heads=width // 64,
            mlp_ratio=4,
            output_dim=tensors["proj"].shape[1],
            act_layer=open_clip.transformer.QuickGELU,
        )
        tower.load_state_dict(tensors)
        return tower, open_clip.image_transform(side, is_train=False)

    def embed(self, images: Sequence[Image]) -> torch.Tensor:
        return torch.stack(self.batched(self._styles, images)).float().cpu()

    def _styles(self, images: Sequence[Image]) -> torch.Tensor:
        return self.network(torch.stack([self.processor(image) for image in images]).to(self.device))
