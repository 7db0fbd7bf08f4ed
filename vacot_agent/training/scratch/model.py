"""A new BAGEL-format model with random weights, and a tokenizer learnt from the texts that it will be trained on."""

import json
from collections.abc import Iterable
from dataclasses import astuple, replace
from pathlib import Path

import torch
from pydantic import PositiveInt, model_validator
from tokenizers import pre_tokenizers, trainers
from transformers import Qwen2Tokenizer

from vacot_agent.backends.bagel import BagelPipeline
from vacot_agent.backends.bagel.card import Card
from vacot_agent.backends.bagel.checkpoint import VAE
from vacot_agent.backends.bagel.decoder import DecoderConfig
from vacot_agent.backends.bagel.model import Architecture, BagelModel, VisionConfig
from vacot_agent.backends.bagel.tokenizer import MARKERS, Tokenizer
from vacot_agent.backends.bagel.weights import load_vae, save_vae
from vacot_agent.errors import ConfigError, RequestError
from vacot_agent.files import atomic
from vacot_agent.settings import Location, Settings
from vacot_agent.sprites.sampling import vae_images
from vacot_agent.training.scratch.vae import VaeRecipe, fit_vae

END_OF_TEXT = "<|endoftext|>"  # Qwen2Tokenizer adds it unasked


class Scratch(Settings):
    vae: Location  # the folder that `vacot train vae` wrote
    llm: DecoderConfig  # its vocab_size is the most that the tokenizer may learn
    vit: VisionConfig
    table_side: PositiveInt = 8  # of both position tables

    @model_validator(mode="after")
    def _heads_fit(self) -> "Scratch":
        llm, vit = self.llm, self.vit
        if min(*astuple(llm), *astuple(vit)) <= 0:
            raise ValueError("every size must be positive")
        if llm.hidden_size % (2 * llm.num_attention_heads) or llm.num_attention_heads % llm.num_key_value_heads:
            raise ValueError("llm: heads must split hidden_size into even widths, and key-value heads must divide them")
        if vit.hidden_size % vit.num_attention_heads:
            raise ValueError("vit: num_attention_heads must divide hidden_size")
        return self


def learn_tokenizer(texts: Iterable[str], size: int) -> Tokenizer:
    """Byte-level BPE, so any text can still be written."""
    backend, added = Qwen2Tokenizer().backend_tokenizer, (END_OF_TEXT, *MARKERS)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    backend.train_from_iterator(
        texts, trainers.BpeTrainer(vocab_size=size - len(added), initial_alphabet=alphabet, show_progress=False)
    )
    learnt = json.loads(backend.to_str())["model"]
    entries = {str(len(learnt["vocab"]) + n): {"content": token, "special": True} for n, token in enumerate(added)}
    config = {"added_tokens_decoder": entries, "tokenizer_class": "Qwen2Tokenizer", "eos_token": MARKERS[1]}
    return Tokenizer(learnt["vocab"], list(map(tuple, learnt["merges"])), config)


def save_new_model(scratch: Scratch, texts: Iterable[str], card: Card, seed: int, folder: Path) -> None:
    if not (path := Path(scratch.vae) / VAE).is_file():
        raise ConfigError(f"scratch.vae: {scratch.vae} has no {VAE}. `vacot train vae` fits one")
    tokenizer = learn_tokenizer(texts, scratch.llm.vocab_size)
    llm = replace(scratch.llm, vocab_size=-(-len(tokenizer) // 32) * 32)
    torch.manual_seed(seed)
    model = BagelModel(Architecture(llm, scratch.vit, scratch.table_side, scratch.table_side))
    for name, weight in model.named_parameters():
        if name.startswith("llm2vae") or (
            name.startswith("language_model") and ("o_proj" in name or "down_proj" in name)
        ):
            torch.nn.init.zeros_(weight)  # each layer starts as the identity
    BagelPipeline(model, load_vae(path, torch.float32, torch.device("cpu")), tokenizer, card).save_pretrained(folder)


class SpritesVae(VaeRecipe):
    images: PositiveInt = 30_000


def fit_sprites_vae(recipe: SpritesVae, out: Path) -> Path:
    if (out / VAE).exists():
        raise RequestError(f"{out} already holds a VAE, and none is overwritten")
    with atomic(out / VAE) as draft:
        draft.touch()  # a folder that cannot be written to is found now, and not after the fitting
        save_vae(fit_vae(vae_images(recipe.images, recipe.seed), recipe), draft)
    return out / VAE
