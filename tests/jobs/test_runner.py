import errno
import os
import threading

import pytest

from vacot_agent.backends.stopping import pause
from vacot_agent.errors import AccessError, ConfigError, Halted, RequestError
from vacot_agent.jobs import ranks
from vacot_agent.jobs.runner import Job, read_outcomes, run_jobs


def jobs(count):
    return [Job(str(n), "v1", n) for n in range(count)]


def until_stopped(_):
    try:
        pause(20)
    except Halted:
        return {"told": True}
    return {"told": False}


def worked_on(given, folder, **options):
    seen = []
    outcomes = list(run_jobs(given, lambda job: seen.append(job.id) or {"n": job.payload}, folder, **options))
    return sorted(seen), outcomes


@pytest.mark.parametrize("workers", [1, 3])
def test_a_rerun_does_the_failed_and_the_changed(tmp_path, workers):
    list(run_jobs(jobs(4), lambda job: {"n": 1 // job.payload}, tmp_path, workers))
    assert read_outcomes(tmp_path)["0"].error.startswith("ZeroDivisionError")
    seen, outcomes = worked_on([*jobs(3), Job("3", "v2", 3)], tmp_path, workers=workers)
    assert seen == ["0", "3"]
    assert {outcome.id: outcome.data["n"] for outcome in outcomes} == {"0": 0, "1": 1, "2": 0, "3": 3}


def test_an_outcome_that_no_longer_stands_is_done_again(tmp_path):
    worked_on(jobs(3), tmp_path)
    assert worked_on(jobs(3), tmp_path, stands=lambda outcome: outcome.id != "1")[0] == ["1"]


def test_a_ledger_cut_short_loses_only_its_last_line(tmp_path):
    worked_on(jobs(3), tmp_path)
    ledger = tmp_path / "ledger/0.jsonl"
    ledger.write_bytes(ledger.read_bytes()[:-9])
    assert worked_on(jobs(3), tmp_path)[0] == ["2"]
    assert worked_on(jobs(3), tmp_path)[0] == []


def test_a_newer_ledger_is_refused(tmp_path):
    worked_on(jobs(1), tmp_path)
    (tmp_path / "ledger/1.jsonl").write_text('{"format": 3}\n')
    with pytest.raises(RequestError, match="upgrade"):
        read_outcomes(tmp_path)


@pytest.mark.parametrize("fault", [AccessError("key"), ConfigError("model"), OSError(errno.ENOSPC, "full")])
def test_a_fault_that_every_job_would_meet_stops_them_and_keeps_those_under_way(tmp_path, fault):
    begun = threading.Event()

    def work(job):
        if job.id == "0":
            begun.wait(20)
            raise fault
        begun.set()
        return until_stopped(job)

    with pytest.raises(type(fault)):
        list(run_jobs(jobs(50), work, tmp_path, 2))
    assert {id: outcome.data for id, outcome in read_outcomes(tmp_path).items()} == {"1": {"told": True}}


def test_an_interrupt_tells_the_work_under_way_and_records_it(tmp_path):
    begun = threading.Event()

    def interrupted():
        yield Job("0", "v1")
        begun.wait(20)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        list(run_jobs(interrupted(), lambda job: begun.set() or until_stopped(job), tmp_path, 2))
    assert read_outcomes(tmp_path)["0"].data == {"told": True}


def test_jobs_overlap_and_are_not_read_far_ahead(tmp_path):
    together, taken = threading.Barrier(3, timeout=20), []
    lazily = (taken.append(job) or job for job in jobs(9))
    for ended, outcome in enumerate(run_jobs(lazily, lambda _: {"place": together.wait()}, tmp_path, 3)):
        assert outcome.error is None and len(taken) <= ended + 3


def test_ranks_share_the_jobs_and_any_number_can_go_on(tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "3")
    monkeypatch.setenv("RANK", "1")
    assert worked_on(jobs(5), tmp_path)[0] == ["1", "4"]
    monkeypatch.undo()
    assert worked_on(jobs(5), tmp_path)[0] == ["0", "2", "3"]


def test_a_second_process_is_refused(tmp_path):
    first = run_jobs(jobs(2), lambda _: {}, tmp_path)
    next(first)
    with pytest.raises(RequestError, match="another process"):
        worked_on(jobs(2), tmp_path)
    first.close()


@pytest.mark.parametrize(
    ("visible", "count", "world", "shares"),
    [("", 2, 2, ["0", "1"]), ("4,5,6,7", 4, 2, ["4,5", "6,7"]), ("3,1", 2, 3, ["3", "1", "3"]), ("", 0, 2, ["", ""])],
)
def test_each_rank_sees_its_own_gpus(monkeypatch, visible, count, world, shares):
    monkeypatch.setattr("torch.cuda.device_count", lambda: count)
    monkeypatch.setattr("torch.cuda.is_initialized", lambda: False)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(world))
    for rank, share in enumerate(shares):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        monkeypatch.setenv("LOCAL_RANK", str(rank))
        ranks.claim_gpus.__wrapped__()
        assert os.environ["CUDA_VISIBLE_DEVICES"] == share
