"""Local decoding under a question's form, so that a reply is valid by construction."""

import re
from functools import lru_cache
from typing import Any

import llguidance
import llguidance.hf
import torch
from pydantic import BaseModel
from torch import Tensor

from vacot_agent.errors import BackendError

Form = type[BaseModel] | re.Pattern[str]


def check_finite(values: Tensor, what: str) -> None:
    if not values.isfinite().all():
        raise BackendError(f"the model's {what} are not finite: its weights are damaged, or its dtype is too narrow")


def spaced_schema(form: type[BaseModel]) -> dict[str, Any]:
    """With free whitespace a model can pad for ever. These separators are the ones that models write unprompted."""
    spacing = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
    # Inside a string, small models pad with escaped line breaks instead, for hundreds of tokens.
    return {**form.model_json_schema(), "x-guidance": {**spacing, "json_allowed_escapes": '"\\'}}


@lru_cache(maxsize=256)
def grammar_of(form: Form) -> str:
    if isinstance(form, re.Pattern):
        return llguidance.LLMatcher.grammar_from_regex(form.pattern)
    return llguidance.LLMatcher.grammar_from_json_schema(spaced_schema(form))


def grammar_vocabulary(tokenizer: Any, rows: int, end: int) -> llguidance.LLTokenizer:
    """A transformers tokenizer as llguidance needs it. `rows` is the width of the logits."""
    return llguidance.hf.from_tokenizer(tokenizer, n_vocab=rows, eos_token=end)


class Constraint:
    """The state of one reply under its grammar."""

    def __init__(self, vocabulary: llguidance.LLTokenizer, form: Form) -> None:
        self.matcher = llguidance.LLMatcher(vocabulary, grammar_of(form), log_level=0)
        self._check()

    @property
    def done(self) -> bool:
        """Whether nothing but the end marker can follow."""
        return self.matcher.is_stopped()

    def mask(self, logits: Tensor) -> Tensor:
        """(vocabulary,) logits, with what the grammar forbids at -inf."""
        check_finite(logits, "logits")  # or the grammar would turn NaNs into a valid verdict
        return logits.masked_fill(self.forbidden().to(logits.device), -torch.inf)

    def forbidden(self) -> Tensor:
        """(vocabulary,) booleans, on the CPU."""
        allowed = torch.frombuffer(bytearray(self.matcher.compute_logit_bias()), dtype=torch.uint8)
        self._check()
        return allowed == 0

    def advance(self, token: int) -> None:
        self.matcher.consume_token(token)
        self._check()

    def take_forced(self) -> list[int]:
        """Advance over the tokens that the grammar leaves no choice about, and return them."""
        tokens = [] if self.done else self.matcher.compute_ff_tokens()
        self.matcher.consume_tokens(tokens)
        self._check()
        return tokens

    def _check(self) -> None:
        if self.matcher.is_error():
            raise BackendError(f"decoding under the grammar failed: {self.matcher.get_error().splitlines()[0]}")
