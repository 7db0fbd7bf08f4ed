"""The loop on held-out requests of the practice world, judged by the exact checker."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from typing import Any

from PIL.Image import Image

from vacot_agent.backends import Generator, Reasoner
from vacot_agent.backends.wrapper import Wrapper
from vacot_agent.checklist import PROMPT_ITEM, Evaluation, Item
from vacot_agent.config import Config, load_config, make_backends
from vacot_agent.graphs import build_graph
from vacot_agent.graphs.start import open_run
from vacot_agent.images import Size, digest, load_image
from vacot_agent.jobs.folder import JobFolder, Jobs, Track, untracked
from vacot_agent.jobs.runner import Job, Outcome, fingerprint
from vacot_agent.runs.records import kept_round
from vacot_agent.sprites.judging import judge, plan
from vacot_agent.sprites.mistakes import spoil
from vacot_agent.sprites.sampling import Sample, sample_request
from vacot_agent.sprites.world import draw
from vacot_agent.transcript import Transcript

MAIN = "as configured"


def afresh(transcript: Transcript, seed: int) -> Transcript:
    return replace(transcript, current=None, evaluation=None)


def shuffled(transcript: Transcript, seed: int) -> Transcript:
    """With the faults and the instruction of another request."""
    other = sample_request(seed, 0, held_out=True)
    evaluation = judge(other.prompt, other.references, draw(spoil(other.spec, Random(seed))))
    return replace(transcript, evaluation=evaluation) if transcript.current else transcript


@dataclass(frozen=True)
class Variant:
    overrides: Sequence[str] = ()
    shown: Callable[[Transcript, int], Transcript] = lambda transcript, _: transcript  # what the generator is given


class Remembering(Wrapper):
    """A request's variants begin alike, so what one has computed the others get for nothing."""

    def __init__(self, backend: Generator | Reasoner, variant: Variant, memory: dict[Any, Any]) -> None:
        super().__init__(backend)
        self.shown, self.memory = variant.shown, memory

    def plan(self, transcript: Transcript) -> list[Item]:
        return self._once(self.backend.plan, transcript)

    def evaluate(self, transcript: Transcript) -> Evaluation:
        return self._once(self.backend.evaluate, transcript)

    def generate(self, transcript: Transcript, size: Size, seeds: Sequence[int]) -> Iterator[Image]:
        return (self._once(self._draw, self.shown(transcript, seed), size, seed) for seed in seeds)

    def _draw(self, transcript: Transcript, size: Size, seed: int) -> Image:
        [image] = self.backend.generate(transcript, size, [seed])
        return image

    def _once(self, work: Any, transcript: Transcript, *rest: Any) -> Any:
        said = transcript.evaluation and transcript.evaluation.model_dump_json(
            exclude={"verdicts": {"__all__": {"score", "crops"}}}
        )
        key = work.__name__, tuple(transcript.checklist), transcript.current and digest(transcript.current), said, rest
        if key not in self.memory:
            self.memory[key] = work(transcript, *rest)
        return self.memory[key]


def _judged(sample: Sample, out: Mapping[str, Any], keep: str) -> dict[str, Any]:
    """A run as the checker sees it. A run with fewer edits is a prefix of it, so `right` covers those too."""
    checklist, rounds = [*plan(sample.spec), PROMPT_ITEM], out["rounds"]
    candidates = [candidate for round in rounds for candidate in (round, *round.others)]
    truth = {c.image: judge(sample.prompt, sample.references, load_image(out["run_dir"] / c.image)) for c in candidates}
    verdicts: Counter[str] = Counter()
    for candidate in candidates:
        said = dict(zip(out["checklist"], candidate.evaluation.verdicts, strict=True))
        for item, true in zip(checklist, truth[candidate.image].verdicts, strict=True):
            passed = item not in said or said[item].passed  # an item that was never planned is never caught
            verdicts[f"{'good' if true.passed else 'bad'} {'passed' if passed else 'failed'}"] += 1
    return {
        "right": [truth[kept_round(rounds[: n + 1], keep).image].satisfied for n in range(len(rounds))],
        "candidates": len(candidates) // len(rounds),
        "planned": set(out["checklist"]) == set(checklist),
        "verdicts": dict(verdicts),
        "faults": [str(item) for item, _ in truth[rounds[out["best_round"]].image].failures(checklist)],
    }


class SpritesBenchmark:
    def __init__(self, config: Config, variants: Mapping[str, Variant], seed: int, out: Path) -> None:
        self.folder = JobFolder(out, "sprites.json", "this benchmark")
        self.variants, self.seed, self.out = {MAIN: Variant(), **variants}, seed, out
        self.configs = {name: load_config(config, variant.overrides) for name, variant in self.variants.items()}
        self.pairings = {
            name: each.model_dump_json(include={"generator", "reasoner"}) for name, each in self.configs.items()
        }
        self.backends = {self.pairings[name]: make_backends(each) for name, each in self.configs.items()}
        self.setup = fingerprint(seed, {name: each.model_dump(mode="json") for name, each in self.configs.items()})

    def run(self, limit: int, track: Track = untracked) -> list[Outcome]:
        """The outcome of each request that some rank has finished."""
        for backend in (backend for pair in self.backends.values() for backend in pair):
            backend.check()
        self.folder.claim()
        jobs = [Job(str(index), self.setup, index, f"request {index}") for index in range(limit)]
        known = self.folder.complete(Jobs(jobs, self._work, total=limit), dict, track)
        return [known[job.id] for job in jobs if job.id in known and known[job.id].fingerprint == self.setup]

    def _work(self, job: Job) -> dict[str, Any]:
        sample, run = sample_request(self.seed, job.payload, held_out=True), f"runs/{self.setup[:8]}-{job.id}"
        request = {
            "prompt": sample.prompt,
            "images": sample.references,
            "seed": int(fingerprint(self.seed, job.id), 16) >> 1,
        }
        memories: dict[str, Any] = {pairing: {} for pairing in self.backends}
        results = {}
        with tempfile.TemporaryDirectory() as scratch:  # only the configured loop keeps its folder
            for number, (name, variant) in enumerate(self.variants.items()):
                config, pairing = self.configs[name], self.pairings[name]
                options = {"run_dir": Path(scratch, str(number)) if number else self.out / run, "resume": True}
                open_run(request, options, config, *self.backends[pairing])
                generator, reasoner = (Remembering(each, variant, memories[pairing]) for each in self.backends[pairing])
                graph = build_graph(config, generator=generator, reasoner=reasoner)
                out = graph.invoke({}, {"configurable": options})
                results[name] = _judged(sample, out, config.loop.keep)
        return {"prompt": sample.prompt, "run": run, "variants": results}
