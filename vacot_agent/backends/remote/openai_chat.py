"""The `openai` reasoner: a vision-language model behind any server that speaks OpenAI's chat completions."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from pydantic import BaseModel, Field, field_validator, model_validator

from vacot_agent.backends.briefs import as_text
from vacot_agent.backends.events import Usage, report_call
from vacot_agent.backends.protocols import LanguageReasoner
from vacot_agent.backends.remote.openai_api import OPENAI, OpenAIConfig, OpenAIRemote
from vacot_agent.backends.spending import UNLIMITED_REPLY, affording, most_for
from vacot_agent.backends.stopping import StoppingPool
from vacot_agent.errors import BackendError, Refusal
from vacot_agent.images import data_url, png_bytes, to_srgb
from vacot_agent.layouts import Layout, StockLayout, TrainedLayout
from vacot_agent.transcript import Answer, Question, Segment

# These services' models think first, and reject a temperature or log-probabilities.
HOSTED = (OPENAI.url, "https://generativelanguage.googleapis.com/")
HOSTED_DEFAULTS = {"max_tokens": None, "temperature": None, "logprobs": False}
ASK_AGAIN = "That reply cannot be used: {fault}. Reply again, with nothing but {form}"
LEAST_LOW_SIDE = 256  # an image in low detail has half the side, but no less than this
_FENCED = re.compile(r"```(?:json)?\s*(.*?)\s*```", re.DOTALL)


class OpenAIReasonerConfig(OpenAIConfig):
    layout: Layout = StockLayout()
    max_tokens: int | None = Field(1024, gt=0)  # null: not sent
    temperature: float | None = Field(0, ge=0)
    logprobs: bool = True
    structured_output: bool = True  # false: for a server that rejects a schema
    reasks: int = Field(2, ge=0, le=10)
    concurrency: int = Field(8, ge=1)
    max_side: int = Field(1024, ge=64)

    @model_validator(mode="before")
    @classmethod
    def _hosted_defaults(cls, data: Any) -> Any:
        hosted = isinstance(data, Mapping) and str(data.get("base_url") or OPENAI.url).startswith(HOSTED)
        return {**HOSTED_DEFAULTS, **data} if hosted else data

    @field_validator("layout")
    @classmethod
    def _refuse_latents(cls, layout: Layout) -> Layout:
        if isinstance(layout, TrainedLayout) and layout.reason_on_latents:
            raise ValueError(
                "a chat server cannot read latent tokens: it needs a fine-tune with reason_on_latents: false"
            )
        return layout


class _Token(BaseModel):
    token: str
    logprob: float | None = None
    encoded: list[int] | None = Field(None, alias="bytes")


class _Logprobs(BaseModel):
    content: list[_Token] | None = None


class _Message(BaseModel):
    content: str | None = None
    refusal: str | None = None


class _Choice(BaseModel):
    message: _Message = _Message()
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None


class _Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    usage: _Usage | None = None


def _logprobs_of(text: str, tokens: Sequence[_Token]) -> list[tuple[bytes, float]]:
    """The tokens from where `text` starts: thoughts or a code fence may come first. None if they do not spell it."""
    pieces = [(bytes(t.encoded) if t.encoded else t.token.encode(), t.logprob) for t in tokens if t.logprob is not None]
    skip = b"".join(piece for piece, _ in pieces).rfind(text.encode())
    aligned = []
    for piece, logprob in pieces if skip >= 0 else ():
        aligned.append((piece[skip:], logprob))
        skip = max(skip - len(piece), 0)
    return aligned


def _read_answer(completion: _Completion) -> Answer:
    choice, usage = completion.choices[0], completion.usage or _Usage()
    text = (choice.message.content or "").strip()
    text = fenced[1] if (fenced := _FENCED.fullmatch(text)) else text
    tokens = choice.logprobs.content if choice.logprobs else None
    return Answer(text, _logprobs_of(text, tokens or []), usage.prompt_tokens or 0, usage.completion_tokens or 0)


def _form_field(question: Question) -> dict[str, Any]:
    if isinstance(question.form, re.Pattern):
        return {"structured_outputs": {"regex": question.form.pattern}}  # vLLM's own field
    schema = {"name": question.form.__name__, "schema": question.form.model_json_schema(), "strict": True}
    return {"response_format": {"type": "json_schema", "json_schema": schema}}


def _form_words(question: Question) -> str:
    """For a server that never shows the form to its model."""
    if isinstance(question.form, re.Pattern):
        return f"text that matches this regular expression: {question.form.pattern}"
    return f"JSON that fits this schema: {json.dumps(question.form.model_json_schema())}"


def _key(segment: Segment) -> tuple[int, str]:
    return id(segment.content), segment.detail


class OpenAIReasoner(OpenAIRemote, LanguageReasoner):
    Config = OpenAIReasonerConfig
    config: OpenAIReasonerConfig

    def ask(self, questions: Sequence[Question]) -> list[Answer]:
        """Each question is a request of its own, so it goes without the images that it is not about."""
        needed = ([segment for segment in question.segments if segment.detail != "none"] for question in questions)
        return super().ask([Question(some, question.form) for some, question in zip(needed, questions, strict=True)])

    def answer(self, questions: Sequence[Question]) -> list[Answer]:
        segments = {_key(segment): segment for question in questions for segment in question.segments}
        parts = {key: self._part(segment) for key, segment in segments.items()}  # each image is encoded once
        received: list[tuple[Sequence[Segment], Answer]] = []
        answers: list[Answer] = []
        held = ExitStack()  # what asking again may cost, until the replies are counted

        def ask(question: Question) -> Answer:
            return self._converse(question, [parts[_key(segment)] for segment in question.segments], received, held)

        try:
            with StoppingPool(self.config.concurrency) as pool:
                answers = list(pool.map(ask, questions))
            return answers
        finally:  # replies that go unused are paid for too
            for sent, reply in received:
                if not any(reply is answer for answer in answers):
                    report_call(sent, reply.text, reply.input_tokens, reply.output_tokens)
            held.close()

    def _part(self, segment: Segment) -> dict[str, Any]:
        if isinstance(content := segment.content, str):
            return {"type": "text", "text": as_text(content)}
        side = min(max(content.size), self.config.max_side)
        if segment.detail == "low":
            side = min(side, max(side // 2, LEAST_LOW_SIDE))
        return {"type": "image_url", "image_url": {"url": data_url(png_bytes(to_srgb(content, side)))}}

    def _converse(
        self,
        question: Question,
        parts: list[dict[str, Any]],
        received: list[tuple[Sequence[Segment], Answer]],
        held: ExitStack,
    ) -> Answer:
        """Ask until the reply has the question's form. Every reply is added to `received`."""
        sent = list(question.segments)
        messages: list[dict[str, Any]] = [{"role": "user", "content": parts}]
        for attempt in range(1 + self.config.reasks):
            if attempt:
                replies = Usage(input_tokens=attempt * (self.config.max_tokens or UNLIMITED_REPLY))
                held.enter_context(
                    affording(most_for([Question(sent, question.form)], self.config) + replies, wait=False)
                )
            endpoint = self.client.chat.completions.with_raw_response.create
            completion = self.post(endpoint, _Completion, messages=messages, extra_body=self._fields(question))
            answer = _read_answer(completion)
            received.append((sent, answer))
            self._check_complete(completion.choices[0], answer, question)
            if not (fault := question.fault(answer.text)):
                return answer
            again = ASK_AGAIN.format(fault=fault, form=_form_words(question))
            sent = [*sent, Segment("question", again)]
            messages += [{"role": "assistant", "content": as_text(answer.text)}, {"role": "user", "content": again}]
        raise BackendError(
            f"{self.name} ignored the reply's schema in {1 + self.config.reasks} tries ({fault}): "
            f"{self.quote(answer.text)[:120]!r}"
        )

    def _fields(self, question: Question) -> dict[str, Any]:
        """Unset fields are left out, since some servers reject any that they do not know."""
        config = self.config
        fields = {
            "max_completion_tokens" if self.official else "max_tokens": config.max_tokens,
            "temperature": config.temperature,
            "logprobs": config.logprobs or None,
            **(_form_field(question) if config.structured_output else {}),
            **config.extra_body,
        }
        return {name: value for name, value in fields.items() if value is not None}

    def _check_complete(self, choice: _Choice, answer: Answer, question: Question) -> None:
        if choice.message.refusal or (choice.finish_reason or "").startswith("content_filter"):
            raise Refusal(f"{self.name} refused: {self.quote(choice.message.refusal or 'its content filter')}")
        if choice.finish_reason == "length" and question.fault(answer.text):
            raise BackendError(
                f"the reply of {self.name} was cut off after {answer.output_tokens} tokens: "
                "raise `max_tokens` or the server's context length, or turn the model's thinking off"
            )
        if not answer.text:
            raise BackendError(f"{self.name} sent an empty reply")
