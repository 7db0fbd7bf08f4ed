"""BAGEL, on the plugin. vLLM is given a small folder of ours that describes the checkpoint, never the checkpoint's
own folder, whose config.json may be wrong or not JSON at all."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vacot_agent.backends.bagel.checkpoint import CARD, CONFIGS, PUBLISHED, WEIGHTS, Checkpoint
from vacot_agent.backends.bagel.patches import VitSizes
from vacot_agent.backends.bagel.questions import as_bagel_learnt, shrunk_size
from vacot_agent.backends.findings import Finding
from vacot_agent.backends.local.loading import loading
from vacot_agent.backends.vllm import plugin
from vacot_agent.backends.vllm.config import CHAT_KEYS, VllmConfig
from vacot_agent.errors import ConfigError
from vacot_agent.files import write_atomic
from vacot_agent.layouts import TrainedLayout
from vacot_agent.transcript import Segment

if TYPE_CHECKING:
    from vacot_agent.backends.bagel.tokenizer import Tokenizer

MAX_TOKENS = 131_072  # more than BAGEL's 32,768 positions, since an image of 4,902 tokens takes only one
UNDERSTANDING_SHARE = 0.55  # of BAGEL-7B's parameters: all but the generation expert
NEEDS_LATENTS = (
    "reasons on VAE latents, which needs the generation expert that the vllm reasoner leaves out: use "
    "`reasoner: {kind: bagel}`, or fine-tune with `layout: {name: trained, reason_on_latents: false}`"
)


def is_bagel(config: VllmConfig) -> bool:
    """By a file that no chat model has: a full checkpoint's, one of our fine-tunes', or the reference trainer's."""
    from transformers.utils import has_file

    source = Checkpoint.find(config.model).source
    if config.base or source == PUBLISHED:
        return True
    with loading(config.model):
        return any(has_file(source, name) for name in (CONFIGS[0], CARD, WEIGHTS[1]))


class BagelOnVllm:
    foreign_keys = CHAT_KEYS

    def __init__(self, config: VllmConfig) -> None:
        self.config, self.checkpoint = config, Checkpoint.find(config.model, config.base)
        self.layout = config.layout or self.checkpoint.card.layout

    def check(self) -> None:
        if isinstance(self.layout, TrainedLayout) and self.layout.reason_on_latents:
            raise ConfigError(f"{self.config.model} {NEEDS_LATENTS}")

    def weights(self) -> tuple[Finding, int]:
        parameters = round(self.checkpoint.parameters * UNDERSTANDING_SHARE)
        text = f"{self.config.model}: about {parameters / 1e6:,.0f} million parameters, without the generation expert"
        return Finding("weights", text), parameters

    def engine_arguments(self) -> dict[str, Any]:
        return {
            "model": str(self._describe()),
            "load_format": plugin.LOAD_FORMAT,
            "disable_chunked_mm_input": True,
            "scheduler_cls": plugin.SCHEDULER,
            "async_scheduling": False,  # ours extends the synchronous scheduler
        }

    def generate(self, llm: Any, contexts: Sequence[Sequence[Segment]], sampling: Sequence[Any]) -> list[Any]:
        return llm.generate(list(map(self._prompt, contexts)), sampling, use_tqdm=False)

    @cached_property
    def tokenizer(self) -> "Tokenizer":
        from vacot_agent.backends.bagel.tokenizer import Tokenizer

        return Tokenizer.load(self.checkpoint)

    @cached_property
    def vit_sizes(self) -> VitSizes:
        config = self.model_config
        return VitSizes(config["vae_size"], config["vae_stride"], config["vit_size"], config["vit"]["patch_size"])

    def _prompt(self, segments: Sequence[Segment]) -> dict[str, Any]:
        tokenizer, tokens, images = self.tokenizer, [], []
        for segment in as_bagel_learnt(segments, self.vit_sizes):
            if isinstance(segment.content, str):
                tokens += [tokenizer.im_start, *tokenizer.encode(segment.content), tokenizer.im_end]
            elif segment.latent:
                raise ConfigError(f"this question {NEEDS_LATENTS}")
            else:
                tokens.append(tokenizer.vision_start)  # the plugin's processor widens it to the image's span
                images.append(self.vit_sizes.resize(segment.content, shrunk_size(segment)))
        return {"prompt_token_ids": [*tokens, tokenizer.im_start], "multi_modal_data": {"image": images}}

    @cached_property
    def model_config(self) -> dict[str, Any]:
        """What the plugin reads: a Qwen3 config, and then the vision tower's."""
        from vacot_agent.backends.bagel.pipeline import readable_sizes
        from vacot_agent.backends.bagel.weights import empty_model

        shape = empty_model(self.checkpoint).architecture  # it checks every tensor, and vLLM lets some be missing
        llm, stride = asdict(shape.llm), self.checkpoint.latent_grid[0]
        sizes = self.config.model_dump(include={"vae_size", "vit_size"}, exclude_none=True)
        rope = {"rope_theta": llm.pop("rope_theta"), "mrope_section": [shape.llm.head_dim // 2 - 2, 1, 1]}
        return {
            "architectures": [plugin.ARCHITECTURE],
            "model_type": "qwen3",
            **llm,
            "head_dim": shape.llm.head_dim,
            "attention_bias": True,
            "tie_word_embeddings": False,
            "max_position_embeddings": MAX_TOKENS,
            "rope_parameters": {"rope_type": "default", **rope},
            "ignore_keys_at_rope_validation": ["mrope_section"],
            "eos_token_id": self.tokenizer.im_end,
            "is_mm_prefix_lm": True,  # attention runs both ways inside an image
            "checkpoint": [str(self.checkpoint.source), self.checkpoint.base_name],
            "image_markers": [self.tokenizer.vision_start, self.tokenizer.vision_end],
            "vit": asdict(shape.vit),
            "vit_grid_side": shape.vit_side,
            "vae_stride": stride,
            **readable_sizes(self.checkpoint.card.model_copy(update=sizes), shape, stride, sizes),
        }

    def _describe(self) -> Path:
        """The folder is named by its content: vLLM keeps what it has compiled under the model's path."""
        from huggingface_hub import cached_assets_path

        files = {
            "config.json": json.dumps(self.model_config, indent=1),
            "tokenizer.json": self.tokenizer.qwen.backend_tokenizer.to_str(),
            "tokenizer_config.json": json.dumps({"tokenizer_class": "TokenizersBackend", "eos_token": "<|im_end|>"}),
        }
        folder = cached_assets_path("vacot", "vllm", hashlib.sha256(json.dumps(files).encode()).hexdigest()[:16])
        for name, text in files.items():
            write_atomic(folder / name, text)
        return folder
