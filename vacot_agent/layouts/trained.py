"""The layout of our fine-tunes: the paper's one sequence, which grows by a segment at each step.

    references | prompt | checklist | current image | evaluation

A checklist has a line per item. An evaluation has a line per verdict, reason first, and then its outcome:

    identity: the dog in image_1 -> the dog          wrong ears -> fail
    style: image_2 -> the whole image                -> pass
                                                     -> pass
                                                     edit: give the dog the ears that it has in image_1

Version 2 also knows a person's instructions. Each is a further line of the prompt, and of the checklist, as in
`prompt: make the collar red`. It is judged like any other item, and only then edited.
"""

import re
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pkgutil import resolve_name
from typing import Literal, Protocol

from vacot_agent.checklist import PROMPT_ITEM, Checklist, Evaluation, Item, Verdict, instruction_item, own_items
from vacot_agent.errors import RequestError
from vacot_agent.mentions import mentioned_images, strip_mentions
from vacot_agent.settings import Settings
from vacot_agent.transcript import Answer, Ask, Question, Segment, Transcript

ALL_IS_WELL = "ALL_IS_WELL"  # the paper's signal
PHRASE, REASON, INSTRUCTION = 160, 240, 400  # the most characters of each
ITEMS_PER_REFERENCE = 3
_FREE = r"[^\n>]"  # free text holds no arrow, so a line reads in one way only
LANGUAGES = {"sprites": "vacot_agent.sprites.instructions"}  # imported when a checkpoint names one


class Language(Protocol):
    """The few words that a small model knows. Its functions raise a RequestError for any others."""

    def check_request(self, transcript: Transcript) -> None:
        """Whether the prompt and the references are of the kind that it was trained on."""

    def spell_prompt(self, prompt: str) -> str:
        """With each instruction spelt as it was in training."""

    def spell_item(self, item: Item, prompt: str) -> Item:
        """As it was spelt in training."""

    def amend_items(self, items: list[Item], instruction: str, prompt: str) -> list[Item]:
        """The items, less whatever the instruction replaces. The prompt ends with it."""


def _line(text: str, limit: int) -> str:
    return " ".join(text.replace(">", " ").split())[:limit].strip()


def _source(item: Item) -> str:
    """In the one order that the grammar allows: the subject, then its images."""
    images, subject = ", ".join(f"image_{number}" for number in item.images), _line(item.subject, PHRASE)
    return f"{subject} in {images}" if subject else images


def _write_item(item: Item) -> str:
    if item.check_type == "prompt":
        return f"prompt: {_line(item.source, INSTRUCTION)}"
    return f"{item.check_type}: {_source(item)} -> {_line(item.target_and_changes, PHRASE)}"


def write_checklist(checklist: Checklist) -> str:
    """The prompt item is always there, so it goes without saying."""
    return "\n".join(map(_write_item, own_items(checklist)))


@cache
def checklist_form(references: int, instructions: int = 0) -> re.Pattern[str]:
    image = f"image_(?:{'|'.join(str(number) for number in range(1, references + 1))})"
    phrase = f"{_FREE}{{1,{PHRASE}}}"
    item = f"(?:identity|style|attribute): (?:{phrase} in )?{image}(?:, {image}){{0,{references - 1}}} -> {phrase}"
    asked = rf"(?:\nprompt: {_FREE}{{1,{INSTRUCTION}}}){{0,{instructions}}}" if instructions else ""
    return re.compile(rf"{item}(?:\n{item}){{0,{ITEMS_PER_REFERENCE * references - 1}}}{asked}")


def read_checklist(text: str, references: int) -> list[Item]:
    items = []
    for line in text.split("\n"):
        check_type, _, rest = line.partition(": ")
        source, _, target = rest.rpartition(" -> ")
        fields = {"source": source, "target": target.strip() or strip_mentions(source) or source}
        if rest.strip() and all(1 <= number <= references for number in mentioned_images(rest)):  # it is free text
            items.append(Item.model_validate({"check_type": check_type} | (fields if source else {"source": rest})))
    return items


