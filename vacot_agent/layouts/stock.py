"""The layout for models that were never taught our format: labelled images, and one short question at a time."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictBool, create_model

from vacot_agent.checklist import SCENE, CheckType, Evaluation, Item, Verdict
from vacot_agent.layouts.wording import Wording
from vacot_agent.mentions import normalize_mentions, strip_mentions
from vacot_agent.settings import Settings
from vacot_agent.transcript import Answer, Ask, Question, Segment, Transcript

# The lengths bound a grammar, so that decoding ends. A server that overruns one has still answered.
Words = Annotated[str, Field(json_schema_extra={"maxLength": 48})]
Sentence = Annotated[str, Field(json_schema_extra={"maxLength": 160})]
Command = Annotated[str, Field(json_schema_extra={"maxLength": 240})]
NOTHING = {"", "none", "no", "nothing", "n/a", "null"}


class Reply(BaseModel):
    model_config = ConfigDict(json_schema_extra={"additionalProperties": False})


class Kept(Reply):
    subject: Words
    use: Literal["subject", "scene", "style", "attribute"]
    changed: Words
    lettering: Words
    same_as: str


# Descriptions come first, so that the model has looked at both images before it gives its verdict.
class Comparison(Reply):
    reference: Sentence
    generated: Sentence
    match: StrictBool


class PromptCheck(Reply):
    generated: Sentence
    match: StrictBool


class Instruction(Reply):
    instruction: Command


@cache
def plan_form(number: int) -> Any:
    """The reply about one reference: at least one thing to keep, and `same_as` can name only earlier images."""
    earlier: Any = Literal[("none", *(f"image_{n}" for n in range(1, number)))]
    kept: Any = create_model("Kept", __base__=Kept, same_as=(earlier, ...))
    return create_model("Plan", __base__=Reply, keep=(list[kept], Field(min_length=1, max_length=3)))


def _words(text: str) -> str:
    """A model's phrase, fit for an item: short, and naming no image."""
    text = text[:100]
    while (stripped := strip_mentions(text)) != text:
        text = stripped
    return "" if text.lower().strip(".") in NOTHING else text


def _kept_items(kept: Kept, number: int) -> Iterator[Item]:
    image = f"image_{number}"
    if kept.use == "style":
        yield Item(check_type="style", source=image)
        return
    subject = SCENE if kept.use == "scene" else _words(kept.subject) or "the main subject"
    check_type: CheckType = "attribute" if kept.use == "attribute" else "identity"
    yield Item(check_type=check_type, source=f"{subject} in {image}", changes=_words(kept.changed))
    if lettering := _words(kept.lettering):
        yield Item(check_type="attribute", source=f"the logo or lettering ({lettering}) on {subject} in {image}")


def _twin(items: list[Item], kept: Kept) -> int | None:
    """Which earlier item is about the same individual. The noun must agree too: a wrong merge would lose a check."""
    noun = (SCENE if kept.use == "scene" else _words(kept.subject)).lower().split()[-1:]
    for index, item in enumerate(items if kept.use in ("subject", "scene") else []):
        same_image = kept.same_as in (f"image_{number}" for number in item.images)
        if item.check_type == "identity" and same_image and item.subject.lower().split()[-1:] == noun:
            return index
    return None


def _read_plan(plans: list[list[Kept]]) -> list[Item]:
    items: list[Item] = []
    for number, plan in enumerate(plans, 1):
        for kept in plan:
            new, twin = list(_kept_items(kept, number)), _twin(items, kept)
            if twin is not None and number not in items[twin].images:
                items[twin] = Item(
                    **dict(items[twin]) | {"source": f"{items[twin].source}, image_{number}", "images": []}
                )
                new = new[1:]
            items += new
    return items


def _read_verdict(item: Item, answer: Answer) -> Verdict:
    reply: Comparison | PromptCheck
    if item.check_type == "prompt":
        reply = PromptCheck.model_validate_json(answer.text)
        reason = reply.generated.strip()
    else:
        reply = Comparison.model_validate_json(answer.text)
        reason = f"reference: {reply.reference.strip()}; generated: {reply.generated.strip()}"
    key = re.search(r'(?<!\\)"match"\s*:\s*', answer.text)
    return Verdict(passed=reply.match, reason=reason, confidence=answer.probability_at(key.end()) if key else None)


class StockLayout(Settings):
    name: Literal["stock"] = "stock"
    version: Literal[1] = 1
    wording: Wording = Wording()

    def plan(self, transcript: Transcript, ask: Ask) -> list[Item]:
        numbers = range(1, len(transcript.references) + 1)
        texts = [self.wording.fill("plan", prompt=transcript.prompt, image=f"image_{number}") for number in numbers]
        questions = [self._question(transcript, text, plan_form(n)) for n, text in zip(numbers, texts, strict=True)]
        answers = zip(numbers, ask(questions), strict=True)
        return _read_plan([plan_form(number).model_validate_json(answer.text).keep for number, answer in answers])

    def evaluate(self, transcript: Transcript, ask: Ask) -> Evaluation:
        answers = ask([self._check(transcript, item) for item in transcript.checklist])
        evaluation = Evaluation(verdicts=list(map(_read_verdict, transcript.checklist, answers)))
        if evaluation.satisfied:
            return evaluation
        failures = "\n".join(
            f"- {item}: {verdict.reason}" for item, verdict in evaluation.failures(transcript.checklist)
        )
        text = self.wording.fill("instruction", prompt=transcript.prompt, failures=failures)
        [answer] = ask([self._question(transcript, text, Instruction)])
        instruction = normalize_mentions(Instruction.model_validate_json(answer.text).instruction.strip())
        return Evaluation(verdicts=evaluation.verdicts, instruction=instruction)

    def image_context(self, transcript: Transcript) -> list[Segment]:
        """References and prompt; then, as BAGEL learnt to edit, the image and one plain instruction."""
        segments = [
            *(Segment("reference", image) for image in transcript.references),
            Segment("prompt", transcript.prompt),
        ]
        if transcript.current and transcript.evaluation:
            segments += [
                Segment("current", transcript.current),
                Segment("instruction", transcript.evaluation.instruction),
            ]
        return segments

    def _check(self, transcript: Transcript, item: Item) -> Question:
        if item.check_type == "prompt":
            return self._question(transcript, self.wording.fill("prompt", prompt=transcript.prompt), PromptCheck)
        question = self.wording.fill(item.check_type, source=item.source, target=item.target_and_changes)
        form = self.wording.fill("comparison_form", images=" and ".join(f"image_{number}" for number in item.images))
        return self._question(transcript, f"{question} {form}", Comparison)

    def _question(self, transcript: Transcript, text: str, form: type[BaseModel]) -> Question:
        """The images come first and the question last, so that all of a run's questions share a prefix."""
        segments = []
        for number, image in enumerate(transcript.references, 1):
            label = self.wording.fill("reference_label", image=f"image_{number}")
            segments += [Segment("label", label), Segment("reference", image, latent=False)]
        if transcript.target:
            segments += [
                Segment("label", self.wording.target_label),
                Segment("target", transcript.target, latent=False),
            ]
        if transcript.current:
            segments += [
                Segment("label", self.wording.current_label),
                Segment("current", transcript.current, latent=False),
            ]
        return Question([*segments, Segment("label", self.wording.preamble), Segment("question", text)], form)
