"""`loop.verify`: what the measuring models say of each checklist item, apart from any language judge."""

import math
import threading

from cachetools import LRUCache, cached

from vacot_agent.checklist import Item, Measurement, Verdict
from vacot_agent.errors import BackendError, ConfigError, RequestError
from vacot_agent.rewards.findings import Finding
from vacot_agent.rewards.recipe import Recipe, RecipeSource, load_recipe
from vacot_agent.rewards.reward import VISUAL_TERMS, Reward
from vacot_agent.rewards.scores import ItemScore, Score
from vacot_agent.transcript import Transcript


@cached(LRUCache(4), key=lambda recipe: recipe.model_dump_json(), lock=threading.Lock())
def _shared_reward(recipe: Recipe) -> Reward:
    """Graphs are built often. Those with one recipe share its models, and what they know of the references."""
    return Reward(recipe)


class Verifier:
    def __init__(self, recipe: RecipeSource = "auto") -> None:
        self.reward = _shared_reward(load_recipe(recipe, ["copy_penalty=0"]))  # a product shot wants a close copy

    def check(self) -> None:
        """Raise a ConfigError now, before any paid call, if a model cannot be had."""
        try:
            self.reward.check()
        except ConfigError as error:
            advice = "To run without the measurement, use --set loop.verify=null"
            raise ConfigError(f"{str(error).rstrip('.')}. {advice}") from error

    def measure(self, transcript: Transcript) -> list[Measurement]:
        """One measurement of `transcript.current` for each item of the checklist."""
        if (image := transcript.current) is None:
            raise RequestError("there is no image to measure")
        [score] = self.reward.score(transcript, [image])
        if not math.isfinite(score.total):
            raise BackendError(f"the reward is not finite: {score.terms}")
        by_item = {each.item: each for each in score.items}
        return [_measurement(by_item.get(item) or _prompt_score(item, score)) for item in transcript.checklist]


def _prompt_score(item: Item, score: Score) -> ItemScore:
    values = [value for name, value in score.terms.items() if name not in VISUAL_TERMS]
    finding = Finding(reason="the measurement compares subjects, and cannot tell whether the image follows the prompt")
    return ItemScore(item=item, status="off", value=sum(values) if values else None, finding=finding)


def _measurement(score: ItemScore) -> Measurement:
    finding = score.finding
    verdict = Verdict(passed=finding.passed, reason=finding.reason, score=score.value, crops=score.crops)
    return Measurement(verdict=verdict, sure=finding.sure, instruction=finding.instruction)
