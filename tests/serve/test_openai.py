"""The official client against the real server, on loopback."""

import base64
import io
import time

import openai
import pytest
from PIL import Image

from tests.fakes import HashPainter, ScriptedJudge, swatch
from tests.serve.support import TOKEN, Gate, make_app, serving, upload
from vacot_agent.backends.sizes import SizeRule
from vacot_agent.errors import BackendError, Refusal
from vacot_agent.images import png_bytes


class Painter(HashPainter):
    def choose_size(self, requested, shape, references):
        return SizeRule((64, 64), 16, 128).choose(requested, shape)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder, painter = tmp_path_factory.mktemp("openai") / "server", Painter()
    app = make_app(folder, token=TOKEN, generator=painter, reasoner=ScriptedJudge([True]))
    with serving(app) as url, openai.OpenAI(base_url=f"{url}/v1", api_key=TOKEN, timeout=60) as client:
        yield client, painter, app.state.service


@pytest.fixture
def sdk(served):
    served[1].before = lambda: None
    served[1].calls.clear()
    return served[0]


def opened(picture):
    return Image.open(io.BytesIO(base64.b64decode(picture.b64_json)))


def file(image):
    return "picture.png", png_bytes(image), "image/png"


def test_images_are_generated_with_their_verdicts(sdk):
    assert [model.id for model in sdk.models.list()] == ["vacot"] == [sdk.models.retrieve("a/b").id]
    reply = sdk.images.generate(
        model="gpt-image-1", prompt="a cat", n=2, size="auto", quality="auto", background="auto"
    )
    assert len({picture.b64_json for picture in reply.data}) == 2 and reply.size == "64x64"
    assert reply.data[0].vacot["checks"][0]["verdict"]["passed"] and reply.usage.total_tokens == 24
    [event] = sdk.images.generate(prompt="a cat", stream=True, output_format="webp", size=None)
    assert (event.type, opened(event).format) == ("image_generation.completed", "WEBP")


def test_a_size_that_the_model_cannot_draw_is_served_all_the_same(sdk, served, monkeypatch):
    for size, drawn in {"128x64": (128, 64), "1024x1024": (64, 64)}.items():
        [picture] = sdk.images.generate(prompt="a cat", size=size).data
        assert "{}x{}".format(*opened(picture).size) == size and served[2].job(picture.vacot["job"]).size == drawn
    reply = sdk.images.generate(prompt="a cat", size="1536x1024")
    assert reply.size == "80x48" and "not cut to 1536x1024" in reply.data[0].vacot["notes"][0]


def test_pictures_come_as_one_file_as_many_or_as_json(sdk, served):
    red, blue = file(swatch("red")), file(swatch("blue"))
    sdk.images.edit(prompt="image_1 in a hat", image=red)
    sdk.images.edit(prompt="Image 1 and Image 2", image=[red, blue], response_format="b64_json", n=1)
    sdk.images.edit(prompt="image_1", images=[{"image_url": upload("blue")}])
    colors = [[image.getpixel((0, 0)) for image in transcript.references] for transcript, _ in served[1].calls]
    assert colors == [[(255, 0, 0)], [(255, 0, 0), (0, 0, 255)], [(0, 0, 255)]]


def test_a_masked_edit_is_made_though_the_picture_passes_and_changes_only_its_hole(sdk):
    mask = Image.new("RGBA", (128, 128), "white")
    mask.paste((0, 0, 0, 0), (64, 0, 128, 128))
    [picture] = sdk.images.edit(prompt="add a hat", image=file(swatch("red", (128, 128))), mask=file(mask)).data
    assert opened(picture).crop((0, 0, 64, 128)).getcolors() == [(64 * 128, (255, 0, 0))]
    assert opened(picture).getpixel((110, 64)) != (255, 0, 0)


def test_errors_have_openais_shape_and_a_failed_job_is_not_bought_again(sdk, served):
    with pytest.raises(openai.AuthenticationError):
        sdk.with_options(api_key="wrong").models.list()
    for mistake in ({"n": 11}, {"background": "transparent"}, {"size": "big"}):
        with pytest.raises(openai.BadRequestError) as caught:
            sdk.images.generate(prompt="a cat", **mistake)
        assert [caught.value.param] == list(mistake) and caught.value.type == "invalid_request_error"
    asked = []
    for fault, code in ((BackendError("it broke"), "backend_error"), (Refusal("not that"), "moderation_blocked")):

        def fail(fault=fault):
            asked.append(fault)
            raise fault

        served[1].before = fail
        with pytest.raises(openai.APIStatusError, match=str(fault)) as caught:
            sdk.images.generate(prompt="a cat")
        assert caught.value.code == code
    assert len(asked) == 2
    with pytest.raises(openai.BadRequestError, match="not that"):  # and the picture is not handed back as if edited
        sdk.images.edit(prompt="a hat", image=file(swatch()), mask=file(swatch("white")))


def test_a_client_that_hangs_up_cancels_its_jobs_unless_it_has_a_key(sdk, served):
    _, painter, service = served
    painter.before = gate = Gate()
    key = {"extra_headers": {"Idempotency-Key": "cat"}}
    for options in (key, {}):
        with pytest.raises(openai.APITimeoutError):
            sdk.with_options(timeout=1, max_retries=0).images.generate(prompt="a slow cat", **options)
    deadline = time.monotonic() + 30
    while not service.queue.history(search="slow", status="cancelled").jobs and time.monotonic() < deadline:
        time.sleep(0.05)
    gate.opened.set()
    assert sdk.images.generate(prompt="a slow cat", **key).data and len(painter.calls) == 1
    assert [job.status for job in service.queue.history(search="slow").jobs] == ["cancelled", "done"]
