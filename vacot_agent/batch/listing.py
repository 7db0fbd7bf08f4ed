"""`rows.json`: the rows that a batch last ran with, so that its folder can be reviewed without its file or config."""

import csv
import json
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from vacot_agent.batch.reviews import version
from vacot_agent.batch.shots import Shot
from vacot_agent.errors import RequestError
from vacot_agent.files import FORMAT, check_format, write_atomic
from vacot_agent.jobs.runner import read_outcomes

LISTING, RESULTS = "rows.json", "results.csv"


@dataclass(frozen=True)
class Listing:
    shots: list[Shot]
    fault: str | None = None  # what stopped the batch, as "TypeName: its message"

    def save(self, folder: Path) -> None:
        rows = [{key: value for key, value in vars(shot).items() if key != "earlier"} for shot in self.shots]
        write_atomic(folder / LISTING, json.dumps({"format": FORMAT, "fault": self.fault, "rows": rows}))


def read_listing(folder: Path) -> Listing:
    stored = version(folder / LISTING)
    return _parsed(folder / LISTING, stored) if stored else _from_table(folder)


@lru_cache(maxsize=8)
def _parsed(path: Path, _version: object) -> Listing:
    try:
        stored = json.loads(path.read_bytes())
        check_format(stored["format"], path)
        return Listing([Shot(**row) for row in stored["rows"]], stored["fault"])
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
        raise RequestError(f"{path} is damaged: run the batch again, which writes it afresh") from None


def _from_table(folder: Path) -> Listing:
    """Format 1 lists its rows only in results.csv. A batch that was killed has only its ledger."""
    outcomes = read_outcomes(folder)
    if not (folder / RESULTS).is_file():
        return Listing([Shot(each.where, each.id, "", each.fingerprint) for each in outcomes.values()])
    by_run = {outcome.data.get("run"): outcome for outcome in outcomes.values()}

    def shot(row: dict[str, str]) -> Shot:
        outcome = None if row["status"] == "pending" else by_run.get(row["run"]) or outcomes.get(row["id"])
        if row["status"] == "invalid" or not outcome:
            return Shot(row["row"], row["id"], row["prompt"], error=row["error"] or None)
        return Shot(row["row"], outcome.id, row["prompt"], outcome.fingerprint)  # the table may have escaped its id

    with (folder / RESULTS).open(encoding="utf-8-sig", errors="replace", newline="") as file:
        try:
            return Listing(list(map(shot, csv.DictReader(file))))
        except (KeyError, csv.Error):
            raise RequestError(f"{folder / RESULTS} was changed: run the batch again, which redoes no row") from None
