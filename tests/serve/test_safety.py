import asyncio
import io
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.commands import vacot
from tests.fakes import swatch
from tests.serve.support import REQUEST, TOKEN, client_of, finish, make_app, upload
from vacot_agent.images import data_url
from vacot_agent.serve.errors import LONGEST, safe_line
from vacot_agent.serve.listening import listen

JUNK = "QUJD" * 5000


def test_with_no_token_only_loopback_names_and_peers_are_answered(folder):
    app = make_app(folder)
    hosts = {"localhost:1": 200, "127.0.0.1": 200, "[::1]:8420": 200, "rebound.test:8420": 403, "": 403}
    hosts |= {"localhost.rebound.test": 403, "127.0.0.1.rebound.test": 403}
    assert {host: client_of(app).get("/api/jobs", headers={"host": host}).status_code for host in hosts} == hosts
    assert client_of(app, client=("192.0.2.7", 1)).get("/api/jobs").status_code == 403


@pytest.mark.parametrize(
    ("headers", "reads", "writes"),
    [
        ({"origin": "http://127.0.0.1:8420"}, 200, 202),
        ({"origin": "https://behind-a-proxy.test", "sec-fetch-site": "same-origin"}, 200, 202),
        ({"origin": "http://127.0.0.1:3000"}, 403, 403),
        ({"origin": "null"}, 403, 403),
        ({"origin": "http://["}, 403, 403),
        ({"sec-fetch-site": "same-site", "sec-fetch-dest": "image"}, 403, 403),
        ({"sec-fetch-site": "cross-site", "sec-fetch-dest": "iframe"}, 403, 403),
        ({"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}, 200, 403),
    ],
)
def test_another_site_can_only_link_here(folder, headers, reads, writes):
    client = client_of(make_app(folder), headers=headers)
    replies = client.get("/api/jobs"), client.post("/api/jobs", json=REQUEST)
    assert [reply.status_code for reply in replies] == [reads, writes]
    assert all("access-control-allow-origin" not in reply.headers for reply in replies)


def test_a_token_guards_every_route_and_a_browser_gives_it_once(folder):
    app = make_app(folder, token=TOKEN)
    client = client_of(app, base_url="http://studio.test", client=("192.0.2.7", 1), follow_redirects=False)
    for path, methods in app.openapi()["paths"].items():
        for method in methods:
            status = client.request(method, re.sub(r"{\w+}", "x", path)).status_code
            assert (status == 401) == (path != "/health"), path
    for wrong in ("Bearer", f"Bearer {TOKEN}x", f"Basic {TOKEN}", "Bearer é".encode()):
        assert client.get("/api/jobs", headers={"authorization": wrong}).status_code == 401
    assert client.get("/api/jobs", headers={"authorization": f"Bearer {TOKEN}"}).status_code == 200
    assert 'name="token"' in client.get("/?token=wrong", headers={"accept": "text/html"}).text
    signed = client.get(f"http://studio.test//other.test/docs?token={TOKEN}")
    assert signed.headers["location"] == "/other.test/docs" and TOKEN not in str(signed.headers)
    assert "HttpOnly" in signed.headers["set-cookie"] and client.get("/api/jobs").status_code == 200
    assert client.post("/api/jobs", json=REQUEST, headers={"origin": "http://studio.test:81"}).status_code == 403


def test_no_field_takes_a_path_or_a_url(client, tmp_path, folder):
    swatch().save(photo := tmp_path / "private.png")
    job, waiting = finish(client)["id"], finish(client, review=["rounds"])["id"]
    for name in (str(photo), photo.as_uri(), f"dog={photo}", "http://127.0.0.1:8420/health", f"data:,{photo}"):
        bodies = [
            ("/api/jobs", REQUEST | {"images": [name]}),
            ("/api/jobs", REQUEST | {"images": name}),
            ("/api/jobs", REQUEST | {"images": {"dog": name}}),
            ("/api/jobs", REQUEST | {"start_image": name}),
            ("/api/jobs", REQUEST | {"start_image": upload(), "mask": name}),
            ("/api/jobs", REQUEST | {"checklist": name}),
            ("/api/jobs", REQUEST | {"loop": {"verify": name}}),
            ("/api/jobs", REQUEST | {"run_dir": name}),
            ("/api/jobs", {"kind": "check", "prompt": "a dog", "image": name}),
            ("/api/jobs", {"kind": "refine", "job": job, "edit": "a hat", "mask": name}),
            ("/api/jobs", {"kind": "refine", "job": name, "edit": "a hat"}),
            (f"/api/jobs/{waiting}/review", {"action": "edit", "instruction": "a hat", "mask": name}),
            ("/api/subjects", {"name": "dog", "photos": [name]}),
            ("/api/subjects", {"name": "../dog", "photos": [upload()]}),
            ("/v1/images/edits", {"prompt": "a dog", "images": [{"image_url": name}]}),
        ]
        assert [body for path, body in bodies if client.post(path, json=body).status_code != 400] == []
        assert client.post("/v1/images/edits", data={"prompt": "a dog", "image": name}).status_code == 400
    assert len(list((folder / "jobs").iterdir())) == 2


def test_ids_stay_in_their_folder_and_no_reply_has_a_path(client, tmp_path, folder):
    job, other = finish(client), finish(client)
    swatch().save(folder / "final.png")
    names = ["config.yaml", "trace.jsonl", "..%2F..%2Ffinal.png", f"..%2F{other['id']}%2Ffinal.png", "%00.png"]
    paths = [f"/api/jobs/{job['id']}/files/{name}" for name in (*names, str(folder / "final.png"))]
    paths += ["/api/jobs/%2E%2E/files/final.png", "/api/subjects/%2E%2E", "/api/subjects/%2E%2E/photos/1"]
    replies = list(map(client.get, paths))
    assert {reply.status_code for reply in replies} == {404} == {client.delete("/api/jobs/%2E%2E").status_code}
    (folder / "jobs" / other["id"] / "run.json").write_text("{")
    shown = ["/api/jobs", "/api/server", job["report"], f"/api/jobs/{job['id']}/events", f"/api/jobs/{other['id']}"]
    assert [reply.url for reply in (*replies, *map(client.get, shown)) if tmp_path.name in reply.text] == []


def test_errors_are_short_and_never_echo_a_picture(client):
    junk = f"data:image/png;base64,{JUNK}"
    mistakes = [{key: value} for key in ("prompt", "size", "seed", "mask", "kind", "loop") for value in (junk, [junk])]
    mistakes += [{"images": [junk]}, {junk: 1}, {"images": {junk: 1}}, {"checklist": [{junk: junk}]}]
    replies = [client.post("/api/jobs", json=REQUEST | mistake) for mistake in mistakes]
    replies.append(
        client.post("/api/jobs", content=f'{{"images": ["{junk}', headers={"content-type": "application/json"})
    )
    replies.append(client.post("/api/jobs", files={"image": b"\x89PNG" + JUNK.encode()}))
    assert {reply.status_code for reply in replies} == {400}
    assert [reply.text for reply in replies if "QUJDQUJD" in reply.text or len(reply.text) > 600] == []


@given(st.text(), st.text())
def test_a_safe_line_is_short_and_has_no_folder(before, after):
    line = safe_line(f"{before} /home/someone/runs/a.png {after}")
    assert len(line) <= LONGEST and "someone" not in line and "\n" not in line and line.encode()


def test_a_small_file_of_very_many_pixels_is_refused_unread(client):
    Image.new("1", (9000, 8000)).save(file := io.BytesIO(), "PNG")
    reply = client.post("/api/jobs", json=REQUEST | {"images": [data_url(file.getvalue())]})
    assert reply.json()["error"]["param"] == "images.0" and "pixels" in reply.text


@pytest.mark.parametrize(
    ("path", "type"), [("/api/jobs", b"application/json"), ("/v1/images/edits", b"multipart/form-data; boundary=b")]
)
def test_an_upload_is_cut_off_at_the_limit_whatever_length_it_claims(folder, path, type):
    app, sent, replies = make_app(folder, max_body=10_000), [], []
    assert client_of(app).post(path, content=b"x" * 10_001).json()["error"]["code"] == "too_large"

    async def receive():
        start = b'--b\r\nContent-Disposition: form-data; name="image"; filename="a"\r\n\r\n'
        sent.append(b"x" * 1000 if sent else start)
        return {"type": "http.request", "body": sent[-1], "more_body": len(sent) < 1000}

    async def send(message):
        replies.append(message)

    headers = [(b"host", b"localhost"), (b"content-type", type)]
    asyncio.run(
        app({"type": "http", "method": "POST", "path": path, "query_string": b"", "headers": headers}, receive, send)
    )
    assert (replies[0]["status"], len(sent)) == (413, 11)


def test_the_api_page_loads_only_from_this_server(client):
    links = re.findall(r"(?:src|href)=\"([^\"]+)", client.get("/docs").text)
    assert len(links) == 3 and all(link.startswith("/") and client.get(link).is_success for link in links)


def test_the_command_refuses_an_unsafe_or_impossible_start(tmp_path, monkeypatch):
    monkeypatch.delenv("VACOT_TOKEN", raising=False)
    monkeypatch.setattr("vacot_agent.serve.listening.run_server", lambda *_: pytest.fail("it started"))
    (tmp_path / "mine.txt").touch()
    with listen("127.0.0.1", 0) as taken:
        cases = {
            "cannot listen": ["--port", taken.getsockname()[1]],
            "at least 16": ["--port", 0, "--token", "secret"],
            "needs `prices`": ["--port", 0, "--budget", "cost=5"],
            "holds other files": ["--port", 0],
        }
        for words, options in cases.items():
            result = vacot("serve", "--config", "nano", "--out", tmp_path, *options)
            assert result.exit_code == 2 and words in result.output
    monkeypatch.setattr("vacot_agent.serve.listening.listen", lambda *_: pytest.fail("it listened"))
    assert "needs a token" in vacot("serve", "--host", "0.0.0.0").output
