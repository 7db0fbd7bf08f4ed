"""The app's batch routes, with no browser."""

import json
import re
import time
from dataclasses import replace
from pathlib import Path

import pytest

from tests.fakes import HashPainter, swatch
from tests.serve.support import Gate, client_of, make_app
from vacot_agent.batch.listing import Listing
from vacot_agent.images import png_bytes
from vacot_agent.serve.app.batches import PAGE
from vacot_agent.serve.app.stored import StoredBatch

MUG = ("mug, red.png", png_bytes(swatch()))


@pytest.fixture
def app_in(tmp_path):
    return lambda **options: make_app(tmp_path / "server", [True], {"subjects": tmp_path / "subjects"}, **options)


def upload(client, rows, *photos, name="rows.jsonl"):
    table = rows if isinstance(rows, str) else "".join(json.dumps(row) + "\n" for row in rows)
    return client.post("/batches/table", files=[("table", (name, table)), *(("photos", each) for each in photos)])


def mugs(count):
    return [{"id": f"m{n}", "prompt": "the mug in image_1", "images": MUG[0]} for n in range(count)]


def settled(client, id):
    """The rows' standings, once the batch's work has ended."""
    client.app.state.service.tasks.join(60)
    return StoredBatch.open(client.app.state.service, id).board.standings()


def test_no_cell_makes_the_server_read_a_file_of_its_own(tmp_path, app_in):
    swatch("blue").save(own := tmp_path / "own.png")
    (items := tmp_path / "items.json").write_text('[{"check_type": "prompt", "source": "it is blue"}]')
    paths = [str(own), "../../../own.png", "../table.jsonl"]
    cells = [{column: path} for path in paths for column in ("images", "image", "image_1", "start_image")]
    cells += [{"images": form} for form in ([str(own)], json.dumps([str(own)]), {"a": str(own)}, f"a={own}")]
    cells += [{"images": f"{MUG[0]};{own}"}, {"start_image": MUG[0], "mask": str(own)}, {"checklist": str(items)}]
    cells += [{"images": MUG[0], "cast": [{"name": "a", "images": [1]}]}, {"images": "@../own"}]
    rows = [{"id": number, "prompt": "a mug", **cell} for number, cell in enumerate(cells)]
    with client_of(app_in(generator=(painter := HashPainter()))) as client:
        id = upload(client, [*rows, *mugs(1)], MUG).json()["id"]
        client.post(f"/batches/{id}/start")
        assert settled(client, id) == ["invalid"] * len(rows) + ["satisfied"] and len(painter.calls) == 1
        assert "not among the photos" in client.get(f"/batches/{id}").text


def test_a_bad_upload_gets_one_line_and_leaves_nothing(tmp_path, app_in):
    with client_of(app_in()) as client:
        refusals = {
            "CSV UTF-8": upload(client, "PK", name="rows.xlsx"),
            "no header line": upload(client, "a,b", name="rows.csv"),
            "has no rows": upload(client, "id,prompt", name="rows.csv"),
            "cut.png: is cut short": upload(client, mugs(1), ("cut.png", b"cut")),
            "two photos are called": upload(client, mugs(1), MUG, (MUG[0].upper(), png_bytes(swatch("blue")))),
            "pick the subjects": client.post("/batches/cross", data={"prompts": "@each left"}),
            "unknown subject": client.post("/batches/cross", data={"prompts": "@each left", "subjects": "nobody"}),
        }
        for words, reply in refusals.items():
            assert reply.status_code == 400 and words in reply.text and str(tmp_path) not in reply.text
        assert not list((tmp_path / "server/batches").iterdir())
        id = upload(client, mugs(1), MUG).json()["id"]
        for address in ("..", "0" * 16, f"{id}/rows/1/image", f"{id}/rows/-1/image", f"{id}/rows/0/image"):
            assert client.get(f"/batches/{address.replace('..', '%2E%2E')}").status_code == 404
        assert "no image is approved" in client.get(f"/batches/{id}/approved.zip").text
        assert "no image to review" in client.post(f"/batches/{id}/rows/0", json={"decision": "approve"}).text


def test_a_restart_goes_on_with_a_batch_and_keeps_its_subjects_and_approvals(app_in):
    first, second = HashPainter(gate := Gate(2)), HashPainter()
    with client_of(app := app_in(generator=first)) as client:
        app.state.service.library.add("mug", swatch())
        id = client.post("/batches/cross", data={"prompts": "@each a\n@each b\n@each c", "subjects": "mug"}).json()[
            "id"
        ]
        client.post(f"/batches/{id}/start")
        assert gate.reached.wait(60)
        client.post(f"/batches/{id}/rows/0", json={"decision": "approve"})
        app.state.service.library.add("mug", swatch("blue"), replace=True)
        app.state.service.closing.set()
        time.sleep(0.2)  # for the task to hear of it
        gate.opened.set()
    with client_of(app_in(generator=second)) as client:
        assert settled(client, id) == ["approved", "satisfied", "satisfied"]
        assert len(first.calls) + len(second.calls) == 3 and second.calls[-1][0].references == [swatch()]
        assert "1 of 3 approved" in client.get("/batches").text and "@mug" in client.get("/subjects").text


def test_a_rejection_starts_no_row_of_a_batch_that_was_stopped(app_in):
    with client_of(app_in(generator=(painter := HashPainter(gate := Gate(2))))) as client:
        id = upload(client, mugs(4), MUG).json()["id"]
        client.post(f"/batches/{id}/start")
        assert gate.reached.wait(60)
        client.post(f"/batches/{id}/stop")
        time.sleep(0.2)
        gate.opened.set()
        assert settled(client, id)[2:] == ["pending"] * 2
        painter.calls.clear()
        client.post(f"/batches/{id}/rows/0", json={"decision": "reject", "note": "add a lid"})
        assert settled(client, id)[2:] == ["pending"] * 2
        assert [transcript.evaluation.instruction for transcript, _ in painter.calls] == ["add a lid"]


def grow(batch, rows):
    """Make a finished batch of one row into one of many, which share its run."""
    board = batch.board
    [shot], [outcome], image = board.listing.shots, board.outcomes.values(), board.folder.image("m0").read_bytes()
    shots = [replace(shot, id=f"m{n}") for n in range(rows)]
    Listing(shots).save(board.folder.path)
    with (board.folder.path / "ledger/0.jsonl").open("a") as ledger:
        for each in shots[1:]:
            ledger.write(json.dumps(vars(replace(outcome, id=each.id))) + "\n")
            (board.folder.path / f"images/{each.id}.png").write_bytes(image)


def test_reviewing_five_thousand_rows_opens_only_the_files_of_one_page(app_in, monkeypatch):
    with client_of(app := app_in()) as client:
        id = upload(client, mugs(1), MUG).json()["id"]
        client.post(f"/batches/{id}/start")
        settled(client, id)
        grow(StoredBatch.open(app.state.service, id), 5000)
        touched, stat = [], Path.stat
        monkeypatch.setattr(Path, "stat", lambda path, **options: touched.append(path) or stat(path, **options))
        assert client.post(f"/batches/{id}/rows/4999", json={"decision": "approve"}).status_code == 204
        page = client.get(f"/batches/{id}", params={"show": "review", "page": 208}).text
        assert re.findall('id="row-(\\d+)', page) == [str(n) for n in range(207 * PAGE, 208 * PAGE)]
        assert "Download 1 approved" in page and len(touched) < 40 * PAGE
