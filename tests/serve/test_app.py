"""The app in Chromium, against one real server on the practice world's painter and checker."""

import csv
import io
import re
import zipfile
from random import Random
from types import SimpleNamespace

import pytest
from PIL import Image, ImageChops

from tests.runs.support import MARKUP, chromium
from tests.serve.support import Gate, serving
from vacot_agent.backends import report_progress
from vacot_agent.errors import AccessError
from vacot_agent.images import load_image, png_bytes
from vacot_agent.serve import create_app
from vacot_agent.serve.app.samples import PROMPTS, add_samples
from vacot_agent.sprites.backends import Painter, PainterConfig
from vacot_agent.sprites.judging import judge
from vacot_agent.sprites.sampling import random_creature
from vacot_agent.sprites.world import Picture, Slot, draw

expect = pytest.importorskip("playwright.sync_api").expect
PATIENCE = 60_000  # ms


class Hand(Painter):
    """It paints wrongly as often as a test says, and calls `before` halfway through each image."""

    def reset(self, mistakes=0, before=lambda: None):
        self.config, self.before, self.drawn = PainterConfig(mistakes=mistakes), before, 0

    def generate(self, transcript, size, seeds):
        report_progress(2, 4)
        self.before()
        report_progress(3, 4)
        self.drawn += len(seeds)
        return super().generate(transcript, size, seeds)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder, hand = tmp_path_factory.mktemp("app"), Hand()
    config = {"generator": {"kind": "painter"}, "reasoner": {"kind": "checker"}, "subjects": folder / "subjects"}
    app = create_app(config, folder / "server", generator=hand)
    add_samples(app.state.service.library)
    expect.set_options(timeout=PATIENCE)
    with chromium() as browser, serving(app) as url:
        yield SimpleNamespace(url=url, hand=hand, service=app.state.service, context=browser.new_context(base_url=url))


@pytest.fixture
def tab(site):
    """It fails the test on a script's error, a breach of the page's policy, or a request to any other address."""
    site.hand.reset()
    tab, complaints = site.context.new_page(), []
    tab.set_default_timeout(PATIENCE)
    tab.on("pageerror", complaints.append)
    tab.on("console", lambda message: "status of 4" in message.text or complaints.append(message.text))
    tab.on("request", lambda request: site.url in request.url or complaints.append(request.url))
    tab.on("dialog", lambda dialog: dialog.accept())
    yield tab
    tab.close()
    assert not complaints


def creature(seed):
    return draw(Picture("meadow", (Slot(random_creature(Random(seed))),)))


def file(name, content):
    if isinstance(content, str):
        return {"name": name, "mimeType": "text/csv", "buffer": content.encode()}
    return {"name": name, "mimeType": "image/png", "buffer": png_bytes(content)}


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def downloaded(tab, selector):
    with tab.expect_download() as download:
        tab.click(selector)
    return download.value.path().read_bytes()


