"""A finished run as the exact checker sees it."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from vacot_agent.checklist import PROMPT_ITEM, Evaluation
from vacot_agent.images import load_image
from vacot_agent.runs.records import kept_round
from vacot_agent.sprites.judging import evaluate, plan
from vacot_agent.sprites.spec import Spec

Output = Mapping[str, Any]  # the graph's
SAID = {True: "passed", False: "failed", None: "unchecked"}


def _truth(spec: Spec, out: Output, image: str) -> Evaluation:
    return evaluate(spec, [*plan(spec), PROMPT_ITEM], load_image(out["run_dir"] / image))


def _effects(before: Evaluation, after: Evaluation) -> Counter[str]:
    """What an edit did to each check."""
    names = {(False, True): "mended", (False, False): "not mended", (True, False): "broken", (True, True): "kept"}
    return Counter(
        names[bool(old.passed), bool(new.passed)] for old, new in zip(before.verdicts, after.verdicts, strict=True)
    )


def judge_run(spec: Spec, out: Output, keep: str) -> dict[str, Any]:
    """A run with fewer edits is a prefix of this one, so `right` covers those too."""
    checklist, rounds = [*plan(spec), PROMPT_ITEM], out["rounds"]
    candidates = [candidate for round in rounds for candidate in (round, *round.others)]
    truth = {candidate.image: _truth(spec, out, candidate.image) for candidate in candidates}
    verdicts: Counter[str] = Counter()
    for candidate in candidates:
        said = dict(zip(out["checklist"], candidate.evaluation.verdicts, strict=True))
        for item, true in zip(checklist, truth[candidate.image].verdicts, strict=True):
            passed = item not in said or said[item].passed is not False  # an item that was never judged is never caught
            verdicts[f"{'good' if true.passed else 'bad'} {'passed' if passed else 'failed'}"] += 1
    edits = (_effects(truth[round.edited_from], truth[round.image]) for round in rounds if round.edited_from)
    return {
        "right": [truth[kept_round(rounds[: n + 1], keep).image].satisfied for n in range(len(rounds))],
        "candidates": len(candidates) // len(rounds),
        "planned": set(out["checklist"]) == set(checklist),
        "verdicts": dict(verdicts),
        "effects": dict(sum(edits, Counter[str]())),
        "faults": [str(item) for item, _ in truth[rounds[out["best_round"]].image].failures(checklist)],
    }


def judge_instruction(spec: Spec, out: Output) -> dict[str, Any]:
    """The run just after the edit that `spec`'s last instruction asked for."""
    last, checklist = out["rounds"][-1], [*plan(spec), PROMPT_ITEM]
    before, after = (_truth(spec, out, image) for image in (last.edited_from, last.image))
    own = -2  # the instruction's check comes just before the prompt's
    return {
        "followed": after.verdicts[own].passed,
        "said": SAID[last.evaluation.verdicts[own].passed],
        "right": after.satisfied,
        "planned": set(last.checklist) == set(checklist),
        "effects": dict(_effects(before, after)),
    }
