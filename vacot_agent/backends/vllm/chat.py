"""A chat vision-language model, on vLLM's own implementation of it."""

from collections.abc import Iterator, Sequence
from typing import Any

from vacot_agent.backends.briefs import as_text
from vacot_agent.backends.findings import Finding
from vacot_agent.backends.local.loading import find_weights, read_json
from vacot_agent.backends.vllm.config import BAGEL_KEYS, VllmConfig
from vacot_agent.images import to_srgb
from vacot_agent.layouts import StockLayout
from vacot_agent.transcript import Segment


class ChatModel:
    foreign_keys = BAGEL_KEYS

    def __init__(self, config: VllmConfig) -> None:
        self.config = config
        self.layout = config.layout or StockLayout()

    def check(self) -> None:
        read_json(self.config, "config.json")

    def weights(self) -> tuple[Finding, int]:
        found, parameters = find_weights(self.config.model, "*.safetensors", self.config.revision)
        return found, sum(parameters.values())

    def engine_arguments(self) -> dict[str, Any]:
        return {
            "model": self.config.model,
            "revision": self.config.revision,
            "load_format": "safetensors",  # the other formats are pickles
            "mm_processor_kwargs": self.config.processor,
            "limit_mm_per_prompt": {"video": 0, "audio": 0},  # or vLLM sets memory aside for them
            "interleave_mm_strings": True,  # each label stays beside its image, whatever the template
        }

    def generate(self, llm: Any, contexts: Sequence[Sequence[Segment]], sampling: Sequence[Any]) -> list[Any]:
        conversations = [[{"role": "user", "content": list(self._parts(segments))}] for segments in contexts]
        return llm.chat(conversations, sampling, use_tqdm=False, chat_template_kwargs={"enable_thinking": False})

    def _parts(self, segments: Sequence[Segment]) -> Iterator[dict[str, Any]]:
        for segment in segments:
            if isinstance(segment.content, str):
                yield {"type": "text", "text": as_text(segment.content)}
            else:
                yield {"type": "image_pil", "image_pil": to_srgb(segment.content, self.config.max_side)}
