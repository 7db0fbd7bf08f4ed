"""The model made ready to train: which weights learn, in what precision, sharded over which ranks."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard

from vacot_agent.backends.bagel import BagelPipeline, weights
from vacot_agent.backends.bagel.card import Card
from vacot_agent.backends.bagel.checkpoint import ADAPTER, CARD, VAE, Checkpoint
from vacot_agent.backends.bagel.fit import CPU_PARAMETERS
from vacot_agent.backends.bagel.tokenizer import Tokenizer
from vacot_agent.errors import ConfigError, require
from vacot_agent.files import atomic
from vacot_agent.training.forward import PackedModel
from vacot_agent.training.ranks import Ranks, whole
from vacot_agent.training.recipe import Group, Recipe


def group_of(name: str) -> Group:
    if name.startswith("vit_model."):
        return "vit"
    generation = "_moe_gen" in name or name.startswith(("vae2llm.", "llm2vae.", "time_embedder."))
    return "generation" if generation else "understanding"


class Student:
    def __init__(self, recipe: Recipe, checkpoint: Checkpoint, card: Card, ranks: Ranks) -> None:
        if ranks.device.type == "cpu" and recipe.device == "auto" and checkpoint.parameters > CPU_PARAMETERS:
            raise ConfigError(f"training {checkpoint.source} needs a GPU, and this machine has none")
        self.recipe, self.checkpoint, self.ranks = recipe, checkpoint, ranks
        self.dtype: torch.dtype = getattr(torch, recipe.precision)
        self.pipeline = self._load(card)
        self.model = self.pipeline.model
        self.model.language_model.model.activation_checkpointing = recipe.activation_checkpointing
        self.packed = PackedModel(self.model)
        self._choose_weights()
        self._place()
        self.trained = {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}

    def autocast(self) -> torch.autocast:
        """Without the cache of cast weights, which would outlive an update."""
        return torch.autocast(self.ranks.device.type, torch.bfloat16, self.dtype == torch.bfloat16, cache_enabled=False)

    @contextmanager
    def gathered(self) -> Iterator[None]:
        """Hold whole weights, so that each rank can run the pipeline at its own pace, with no collective call."""
        shards = [module for module in self.packed.modules() if isinstance(module, FSDPModule)]
        for module in shards:
            module.set_reshard_after_forward(False, recurse=False)
            module.unshard()
        self.pipeline.cache.clear()
        yield
        self.pipeline.cache.clear()
        for module in shards:
            module.reshard()
            module.set_reshard_after_forward(True, recurse=False)

    def export(self, folder: Path, trained: dict[str, Tensor]) -> None:
        """A checkpoint or a LoRA adapter that `BagelPipeline` loads. Every rank must call it."""
        tensors = {}
        for name, tensor in (trained if self.recipe.lora else self.model.state_dict() | trained).items():
            tensor = whole(tensor.detach())
            if self.ranks.first:
                tensors[name] = tensor.to(
                    "cpu", torch.float32 if self.recipe.lora else getattr(torch, self.recipe.export_dtype)
                )
        if self.ranks.first and self.recipe.lora:
            self._save_adapter(folder, tensors, self.recipe.lora.rank, self.recipe.lora.alpha)
        elif self.ranks.first:
            self.pipeline.save_pretrained(folder, tensors)

    def _load(self, card: Card) -> BagelPipeline:
        """The model is only mapped from its file, so that no rank ever holds the whole of it in float32."""
        model = weights.load_model(self.checkpoint, None, torch.device("cpu"))
        autoencoder = weights.load_vae(self.checkpoint.file(VAE), torch.float32, self.ranks.device)
        return BagelPipeline(model, autoencoder, Tokenizer.load(self.checkpoint), card)

    def _choose_weights(self) -> None:
        if not self.recipe.lora:
            for name, weight in self.model.named_parameters():
                weight.requires_grad_(group_of(name) in self.recipe.train)
            return
        peft = require("peft", "train")
        linears = (name for name, module in self.model.named_modules() if isinstance(module, nn.Linear))
        targets = [name for name in linears if ".layers." in name and group_of(name) in self.recipe.train]
        config = peft.LoraConfig(r=self.recipe.lora.rank, lora_alpha=self.recipe.lora.alpha, target_modules=targets)
        torch.manual_seed(self.recipe.seed)  # every rank must draw the same adapter
        peft.inject_adapter_in_model(config, self.model)

    def _place(self) -> None:
        """Trained weights are float32, since most updates at 2e-5 vanish in bfloat16. A layer at a time, so that each
        is sharded before the next is read."""
        options: dict[str, Any] = {}
        if self.ranks.world > 1:
            policy = MixedPrecisionPolicy(self.dtype, reduce_dtype=torch.float32, cast_forward_inputs=False)
            options = {"mesh": init_device_mesh(self.ranks.device.type, (self.ranks.world,)), "mp_policy": policy}
        placed: set[str] = set()
        layers = {
            f"model.language_model.model.layers.{layer.index}": layer
            for layer in self.model.language_model.model.layers
        }
        for prefix, module in (layers | {"": self.packed}).items():
            for name, weight in module.named_parameters(prefix):
                if name not in placed:
                    dtype = torch.float32 if weight.requires_grad else self.dtype
                    weight.data = weight.data.to(self.ranks.device, dtype, copy=True)
                    placed.add(name)
            if options:
                fully_shard(module, reshard_after_forward=True, **options)
        for table in (self.model.vit_pos_embed, self.model.latent_pos_embed):
            table.to(self.ranks.device)

    def _save_adapter(self, folder: Path, tensors: dict[str, Tensor], rank: int, alpha: float) -> None:
        """In PEFT's format, with a card that names the base model."""
        named = {weights.LORA_PREFIX + name.replace(".default.", "."): tensor for name, tensor in tensors.items()}
        targets = sorted({name.partition(".lora_")[0] for name in tensors})
        config = {"peft_type": "LORA", "r": rank, "lora_alpha": alpha, "target_modules": targets}
        with atomic(folder) as draft:
            draft.mkdir()
            weights.save_tensors(named, draft / ADAPTER)
            (draft / "adapter_config.json").write_text(json.dumps(config, indent=1))
            base = {"base": self.checkpoint.name, "base_hash": self.checkpoint.weights_hash}
            card = self.pipeline.card.model_copy(update=base)
            (draft / CARD).write_text(card.model_dump_json(indent=1, exclude_none=True), "utf-8")
