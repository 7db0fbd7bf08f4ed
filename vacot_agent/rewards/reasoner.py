"""The `measurement` reasoner: for a loop with no language model, in which `loop.verify` gives every verdict."""

from vacot_agent.backends.protocols import BackendConfig, Reasoner
from vacot_agent.checklist import Evaluation, Item, Verdict
from vacot_agent.rewards.captions import guess_checklist
from vacot_agent.transcript import Transcript


class MeasurementConfig(BackendConfig):
    kind: str = "measurement"


class MeasurementReasoner(Reasoner):
    """It takes the subjects from the prompt's phrases, and leaves every check to the measurement."""

    Config = MeasurementConfig

    def plan(self, transcript: Transcript) -> list[Item]:
        return guess_checklist(transcript.prompt, len(transcript.references))

    def evaluate(self, transcript: Transcript) -> Evaluation:
        unjudged = Verdict(passed=None, reason="no language judge is set")
        return Evaluation(verdicts=[unjudged] * len(transcript.checklist))
