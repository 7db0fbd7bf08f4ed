"""The layout of our fine-tunes: the paper's one sequence, which grows by a segment at each step.

    references | prompt | checklist | current image | evaluation

A checklist has a line per item. An evaluation has a line per verdict, reason first, and then its outcome:

    identity: the dog in image_1 -> the dog          wrong ears -> fail
    style: image_2 -> the whole image                -> pass
                                                     -> pass
                                                     edit: give the dog the ears that it has in image_1
"""

import re
from functools import cache
from typing import Literal

from vacot_agent.checklist import Checklist, Evaluation, Item, Verdict, visual_items
from vacot_agent.mentions import mentioned_images, strip_mentions
from vacot_agent.settings import Settings
from vacot_agent.transcript import Answer, Ask, Question, Segment, Transcript

ALL_IS_WELL = "ALL_IS_WELL"  # the paper's signal
PHRASE, REASON, INSTRUCTION = 160, 240, 400  # the most characters of each
ITEMS_PER_REFERENCE = 3
_FREE = r"[^\n>]"  # free text holds no arrow, so a line reads in one way only


def _line(text: str, limit: int) -> str:
    return " ".join(text.replace(">", " ").split())[:limit].strip()


def _source(item: Item) -> str:
    """In the one order that the grammar allows: the subject, then its images."""
    images, subject = ", ".join(f"image_{number}" for number in item.images), _line(item.subject, PHRASE)
    return f"{subject} in {images}" if subject else images


def write_checklist(checklist: Checklist) -> str:
    """The prompt item is always there, so it goes without saying."""
    return "\n".join(
        f"{item.check_type}: {_source(item)} -> {_line(item.target_and_changes, PHRASE)}"
        for item in visual_items(checklist)
    )


@cache
def checklist_form(references: int) -> re.Pattern[str]:
    image = f"image_(?:{'|'.join(str(number) for number in range(1, references + 1))})"
    phrase = f"{_FREE}{{1,{PHRASE}}}"
    item = f"(?:identity|style|attribute): (?:{phrase} in )?{image}(?:, {image}){{0,{references - 1}}} -> {phrase}"
    return re.compile(rf"{item}(?:\n{item}){{0,{ITEMS_PER_REFERENCE * references - 1}}}")


def read_checklist(text: str, references: int) -> list[Item]:
    items = []
    for line in text.split("\n"):
        check_type, _, rest = line.partition(": ")
        source, _, target = rest.rpartition(" -> ")
        if all(1 <= number <= references for number in mentioned_images(rest)):  # free text could name any image
            target = target.strip() or strip_mentions(source) or source
            items.append(Item.model_validate({"check_type": check_type, "source": source, "target": target}))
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
    version: Literal[1] = 1
    reason_on_latents: bool = True  # false: plan and judge on ViT tokens alone, which needs only one expert

    def plan(self, transcript: Transcript, ask: Ask) -> list[Item]:
        [answer] = ask([self.plan_question(transcript)])
        return read_checklist(answer.text, len(transcript.references))

    def evaluate(self, transcript: Transcript, ask: Ask) -> Evaluation:
        [answer] = ask([self.evaluation_question(transcript)])
        return read_evaluation(answer)

    def plan_question(self, transcript: Transcript) -> Question:
        request = Transcript(transcript.prompt, transcript.references)
        return Question(_sequence(request, self.reason_on_latents), checklist_form(len(transcript.references)))

    def evaluation_question(self, transcript: Transcript) -> Question:
        """Equation 2."""
        unjudged = Transcript(transcript.prompt, transcript.references, transcript.checklist, transcript.current)
        return Question(_sequence(unjudged, self.reason_on_latents), evaluation_form(len(transcript.checklist)))

    def image_context(self, transcript: Transcript) -> list[Segment]:
        """Equation 3, or its first three terms for the first image."""
        return _sequence(transcript, latent=True)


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
