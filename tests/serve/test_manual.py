from tests.serve.support import serving
from tests.test_docs import blocks_of
from vacot_agent.serve import create_app


def test_the_api_pages_snippets_run_against_nano(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    with serving(create_app("nano", "server")) as url:
        for text in (text for kind, text in blocks_of("docs/api.md") if kind == "python"):
            exec(text.replace("http://127.0.0.1:8420", url), names)
    assert names["png"].startswith(b"\x89PNG") and names["picture"].vacot["checks"] and names["job"].status == "done"
