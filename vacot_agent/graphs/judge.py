"""Equation 2 with two sources: the reasoner and the measurement answer apart, and `rules` combines them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from vacot_agent.backends.events import Usage
from vacot_agent.backends.known_pairs import Standings, examine_judge
from vacot_agent.backends.protocols import LanguageReasoner, Reasoner
from vacot_agent.backends.registry import backend_class
from vacot_agent.backends.spending import affording
from vacot_agent.backends.wrapper import unwrapped
from vacot_agent.checklist import Evaluation, Measurement, Verdict, plain_instruction
from vacot_agent.config import Config, ConfigSource, Loop, load_config, make_backend
from vacot_agent.errors import ConfigError
from vacot_agent.graphs.rules import believed, combine, well_formed
from vacot_agent.graphs.start import PRACTICE_SIZE
from vacot_agent.images import Size
from vacot_agent.rewards import Verifier
from vacot_agent.rewards.reasoner import MeasurementReasoner
from vacot_agent.runs.request import Request
from vacot_agent.transcript import Transcript

MEASUREMENT_ALONE = {"reasoner": {"kind": "measurement"}}


def judging_config(source: ConfigSource = None, overrides: Iterable[str] = ()) -> Config:
    """A config that names its reasoner, so that no generator need be made. With none given, the measurement alone."""
    config = load_config(MEASUREMENT_ALONE if source is None else source, overrides)
    if config.reasoner:
        return config
    if not issubclass(backend_class("generator", config.generator.kind), Reasoner):
        raise ConfigError("this generator cannot plan or judge: add a `reasoner` to the config")
    return config.model_copy(update={"reasoner": config.generator})


class Judge:
    def __init__(self, reasoner: Reasoner, loop: Loop) -> None:
        self.reasoner, self.loop = reasoner, loop

    @classmethod
    def from_config(cls, source: ConfigSource = None, overrides: Iterable[str] = ()) -> "Judge":
        config = judging_config(source, overrides)
        return cls(make_backend("reasoner", config.reasoner or config.generator), config.loop)

    def check(self) -> None:
        """Raise a ConfigError if the reasoner cannot run here, or the measurement's model cannot be had."""
        self.reasoner.check()
        if self.loop.verify:
            self._verifier.check()

    def check_request(self, request: Request) -> None:
        """Fetch the measurement's model now, if this request will need it, and not after the first paid image."""
        if self._measures(request.size, len(request.images)):
            self._verifier.check()

    def adviser(self, size: Size | None) -> Reasoner:
        """Who plans, and finds other words for an edit. A judge that takes one thing for another would misname the
        subjects and excuse changes to them, so the prompt's own phrases then take its place."""
        identity = self._standings(size).get("identity")
        return self.reasoner if identity is None or identity.catches_wrong else MeasurementReasoner()

    def evaluate(self, transcript: Transcript) -> Evaluation:
        checklist, size = transcript.checklist, transcript.current.size if transcript.current else None
        measured: Sequence[Measurement | None] = [None] * len(checklist)
        if self._measures(size, len(transcript.references)):
            measured = found = self._verifier.measure(transcript)
            crops = {item: each.verdict.crops for item, each in zip(checklist, found, strict=True)}
            transcript = replace(transcript, crops={item: boxes for item, boxes in crops.items() if boxes})
        standings = self._standings(size)
        # A language judge sets aside what each of its questions could cost. Any other is taken at its past word.
        with affording(Usage() if isinstance(unwrapped(self.reasoner), LanguageReasoner) else None):
            judged = well_formed(self.reasoner.evaluate(transcript), checklist)
        verdicts = [
            combine(believed(verdict, standings.get(item.check_type)), measurement)
            for item, verdict, measurement in zip(checklist, judged.verdicts, measured, strict=True)
        ]
        return Evaluation(verdicts=verdicts, instruction=_instruction(transcript, judged, verdicts, measured))

    @cached_property
    def _verifier(self) -> Verifier:
        return Verifier(self.loop.verify or "auto")

    def _measures(self, size: Size | None, references: int) -> bool:
        return bool(references) and size != PRACTICE_SIZE if self.loop.verify == "auto" else bool(self.loop.verify)

    def _standings(self, size: Size | None) -> Standings:
        judge = unwrapped(self.reasoner)
        tested = self.loop.test_judge and size != PRACTICE_SIZE and isinstance(judge, LanguageReasoner)
        return examine_judge(judge) if tested else {}


def _instruction(
    transcript: Transcript, judged: Evaluation, verdicts: list[Verdict], measured: Sequence[Measurement | None]
) -> str:
    """The judge's own words, if each failure that they mend stands. Then words for each other failure."""
    rows = list(zip(transcript.checklist, judged.verdicts, verdicts, measured, strict=True))
    stands = all(verdict.passed is False for _, said, verdict, _ in rows if said.passed is False)
    others = [
        (measurement and measurement.instruction) or plain_instruction([item])
        for item, said, verdict, measurement in rows
        if verdict.passed is False and not (stands and said.passed is False)
    ]
    return " ".join(filter(None, [judged.instruction if stands else "", *others]))