def write_evaluation(evaluation: Evaluation) -> str:
    lines = [f"{_line(v.reason, REASON)} -> {'pass' if v.passed else 'fail'}".lstrip() for v in evaluation.verdicts]
    outcome = ALL_IS_WELL if evaluation.satisfied else f"edit: {_line(evaluation.instruction, INSTRUCTION)}"
    return "\n".join([*lines, outcome])


@cache
def evaluation_form(items: int) -> re.Pattern[str]:
    """One verdict per item. It ends in ALL_IS_WELL if all pass, and in an instruction if any fails."""
    good, bad, either = (rf"(?:(?:{_FREE}{{1,{REASON}}} )?-> {word}\n)" for word in ("pass", "fail", "(?:pass|fail)"))
    first_failure = "|".join(f"{good}{{{passes}}}{bad}{either}{{{items - passes - 1}}}" for passes in range(items))
    return re.compile(f"{good}{{{items}}}{ALL_IS_WELL}|(?:{first_failure})edit: {_FREE}{{1,{INSTRUCTION}}}")


def _read_verdict(line: re.Match[str], answer: Answer) -> Verdict:
    confidence, no_reason = answer.probability_at(line.start(2)), answer.probability_at(line.start())
    if confidence is not None and no_reason is not None and not line[1]:
        confidence *= no_reason  # a model that gives reasons only for faults has decided by giving none
    return Verdict(passed=line[2] == "pass", reason=line[1].strip(), confidence=confidence)


def read_evaluation(answer: Answer) -> Evaluation:
    verdicts = [_read_verdict(line, answer) for line in re.finditer(f"({_FREE}*)-> (pass|fail)\n", answer.text)]
    return Evaluation(verdicts=verdicts, instruction=answer.text.rpartition("\n")[2].partition("edit: ")[2].strip())


