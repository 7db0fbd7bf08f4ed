import io
import shutil

import pytest
from PIL import Image

from tests.batch.support import Studio, mugs
from tests.fakes import Fault, HashPainter, swatch
from tests.runs.support import MARKUP, Wordy, chromium, fail_at, run
from vacot_agent.checklist import Crop
from vacot_agent.runs.index import IndexEntry, write_index


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def tab(browser):
    """It notes what a page fetches, and fails the test on any complaint from the browser."""
    tab, complaints = browser.new_page(offline=True), []
    tab.fetched = []
    tab.on("request", lambda request: request.url.startswith("data:") or tab.fetched.append(request.url))
    tab.on("console", lambda message: complaints.append(message.text))
    tab.on("pageerror", complaints.append)
    yield tab
    tab.close()
    assert not complaints


def colour(element, across=0.5):
    shot = Image.open(io.BytesIO(element.screenshot())).convert("RGB")
    return shot.getpixel((int(shot.width * across), shot.height // 2))


def test_a_report_alone_shows_its_pictures_crops_and_comparison(tmp_path, tab):
    reference = swatch("red")
    reference.paste("blue", (16, 0, 32, 32))
    out = run(tmp_path / "run", Wordy(crops=[Crop(box=(0.5, 0, 1, 1), reference=1)]), images=[reference])
    first, second = (Image.open(out["run_dir"] / round.image).getpixel((0, 0)) for round in out["rounds"][:2])
    alone = shutil.move(tmp_path / "run/report.html", tmp_path / "alone.html")
    tab.goto(alone.as_uri())
    assert tab.fetched == [alone.as_uri()]
    assert colour(tab.get_by_label("detected in image_1").first, 0.2) == (0, 0, 255)

    layers = tab.locator(".layers").first
    assert (colour(layers, 0.25), colour(layers, 0.75)) == (first, second)
    tab.get_by_role("slider").first.fill("100")
    assert colour(layers, 0.75) == first
    box = layers.bounding_box()
    tab.mouse.move(box["x"] + box["width"] - 3, box["y"] + box["height"] / 2)
    tab.mouse.down()
    tab.mouse.move(box["x"] + box["width"] / 10, box["y"] + box["height"] / 2, steps=2)
    tab.mouse.up()
    assert colour(layers, 0.25) == second and tab.get_by_role("slider").first.input_value() == "10"

    assert tab.locator("#path .badge").all_inner_texts() == [
        "plan",
        "generate",
        *["evaluate", "edit"] * 2,
        "evaluate",
        "stop",
    ]
    assert tab.locator("#costs .total td").all_inner_texts()[-4:] == ["3", "30", "6", "3"]


def test_words_stay_text_and_fit_a_phone(tmp_path, tab):
    words = MARKUP + "W" * 300
    checklist = [{"check_type": "identity", "source": f"{words} in image_1"}]
    judge, painter = Wordy(instruction=words, reason=words), HashPainter(fail_at(5, words))
    with pytest.raises(Fault):
        run(tmp_path, judge, painter, {"candidates": 2}, prompt=words, checklist=checklist)
    tab.set_viewport_size({"width": 375, "height": 700})
    tab.goto((tmp_path / "report.html").as_uri())
    for place in ("h1", "#fault", "#checklist", "#rounds tbody td", ".candidate", ".edit"):
        assert words in tab.locator(place).first.text_content()
    assert tab.evaluate("[window.ran, document.images.length, document.scripts.length]") == [None, 0, 1]
    assert tab.evaluate("document.documentElement.scrollWidth") <= 375


def test_an_index_of_a_thousand_runs(tmp_path, tab):
    out = run(tmp_path / "a #1?%41")
    entries = [
        IndexEntry(f"shot-{n}", "unsatisfied" if n % 4 else "satisfied", f"mug {n}", values={"score": (n % 500) / 8})
        for n in range(999)
    ]
    entries.append(IndexEntry(MARKUP, MARKUP, MARKUP, out["image"], out["run_dir"], [MARKUP], {"score": None}))
    tab.goto(write_index(tmp_path, MARKUP, entries, MARKUP, {MARKUP: [["task", "mean"], [MARKUP, 0.5]]}).as_uri())
    ids = tab.locator("#runs tbody td:nth-child(2)").all_inner_texts
    assert len(ids()) == 100 and tab.inner_text("#shown") == "1\u2013100 of 1000"
    tab.click("#next")
    assert ids()[0] == "shot-100"
    tab.dblclick("th:has-text('score')")
    assert ids()[:3] == ["shot-499", "shot-498", "shot-998"]
    tab.click("button[data-status=satisfied]")
    tab.fill("input", "MUG 99")
    assert sorted(ids()) == ["shot-992", "shot-996"]

    tab.click("nav button >> nth=0")
    tab.fill("input", "onerror")
    assert ids() == [MARKUP] and tab.evaluate("window.ran") is None
    assert tab.locator("#runs img").evaluate("image => image.decode().then(() => image.naturalWidth)") == 8
    tab.click("#runs a >> nth=1")
    assert tab.inner_text("#status").strip() == "2 of 2 checks fail"


def saved(tab, link):
    with tab.expect_download() as download:
        link.click()
    return download.value.suggested_filename, download.value.path().read_bytes()


def test_a_copy_of_a_report_saves_its_own_pictures_and_links_to_no_others(tmp_path, tab):
    ours, other = run(tmp_path / "ours", size=(900, 300)), run(tmp_path / "other", seed=1)
    tab.goto((ours["run_dir"] / "report.html").as_uri())
    tab.get_by_label("Enlarge image_1").click()
    assert tab.locator("#full").evaluate("link => link.href") == (ours["run_dir"] / "inputs/image_1.png").as_uri()

    tab.goto(shutil.copy(ours["run_dir"] / "report.html", other["run_dir"] / "report.html").as_uri())
    assert saved(tab, tab.get_by_text("Save this image"))[1] == ours["image"].read_bytes()
    tab.get_by_label("Enlarge image_1").press("Enter")
    name, picture = saved(tab, tab.locator("#save"))
    assert (name, Image.open(io.BytesIO(picture)).getpixel((0, 0))) == ("inputs-image_1.png", (255, 0, 0))
    assert tab.locator("a[href]:not([href^='data:'])").count() == 0


def test_a_rows_report_has_its_id_and_leads_back_to_the_index_as_it_was_left(tmp_path, tab):
    studio, rows = Studio(tmp_path), mugs(3)
    rows[1]["id"], rows[2]["images"] = "a/b", ["gone.png"]
    studio.batch(rows, [True, False], {"max_edits": 0}).run()
    index = shutil.move(studio.out, tmp_path / "moved") / "index.html"
    ids = tab.locator("#runs tbody td:nth-child(2)").all_inner_texts
    tab.goto(index.as_uri())
    tab.get_by_role("button", name="needs attention 2").click()
    tab.dblclick("th:has-text('id')")
    assert ids() == ["m2", "a/b"]
    tab.get_by_title("Open the image").click()
    assert tab.url.endswith("/moved/failed/a%252Fb.png")
    tab.go_back()
    tab.locator("#runs td:nth-child(2) a").click()
    assert "Row a/b of a batch" in tab.inner_text("#row")
    tab.go_back()
    tab.reload()
    assert ids() == ["m2", "a/b"]
    tab.locator("#runs td:nth-child(2) a").click()
    tab.get_by_text("All rows").click()
    assert tab.url == index.as_uri()


def test_an_index_keeps_its_page_and_search_and_fits_a_phone(tmp_path, tab):
    entries = [IndexEntry(f"shot-{n}", "error", "mug " * 30, notes=["it fails"], values={"n": n}) for n in range(150)]
    tab.set_viewport_size({"width": 375, "height": 700})
    tab.goto(write_index(tmp_path, "mugs", entries).as_uri())
    tab.fill("input", "mug")
    tab.click("#next")
    tab.reload()
    assert (tab.inner_text("#shown"), tab.input_value("input")) == ("101\u2013150 of 150", "mug")
    for part in (tab.locator(".prompt").first, tab.get_by_text("it fails").first):
        assert part.evaluate("part => part.getBoundingClientRect().right") <= 375
