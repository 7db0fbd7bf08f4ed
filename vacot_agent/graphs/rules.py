"""What the loop decides, as functions of its records. None calls a model or touches a file."""

import hashlib
from collections.abc import Sequence

from vacot_agent.backends.known_pairs import Standing
from vacot_agent.checklist import Checklist, Evaluation, Item, Measurement, Verdict, plain_instruction
from vacot_agent.config import Loop
from vacot_agent.errors import BackendError
from vacot_agent.rewards.boxes import Box, area
from vacot_agent.runs.records import Candidate, Draft, Move, Origin, Round, StopReason, kept_round, rivals

LARGEST_SUBJECT = 0.4  # of the picture: a crop around a larger one is nearly the whole
MOST_CROPS = 3  # in one round, since each is an image to pay for


def noise_seed(seed: int | None, round: int, candidate: int, crop: int = 0) -> int:
    """So that a retry never repeats an image. 31 bits, which every service takes."""
    words = f"{seed} {round} {candidate}" + (f" {crop}" if crop else "")
    return int.from_bytes(hashlib.sha256(words.encode()).digest()[:4]) >> 1


def instructions_so_far(rounds: Sequence[Round]) -> list[str]:
    return [round.decision.instruction for round in rounds if round.steered and round.decision]


def prompt_so_far(prompt: str, rounds: Sequence[Round]) -> str:
    """What a person has asked for since is part of the prompt, or the generator and the judge would undo it."""
    return "\n".join([prompt, *instructions_so_far(rounds)])


def mask_so_far(mask: str | None, rounds: Sequence[Round]) -> str | None:
    """The request's mask holds until a person gives an instruction, and then that instruction's own does."""
    return next((round.decision.mask for round in reversed(rounds) if round.steered and round.decision), mask)


def well_formed(evaluation: Evaluation, checklist: Checklist) -> Evaluation:
    """One verdict per item, and an instruction exactly when one fails."""
    if len(evaluation.verdicts) != len(checklist):
        raise BackendError(f"the reasoner gave {len(evaluation.verdicts)} verdicts for {len(checklist)} items")
    failing = [item for item, _ in evaluation.failures(checklist)]
    instruction = (evaluation.instruction.strip() or plain_instruction(failing)) if failing else ""
    return evaluation.model_copy(update={"instruction": instruction})


def believed(judged: Verdict, standing: Standing | None) -> Verdict:
    """A judge's pass counts if it got the known pairs right. Its failure counts unless it failed a right pair."""
    if standing is None or judged.passed is None:
        return judged
    if standing.accepts_right and (standing.catches_wrong or not judged.passed):
        return judged
    return Verdict(passed=None, reason=f"the judge is not believed on this type of check ({standing.why})")


def combine(judged: Verdict, measured: Measurement | None) -> Verdict:
    """The measurement overrules a pass only where it is sure, and decides alone where no judge is believed."""
    if measured is None:
        return judged
    found = measured.verdict
    if judged.passed is None and found.passed is None:
        reason = "; ".join(dict.fromkeys(filter(None, [judged.reason, found.reason])))
        return found.model_copy(update={"reason": reason})
    if judged.passed is None or (judged.passed and found.passed is False and measured.sure):
        return found
    return judged.model_copy(update={"score": found.score, "crops": found.crops})


def round_of(index: int, draft: Draft, candidates: Sequence[Candidate]) -> Round:
    """It goes on with its best candidate."""
    best, *others = sorted(candidates, key=lambda candidate: candidate.evaluation.rank, reverse=True)
    return Round(**dict(best), index=index, others=others, **{key: getattr(draft, key) for key in Origin.model_fields})


def round_to_edit(rounds: Sequence[Round], keep: str) -> Round:
    """The round of Y_current: the kept one, unless a person has named another."""
    if rounds[-1].steered and (decision := rounds[-1].decision):
        return next((round for round in reversed(rounds) if round.image == decision.image), rounds[-1])
    return kept_round(rounds, keep)


def evaluation_to_edit(edited: Round, draft: Draft) -> Evaluation:
    """Z_eval under the draft's checklist and instruction. A new item fails, and an amended one keeps its verdict."""
    verdicts = {(item.check_type, item.source): edited.verdict_on(item) for item in edited.checklist}
    carried = [
        edited.verdict_on(item) or verdicts.get((item.check_type, item.source)) or Verdict(passed=False)
        for item in draft.checklist
    ]
    if all(verdict.passed is not False for verdict in carried):  # a person repeats an instruction that had passed
        carried[max(len(carried) - 2, 0)] = Verdict(passed=False)
    return Evaluation(verdicts=carried, instruction=draft.instruction)


def place_of(verdict: Verdict) -> Box | None:
    """Where the measurement found the item's subject in the image."""
    return next((crop.box for crop in verdict.crops if crop.reference is None), None)


def failing_places(round: Round) -> dict[Box, list[Item]]:
    """The failing items by their subject's place. It is empty unless a few crops can mend all that fails."""
    places: dict[Box, list[Item]] = {}
    for item, verdict in round.evaluation.failures(round.checklist):
        box = place_of(verdict)
        if item.check_type not in ("identity", "attribute") or box is None or area(box) > LARGEST_SUBJECT:
            return {}
        places.setdefault(box, []).append(item)
    return places if len(places) <= MOST_CROPS else {}


def failed_attempts(rounds: Sequence[Round]) -> Sequence[Round]:
    """The rounds since the last one that mended a check."""
    since = rivals(rounds)
    merits = [round.evaluation.rank[:2] for round in since]
    return since[merits.index(max(merits)) + 1 :]


def next_move(rounds: Sequence[Round], loop: Loop, can_crop: bool) -> Move:
    """The gentlest move that has failed least often: a local edit, then a whole edit, then a fresh draw."""
    if rounds[-1].steered:
        return "edit"
    a_persons_picture = rounds[0].move == "judge" or any(round.steered for round in rounds)
    possible: dict[Move, bool] = {
        "edit_locally": can_crop,
        "edit": True,
        "generate": loop.redraw and not a_persons_picture,
    }
    tried = [round.move for round in failed_attempts(rounds)]
    return min((move for move in possible if possible[move]), key=tried.count)


def stop_reason(rounds: Sequence[Round], max_edits: int) -> StopReason | None:
    """Why the run is over, or None while it is not. A person has the last word."""
    last = rounds[-1]
    if last.decision and last.decision.action != "accept":
        return None if last.steered else "user"
    if not last.evaluation.fails:
        return "satisfied" if last.evaluation.satisfied else "unverified"
    return "max_edits" if sum(round.move != "judge" for round in rounds[1:]) >= max_edits else None