class TrainedLayout(Settings):
    name: Literal["trained"] = "trained"
    version: Literal[1, 2] = 1
    reason_on_latents: bool = True  # false: plan and judge on ViT tokens alone, which needs only one expert
    language: Literal["sprites"] | None = None  # left out, any words are shown to the model

    def plan(self, transcript: Transcript, ask: Ask) -> list[Item]:
        prompt, *instructions = self.planned_lines(transcript)
        [answer] = ask([self.plan_question(replace(transcript, prompt=prompt))])
        items = read_checklist(answer.text, len(transcript.references))
        for instruction in instructions:
            prompt = f"{prompt}\n{instruction}"
            items = self.amend(replace(transcript, prompt=prompt, checklist=items), instruction, ask)
        return items

    def planned_lines(self, transcript: Transcript) -> list[str]:
        """What the model plans for, and then each instruction by which its language amends that plan."""
        with suppress(RequestError):
            if self._language:
                return self._language.spell_prompt(transcript.prompt).split("\n")
        return [transcript.prompt]

    def amend(self, transcript: Transcript, instruction: str, ask: Ask) -> list[Item]:
        items, own = own_items(transcript.checklist), instruction_item(instruction)
        if self.version == 1:
            return items
        if self._language:
            items = self._language.amend_items(items, instruction, transcript.prompt)
        elif transcript.references:  # the model plans without the instruction and with it
            prompts = transcript.prompt.removesuffix(instruction).rstrip(), transcript.prompt
            answers = ask([self.plan_question(replace(transcript, prompt=prompt)) for prompt in prompts])
            items = _apply_difference(items, *(read_checklist(a.text, len(transcript.references)) for a in answers))
        return [*(item for item in items if item != own), own]

    def evaluate(self, transcript: Transcript, ask: Ask) -> Evaluation:
        try:
            if self._language:
                self._language.check_request(transcript)
        except RequestError as error:  # it would answer all the same, and often with a pass
            outside = Verdict(passed=None, reason=f"this checkpoint cannot judge the request: {error}")
            return Evaluation(verdicts=[outside] * len(transcript.checklist))
        [answer] = ask([self.evaluation_question(transcript)])
        evaluation = read_evaluation(answer)
        said = iter(evaluation.verdicts)
        spelt = (self._spelt(item, transcript.prompt) for item in transcript.checklist)
        unknown = Verdict(passed=None, reason="this checkpoint was not trained to judge such a check")
        return evaluation.model_copy(update={"verdicts": [next(said) if item else unknown for item in spelt]})

    def plan_question(self, transcript: Transcript) -> Question:
        request = self.as_trained(Transcript(transcript.prompt, transcript.references))
        instructions = request.prompt.count("\n") if self.version > 1 else 0
        form = checklist_form(len(request.references), instructions)
        return Question(_sequence(request, self.reason_on_latents), form)

    def evaluation_question(self, transcript: Transcript) -> Question:
        """Equation 2."""
        unjudged = self.as_trained(replace(transcript, evaluation=None))
        return Question(_sequence(unjudged, self.reason_on_latents), evaluation_form(len(unjudged.checklist)))

    def before_edit(self, transcript: Transcript, ask: Ask) -> Transcript:
        """Judge the image afresh if a person has just given an instruction, since the verdicts are from before it.

        A model learns to edit from its reasons as much as from the instruction, and stale ones say to change nothing.
        """
        stale = transcript.evaluation
        if self.version == 1 or not stale or not transcript.prompt.endswith(f"\n{stale.instruction}"):
            return transcript
        if all(verdict.reason for verdict in stale.verdicts if verdict.passed is False):
            return transcript  # a judge has seen this image fail that instruction
        fresh = self.evaluate(transcript, ask)
        if not fresh.fails:  # but the person has the last word
            pairs = zip(fresh.verdicts, stale.verdicts, strict=True)
            verdicts = [new.model_copy(update={"passed": old.passed}) for new, old in pairs]
            fresh = Evaluation(verdicts=verdicts, instruction=self.as_trained(transcript).prompt.rpartition("\n")[2])
        return replace(transcript, evaluation=fresh)

    def image_context(self, transcript: Transcript) -> list[Segment]:
        """Equation 3, or its first three terms for the first image."""
        return _sequence(self.as_trained(transcript), latent=True)

    def as_trained(self, transcript: Transcript) -> Transcript:
        """In the spelling of training, and without the items that the model was never taught, or their verdicts."""
        prompt, evaluation = transcript.prompt, transcript.evaluation
        spelt = [self._spelt(item, prompt) for item in transcript.checklist]
        if evaluation and None in spelt:
            verdicts = [verdict for item, verdict in zip(spelt, evaluation.verdicts, strict=True) if item]
            if evaluation.fails and all(verdict.passed for verdict in verdicts):
                verdicts[-1] = Verdict(passed=False)  # an instruction needs a failure before it
            evaluation = Evaluation(verdicts=verdicts, instruction=evaluation.instruction)
        with suppress(RequestError):
            prompt = self._language.spell_prompt(prompt) if self._language else prompt
        return replace(transcript, prompt=prompt, checklist=[item for item in spelt if item], evaluation=evaluation)

    @property
    def _language(self) -> Language | None:
        return resolve_name(LANGUAGES[self.language]) if self.language else None

    def _spelt(self, item: Item, prompt: str) -> Item | None:
        """The item as the model is shown it, or None if it is not shown."""
        if item == PROMPT_ITEM:
            return item
        if item.check_type == "prompt" and self.version == 1:
            return None
        try:
            return self._language.spell_item(item, prompt) if self._language else item
        except RequestError:
            return None


def _apply_difference(items: list[Item], before: list[Item], after: list[Item]) -> list[Item]:
    """A checklist, changed as the plan changed.

    An item that the first plan lacks is a person's own, and stays. One that a person had left out does not come back.
    """
    subjects = {(item.check_type, item.source, item.target) for item in items}

    def wanted(item: Item) -> bool:
        ours = item.check_type == "prompt" or (item.check_type, item.source, item.target) in subjects
        return item in items or (ours and item not in before)

    return list(dict.fromkeys([*filter(wanted, after), *(item for item in items if item not in before)]))


def _sequence(transcript: Transcript, latent: bool) -> list[Segment]:
    segments = [
        *(Segment("reference", image, latent) for image in transcript.references),
        Segment("prompt", transcript.prompt),
    ]
    if checklist := write_checklist(transcript.checklist):
        segments.append(Segment("checklist", checklist))
    if transcript.current:
        segments.append(Segment("current", transcript.current, latent))
    if transcript.evaluation:
        segments.append(Segment("evaluation", write_evaluation(transcript.evaluation)))
    return segments
