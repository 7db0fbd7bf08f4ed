"""Finishing a run from its folder, or taking a finished one a step further."""

from collections.abc import Iterable
from functools import reduce
from pathlib import Path
from typing import Any

from vacot_agent.backends.protocols import Generator, Reasoner
from vacot_agent.config import Config, make_backends
from vacot_agent.errors import ConfigError, RequestError
from vacot_agent.graphs.graph import build_graph
from vacot_agent.graphs.judge import Judge
from vacot_agent.graphs.refusals import put_aside_round
from vacot_agent.graphs.review import edit_decision
from vacot_agent.images import ImageSource
from vacot_agent.rewards import Recipe
from vacot_agent.runs.folder import CONFIG, DECISION, DRAFT, REFUSAL, RESULT, RunFolder
from vacot_agent.runs.records import Decision, kept_round
from vacot_agent.settings import override, parse


def reopen(
    run_dir: str | Path,
    edit: str | None = None,
    overrides: Iterable[str] = (),
    generator: Generator | None = None,
    reasoner: Reasoner | None = None,
    mask: ImageSource | None = None,
) -> tuple[Config, dict[str, Any]]:
    """The run's config, and the `configurable` values under which a graph continues it."""
    run, overrides = RunFolder.open(run_dir), list(overrides)
    if mask is not None and edit is None:
        raise RequestError("a mask needs an edit, which says what to do there")
    config = parse(Config, reduce(override, overrides, run.config), str(run.file(CONFIG)), run.path)
    _refuse_stored_code(run, config, overrides)
    if overrides or edit is not None:  # so that a mistake costs neither the stored config nor the result
        generator, reasoner = make_backends(config, generator, reasoner)
        generator.check()
        reasoner.check()
        Judge(reasoner, config.loop).check_request(run.request)
    run.upgrade()
    with run.lock():
        if edit is not None:
            ask_for_edit(run, {"instruction": edit, "mask": mask}, config.loop.keep)
        elif overrides:
            _decide_afresh(run)
        if overrides:
            run.save_config(config.model_dump(mode="json"))
    return config, {"run_dir": run.path, "resume": True}


def _refuse_stored_code(run: RunFolder, config: Config, overrides: list[str]) -> None:
    """A folder may come from someone else, so the code that a reward recipe names runs only if it is given again."""
    given = any(assignment.partition("=")[0].strip() == "loop.verify" for assignment in overrides)
    for source in config.loop.verify.foreign_code if isinstance(config.loop.verify, Recipe) else ():
        if not given or Path(source).is_relative_to(run.path):
            raise ConfigError(f"{run.path} would run {source}: give your own recipe, with --set loop.verify=RECIPE")


def _decide_afresh(run: RunFolder) -> None:
    """Under other settings, a refused round is worth another try, and one that has no image yet is planned again."""
    index = len(run.rounds())
    run.file(REFUSAL.format(index)).unlink(missing_ok=True)
    if not any(run.path.glob(f"rounds/{index}/*.png")):
        run.file(DRAFT.format(index)).unlink(missing_ok=True)


def ask_for_edit(run: RunFolder, reply: dict[str, Any], keep: str) -> None:
    """Recorded as what a person said after the last round, and a `stop` after the next. The result stays until there
    is a new one. An earlier edit that was refused or broke off gives way to this one."""
    if not run.has(RESULT) or not (rounds := run.rounds()):
        raise RequestError(f"{run.path} is not finished: resume it first, and then edit it")
    decision, mask = edit_decision(reply, run, kept_round(rounds, keep).image)
    if decision != rounds[-1].decision or run.has(REFUSAL.format(len(rounds))):
        put_aside_round(run, len(rounds))
    if mask and decision.mask:
        run.save_image(decision.mask, mask)
    run.write(DECISION.format(len(rounds) - 1), decision)
    run.write(DECISION.format(len(rounds)), Decision(action="stop"))


def resume(
    run_dir: str | Path,
    *,
    edit: str | None = None,
    mask: ImageSource | None = None,
    overrides: Iterable[str] = (),
    generator: Generator | None = None,
    reasoner: Reasoner | None = None,
) -> dict[str, Any]:
    """Finish a run, repeating nothing that it has committed. With `edit`, edit a finished run's image once more, and
    with `mask`, only where that is white or transparent."""
    config, options = reopen(run_dir, edit, overrides, generator, reasoner, mask)
    return build_graph(config, generator=generator, reasoner=reasoner).invoke({}, {"configurable": options})
