import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.fakes import HashPainter
from tests.serve.support import REQUEST, client_of, finish, make_app, settled
from vacot_agent.backends.events import Usage
from vacot_agent.budget import Budget, BudgetSpent


def test_two_servers_on_a_folder_never_overspend_and_a_larger_budget_finishes_their_jobs(folder):
    painter = HashPainter()
    apps = [make_app(folder, [False], generator=painter, budget=Budget(images=7), workers=2) for _ in range(2)]
    jobs = [client_of(apps[0]).post("/api/jobs", json=REQUEST).json() for _ in range(4)]
    with client_of(apps[0]), client_of(apps[1]) as client:
        failed = [job for job in (settled(client, job) for job in jobs) if job["status"] == "failed"]
    assert len(painter.calls) == 7 and {job["error"]["code"] for job in failed} == {"insufficient_quota"}
    with client_of(make_app(folder, generator=painter, budget=Budget(images=7))) as client:
        assert client.post("/api/jobs", json=REQUEST).status_code == 429
    budget = Budget(images=12, prices={"image": 0.5})
    with client_of(make_app(folder, [False], generator=painter, budget=budget)) as client:
        for job in failed:
            assert settled(client, client.post(f"/api/jobs/{job['id']}/retry").json())["status"] == "done"
        server = client.get("/api/server").json()
    assert (len(painter.calls), server["spent"]["images"], server["cost"]) == (12, 12, 6)


def test_a_call_that_died_with_its_process_counts_as_spent(folder):
    purse = make_app(folder, budget=Budget(images=3)).state.service.purse
    with purse.holding(Usage(images=2)), pytest.raises(BudgetSpent), purse.holding(Usage(images=2), wait=False):
        pass
    assert purse.spent.images == 0
    assert purse._hold("nobody-holds-this-lock", Usage(images=2))
    with pytest.raises(BudgetSpent), purse.holding(Usage(images=2)):
        pass
    assert purse.spent.images == 2 and not list((folder / "holds").iterdir())


def test_a_runs_own_budget_ends_it_with_its_best_image(folder):
    with client_of(make_app(folder, [False], {"budget": {"images": 2}})) as client:
        job = finish(client)
    assert (job["status"], job["stop_reason"], job["usage"]["images"]) == ("done", "budget", 2)


def test_health_and_metrics(folder):
    app = make_app(folder)
    with client_of(app) as client:
        assert client.get("/health").json() == {"status": "ok"}
        finish(client)
        client.get("/no/such/page")
        families = text_string_to_metric_families(client.get("/metrics").text)
        app.state.service.closing.set()
        assert client.get("/health").status_code == 503
    values = {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}
    assert values["vacot_jobs", "done"] == values["vacot_request_seconds_count", "submit_job", "202"] == 1
    assert values["vacot_request_seconds_count", "other", "404"] == 1
    assert (values["vacot_images_total",], values["vacot_input_tokens_total",]) == (2, 20)
