"""Judging OmniContext: prompt following (PF) and subject consistency (SC), each from 0 to 10."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Annotated

from PIL.Image import Image
from pydantic import Field, StrictInt

from vacot_agent.backends.protocols import LanguageReasoner, Reasoner
from vacot_agent.backends.remote.service import Remote
from vacot_agent.batch.batch import REMOTE_WORKERS
from vacot_agent.benchmarks.omnicontext.benchmark import Request
from vacot_agent.benchmarks.protocols import Case, Judge, Judgement
from vacot_agent.checklist import Verdict, cover_references, freeze_checklist
from vacot_agent.config import Config, ReasonerConfig, load_config, make_backend
from vacot_agent.images import load_image
from vacot_agent.jobs.runner import fingerprint
from vacot_agent.jobs.setups import Setup, Version
from vacot_agent.layouts.replies import Reply
from vacot_agent.settings import Settings, load_settings
from vacot_agent.transcript import Question, Segment, Transcript

FRAME = """\
You are marking an image generator in a benchmark. It was given the reference images and this instruction, and it made \
the generated image. You need not say who anyone is: only compare the pictures.

<instruction>
{instruction}
</instruction>

{rubric}

Be sparing with high marks. Reply in JSON: first `reasoning`, two or three sentences, and then `score`, a whole number \
from 0 to 10."""

FOLLOWING = """\
Mark how fully the generated image does what the instruction says: what is in it and what is not, where each thing is, \
the poses, and how the subjects act on one another. Leave aside whether the subjects look like their references, and \
whether the picture is attractive.

10: everything asked for is there, and right.
7 to 9: nearly everything, with small slips.
4 to 6: some of it, with a large omission or mistake.
1 to 3: little of it.
0: none of it."""

CONSISTENCY = """\
Mark whether the subjects that the instruction takes from the references are the very same ones in the generated \
image. First check that the right person or object was taken. For a person, compare the shape of the head, each \
feature of the face, lines and make-up, hair, skin tone and build, and look for faults of anatomy. For an object, \
compare shape, colours, material and markings. Clothes, hair and accessories count unless the instruction changes \
them.{setting} Leave aside pose, composition, attractiveness and the rest of the instruction. Take off a point for \
each difference, and give one score for all the subjects.

10: no difference.
7 to 9: the same subjects, with slight differences.
4 to 6: clearly alike, with many differences.
1 to 3: a faint likeness.
0: no likeness."""

SETTING = " One reference is the setting: compare the place, its light, its layout and what stands in it as well."


class Mark(Reply):
    reasoning: Annotated[str, Field(json_schema_extra={"maxLength": 480})]
    score: Annotated[StrictInt, Field(ge=0, le=10)]


def _by_rubric(reasoner: LanguageReasoner, transcript: Transcript, scene: bool) -> list[Mark]:
    """Two questions, so that neither mark colours the other. The images lead, so that they share a prefix."""
    assert transcript.current
    shown = []
    for number, image in enumerate(transcript.references, 1):
        shown += [Segment("label", f"Reference image {number}:"), Segment("reference", image, latent=False)]
    shown += [Segment("label", "The generated image:"), Segment("current", transcript.current, latent=False)]
    rubrics = FOLLOWING, CONSISTENCY.format(setting=SETTING if scene else "")
    texts = [FRAME.format(instruction=transcript.prompt, rubric=rubric) for rubric in rubrics]
    answers = reasoner.ask([Question([*shown, Segment("question", text)], Mark) for text in texts])
    return [Mark.model_validate_json(answer.text) for answer in answers]


def _by_checklist(reasoner: Reasoner, transcript: Transcript) -> list[Mark]:
    """For a reasoner that reads no rubric. PF is its verdict on the prompt, and SC the share of the others passed."""

    def mark(verdicts: list[Verdict]) -> Mark:
        faults = "; ".join(verdict.reason for verdict in verdicts if not verdict.passed)
        return Mark(reasoning=faults, score=round(10 * fmean(bool(verdict.passed) for verdict in verdicts)))

    count = len(transcript.references)
    checklist = freeze_checklist(cover_references(reasoner.plan(replace(transcript, current=None)), count), count)
    pairs = list(zip(checklist, reasoner.evaluate(replace(transcript, checklist=checklist)).verdicts, strict=True))
    following = [verdict for item, verdict in pairs if item.check_type == "prompt"]
    return [mark(following), mark([verdict for item, verdict in pairs if item.check_type != "prompt"])]


def _fingerprint(setup: Version) -> str:
    return fingerprint(setup["reasoner"], FRAME, FOLLOWING, CONSISTENCY, SETTING)


class ReasonerJudge(Judge[Request]):
    def __init__(self, reasoner: Reasoner) -> None:
        self.reasoner = reasoner
        method = "a rubric" if isinstance(reasoner, LanguageReasoner) else "a checklist"
        self.name = f"{getattr(reasoner.config, 'model', reasoner.config.kind)}, with {method}"
        self.setup = Setup(Config(), "backends", {"generator", "loop", "runs", "subjects", "budget"}, reasoner=reasoner)
        self.fingerprint = _fingerprint(self.setup.current)
        self.workers = REMOTE_WORKERS if isinstance(reasoner, Remote) else 1

    def check(self, cases: Sequence[Case[Request]]) -> None:
        self.reasoner.check()

    def recall(self, scores: Path) -> None:
        names = list(map(_fingerprint, self.setup.versions(scores)))
        self.fingerprint = next((name for name in names if (scores / name).is_dir()), names[0])
        self.setup.save(scores)

    def judge(self, case: Case[Request], image: Image) -> Judgement:
        transcript = Transcript(case.prompt, [load_image(source) for source in case.references()], current=image)
        if isinstance(self.reasoner, LanguageReasoner):
            pf, sc = _by_rubric(self.reasoner, transcript, scene=case.task.startswith("scene"))
        else:
            pf, sc = _by_checklist(self.reasoner, transcript)
        return Judgement(
            "scored",
            {"PF": pf.score, "SC": sc.score, "overall": math.sqrt(pf.score * sc.score)},
            [f"{name}: {mark.reasoning}" for name, mark in (("PF", pf), ("SC", sc)) if mark.score < 10],
            {
                "PF_score": pf.score,
                "PF_score_reason": pf.reasoning,
                "SC_score": sc.score,
                "SC_score_reason": sc.reasoning,
            },
        )


class _Choice(Settings):
    judge: ReasonerConfig


def load_judge(source: str, overrides: Iterable[str] = ()) -> ReasonerJudge:
    """The reasoner of a preset or a config file, with `judge.KEY=VALUE` on top."""
    config = load_config(source)
    block = (config.reasoner or config.generator).model_dump(mode="json", exclude_unset=True)
    chosen = load_settings(_Choice, {"judge": block}, "backends", overrides)
    return ReasonerJudge(make_backend("reasoner", chosen.judge))