def unzipped(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    return files, list(csv.DictReader(io.StringIO(files.pop("approved.csv").decode("utf-8-sig"))))


def make(tab, prompt):
    tab.goto("/")
    expect(tab.locator("textarea")).to_be_focused()
    tab.keyboard.insert_text(prompt)
    tab.keyboard.press("Control+Enter")


def test_an_illustrator_defines_two_characters_once_and_makes_six_pages(tab):
    characters = {"bruno": creature(1), "bella": creature(2)}
    tab.goto("/subjects")
    for name, photo in characters.items():
        tab.get_by_label("Name", exact=True).fill(name)
        tab.get_by_label("Add photos").set_input_files(file("sketch.png", photo))
        press(tab, "Add subject")
        expect(tab.get_by_role("article", name=f"@{name}")).to_be_visible()

    pages = [f"@bruno left with the {trait} of @bella, @bella right" for trait in ("ears", "eyes", "mouth", "colour")]
    pages += ["@bruno right, @bella left", "@bruno left, @bella right, in the style of @bella"]
    tab.get_by_role("link", name="Batches").click()
    tab.get_by_label("Prompts One").fill("\n".join(pages))
    press(tab, "Create batch")
    press(tab, "Start")
    press(tab, "Approve all 6 that pass")
    images, table = unzipped(downloaded(tab, "#export"))
    assert list(images) == [row["image"] for row in table] == [f"image-0{number}.png" for number in range(1, 7)]
    for page, image in zip(pages, images.values(), strict=True):
        prompt = page.replace("@bruno", "image_1").replace("@bella", "image_2")
        assert judge(prompt, list(characters.values()), load_image(image)).satisfied


def test_a_shop_makes_sixty_shots_reviews_them_and_exports_the_approved(site, tab):
    scenes = ["image_1 left", "image_1 right"]
    scenes += [f"image_1 {side}, in the style of @{style}" for side in ("left", "right") for style in ("sea", "night")]
    lines = [f'toy{n}-{k},"{scene}",photos/Toy{n}.png,SKU{n}' for n in range(10) for k, scene in enumerate(scenes)]
    tab.goto("/batches")
    tab.get_by_label("The table").set_input_files(file("spring.csv", "\n".join(["id,prompt,images,_sku", *lines])))
    tab.get_by_label("Add the photos").set_input_files([file(f"toy{n}.png", creature(n)) for n in range(10)])
    press(tab, "Upload table")
    expect(tab.locator("#summary")).to_contain_text("0 of 60 made")
    assert site.hand.drawn == 0
    press(tab, "Start")
    expect(tab.locator("#summary [role=status]")).to_have_text("60 of 60 made")

    first, second, third = (tab.locator(f"#row-{number}") for number in range(3))
    expect(third.locator(".sources img")).to_have_count(2)
    first.focus()
    tab.keyboard.press("a")
    expect(first).to_contain_text("Approved")
    tab.keyboard.press("r")
    tab.keyboard.insert_text("give the right one a gold crown")
    tab.keyboard.press("Control+Enter")
    expect(second).to_contain_text("Edited after your note: give the right one a gold crown")
    expect(third).to_be_focused()
    assert site.hand.drawn == 61
    press(tab, "Approve all 59 that pass")
    press(third, "Undo")
    expect(tab.locator("#export")).to_have_text("Download 59 approved")

    images, table = unzipped(downloaded(tab, "#export"))
    assert len(images) == len(table) == 59 and "toy0-2.png" not in images and table[-1]["_sku"] == "SKU9"
    edited = load_image(images["toy0-1.png"])
    assert judge("image_1 right\nmake right hat crown gold", [creature(0)], edited).satisfied
    tab.click("#show-review")
    tab.reload()
    expect(tab.locator(".shot")).to_have_count(1)


def test_subjects_are_crossed_with_prompts_and_a_wrong_key_is_shown(site, tab):
    def refuse():
        raise AccessError("401: wrong key")

    site.hand.reset(before=refuse)
    tab.goto("/batches")
    press(tab, "Fill in an example")
    expect(tab.locator("#count")).to_have_text("9 images")
    press(tab, "Create batch")
    press(tab, "Start")
    expect(tab.locator("#fault")).to_contain_text("401: wrong key")
    site.hand.reset()
    press(tab, "Go on")
    expect(tab.locator("#summary [role=status]")).to_have_text("9 of 9 made")
    expect(tab.get_by_role("article", name="pip-02")).to_contain_text("@pip right with the hat of @crown")


def test_a_job_is_watched_cancelled_and_taken_up_again(site, tab):
    site.hand.reset(before=(gate := Gate()))
    tab.goto("/")
    press(tab, PROMPTS[0])
    press(tab, "Make image")
    expect(tab.locator("#checks")).to_contain_text("to check")
    expect(tab.locator("progress")).to_have_js_property("position", 0.5)
    with tab.expect_response(re.compile("cancel$")):
        press(tab, "Cancel")
    tab.wait_for_timeout(300)  # for the worker to hear of it
    gate.opened.set()
    press(tab, "Go on from here")
    expect(tab.locator("#status")).to_have_text("Every check passed")
    assert load_image(downloaded(tab, "#download")).size == (96, 48)


def test_photos_are_pasted_or_dropped_and_the_checklist_is_edited_first(site, tab):
    tab.goto("/")
    for seed, event in enumerate(["ClipboardEvent('paste', {clipboardData", "DragEvent('drop', {dataTransfer"]):
        script = f"""bytes => {{
            const data = new DataTransfer();
            data.items.add(new File([new Uint8Array(bytes)], "a.png", {{type: "image/png"}}));
            document.body.dispatchEvent(new {event}: data, bubbles: true}}));
        }}"""
        tab.evaluate(script, list(png_bytes(creature(seed))))
    for name, words in (("image_1", "left,"), ("image_2", "right with the hat of"), ("@crown", "")):
        press(tab, name)
        tab.keyboard.insert_text(words)
    tab.get_by_label("Let me edit the checklist first").check()
    press(tab, "Make image")
    tab.locator("#checklist").get_by_role("checkbox").first.uncheck()
    dropped = tab.locator("#checklist .tick").first.inner_text().strip()
    tab.get_by_label("More checks").fill("make left bare")
    assert site.hand.drawn == 0
    press(tab, "Start drawing")
    expect(tab.locator("#refine")).to_be_visible()
    assert "make left bare" in (checks := tab.inner_text("#checks")) and dropped not in checks


def test_an_earlier_round_is_compared_and_refined_inside_a_painted_mask(site, tab):
    site.hand.reset(mistakes=1)
    make(tab, "@pip left, @moss right")
    expect(tab.locator("#refine")).to_be_visible()
    first_job = tab.url
    tab.fill("#refine textarea", "make style night")
    tab.click("#round-1")
    expect(tab.locator("#round-1")).to_have_attribute("aria-current", "true")
    before = load_image(downloaded(tab, "#download"))
    tab.get_by_label("Compare with round 0").click()
    tab.locator(".layers").click(position={"x": 2, "y": 50})
    assert tab.locator(".compare input").input_value() == "0"

    site.hand.reset()
    press(tab, "Paint the area")
    box = tab.locator("canvas").bounding_box()
    tab.mouse.move(box["x"] + box["width"] * 0.1, box["y"] + box["height"] * 0.1)
    tab.mouse.down()
    tab.mouse.move(box["x"] + box["width"] * 0.1, box["y"] + box["height"] * 0.9)
    tab.mouse.up()
    tab.locator("canvas").focus()
    for key in ("ArrowRight", "Space"):
        tab.keyboard.press(key)
    press(tab, "Done")
    press(tab, "Apply")
    expect(tab.locator(".lead")).to_contain_text("from round 1")
    expect(tab.locator("#refine")).to_be_visible()
    changed = ImageChops.difference(before, load_image(downloaded(tab, "#download"))).getbbox()
    assert changed and changed[2] <= 24 and tab.locator(".rounds a").count() == 3
    tab.goto(first_job)
    expect(tab.locator("#branches")).to_contain_text("make style night")


def test_a_picture_from_elsewhere_is_checked_found_in_the_history_and_deleted(tab):
    tab.goto("/check")
    scene = Image.new("RGB", (96, 48))
    for side in (0, 1):
        scene.paste(creature(side), (48 * side, 0))
    tab.get_by_label("What should it show?").fill("image_1 on the left, @luna on the right")
    press(tab, "Check it")
    expect(tab.locator(".problem")).to_have_text("Add the picture to check.")
    tab.get_by_label("Add the picture to check").set_input_files(file("scene.png", scene))
    tab.get_by_label("Add photos to compare").set_input_files(file("one.png", creature(0)))
    press(tab, "Check it")
    expect(tab.locator("#checks li", has_text="image_1")).to_contain_text("pass")
    expect(tab.locator("#checks li", has_text="@luna").first).to_contain_text("fail")
    expect(tab.locator("#refine")).to_be_visible()

    tab.get_by_role("link", name="History").click()
    tab.get_by_role("link", name="Needs attention").click()
    tab.get_by_label("Search").fill("LUNA on the right")
    tab.keyboard.press("Enter")
    tab.wait_for_url(re.compile("LUNA"))
    tab.click(".tile")
    press(tab, "Delete")
    tab.wait_for_url("/history")
    expect(tab.locator("#jobs")).not_to_contain_text("@luna on the right")


def test_words_stay_text_and_every_page_fits_a_phone(site, tab):
    words = MARKUP + "W" * 150
    tab.set_viewport_size({"width": 360, "height": 700})
    make(tab, "@pipp left")
    expect(tab.locator(".problem")).to_contain_text("did you mean '@pip'")
    make(tab, words)
    expect(tab.locator("#broken")).to_be_visible()
    job = tab.url
    site.service.library.add("w" * 40, creature(0), notes=words)
    tab.goto("/batches")
    tab.get_by_label("Prompts One").fill(words)
    press(tab, "Create batch")
    expect(tab.locator(".shot")).to_contain_text(words)
    for address in (tab.url, job, "/history", "/subjects", "/batches", "/check", f"/?prompt={words}"):
        tab.goto(address)
        state = tab.evaluate("[window.ran, document.scripts.length, document.documentElement.scrollWidth]")
        assert state == [None, 1, 360], address
    tab.goto("/subjects")
    press(tab.get_by_role("article", name="w" * 40), "Remove")
    expect(tab.get_by_role("article", name="w" * 40)).to_have_count(0)
