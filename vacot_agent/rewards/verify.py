"""`loop.verify`: the reward models' second opinion. It can fail an item that the reasoner passed, never the reverse."""

import math

from vacot_agent.checklist import Evaluation, Item, Measurement, Verdict
from vacot_agent.errors import BackendError, ConfigError, RequestError
from vacot_agent.rewards.matching import target_phrase
from vacot_agent.rewards.recipe import RecipeSource, load_recipe
from vacot_agent.rewards.reward import VISUAL_TERMS, Reward
from vacot_agent.rewards.scores import ItemScore, Score
from vacot_agent.transcript import Transcript


class Verifier:
    def __init__(self, recipe: RecipeSource = "full") -> None:
        self.reward = Reward(load_recipe(recipe, ["copy_penalty=0"]))  # a product shot wants a close copy

    def check(self) -> None:
        """Raise a ConfigError now, before any paid call, if a model cannot be had."""
        try:
            self.reward.check()
            getattr(self.reward.embedder, "network", None)
        except ConfigError as error:
            raise ConfigError(f"{error}. To run without the measurement, use --set loop.verify=null") from error

    def measure(self, transcript: Transcript) -> list[Measurement]:
        """One measurement of `transcript.current` for each item of the checklist."""
        if transcript.current is None:
            raise RequestError("there is no image to measure")
        [score] = self.reward.score(transcript, [transcript.current])
        if not math.isfinite(score.total):
            raise BackendError(f"the reward is not finite: {score.terms}")
        by_item = {each.item: each for each in score.items}
        return [self._measure(item, by_item.get(item), score) for item in transcript.checklist]

    def _measure(self, item: Item, score: ItemScore | None, whole: Score) -> Measurement:
        if score is None:
            reason = "only a language judge can tell whether the image follows the prompt"
            return Measurement(verdict=Verdict(passed=None, reason=reason, score=_prompt_score(whole)))
        reason, instruction = self._fault(score)
        measurable = item.check_type == "identity" and target_phrase(item) and score.value is not None
        passed = not instruction if measurable else None
        reason = reason or ("it looks like its reference" if passed else "only a language judge can check this")
        verdict = Verdict(passed=passed, reason=reason, score=score.value, crops=score.crops)
        return Measurement(verdict=verdict, sure=bool(instruction), instruction=instruction)

    def verify(self, transcript: Transcript, evaluation: Evaluation) -> Evaluation:
        """`evaluation`, which is about `transcript.current`, with scores, crops and any further faults."""
        if transcript.current is None:
            raise RequestError("there is no image to verify")
        [score] = self.reward.score(transcript, [transcript.current])
        if not math.isfinite(score.total):
            raise BackendError(f"the reward is not finite: {score.terms}")
        by_item = {each.item: each for each in score.items}
        verdicts, instructions = [], [evaluation.instruction]
        for item, verdict in zip(transcript.checklist, evaluation.verdicts, strict=True):
            if item.check_type == "prompt":
                verdicts.append(verdict.model_copy(update={"score": _prompt_score(score)}))
                continue
            verdict, instruction = self._review(verdict, by_item[item])
            verdicts.append(verdict)
            instructions.append(instruction)
        return Evaluation(verdicts=verdicts, instruction=" ".join(filter(None, instructions)))

    def _review(self, verdict: Verdict, score: ItemScore) -> tuple[Verdict, str]:
        update: dict[str, object] = {"score": score.value, "crops": score.crops}
        reason, instruction = self._fault(score)
        if instruction and verdict.passed:  # the reasoner's words and confidence were about a pass
            update |= {"passed": False, "reason": reason, "confidence": None}
        elif reason:
            update["reason"] = f"{verdict.reason} ({reason})" if verdict.reason else reason
        return verdict.model_copy(update=update), instruction

    def _fault(self, score: ItemScore) -> tuple[str, str]:
        """A reason and an instruction. Only subjects can fail: nothing is measured for scenes, styles or attributes."""
        item, target = score.item, target_phrase(score.item)
        if score.status == "not_in_reference":
            return f"not verified: the detector cannot find {item.source}", ""
        if item.check_type != "identity" or target is None:
            return "", ""
        if score.status == "missing":
            return f"the detector cannot find {target}", f"Add {item.source}: it is missing from the image."
        limit = None if item.changes else self.reward.recipe.identity.fail_below
        if limit is not None and score.similarity is not None and score.similarity < limit:
            reason = f"{target} is far from its reference: similarity {score.similarity:.2f}, under {limit:.2f}"
            return reason, f"Replace {target} with {item.source}: it does not look like its reference."
        return "", ""


def _prompt_score(score: Score) -> float | None:
    values = [value for name, value in score.terms.items() if name not in VISUAL_TERMS]
    return sum(values) if values else None
