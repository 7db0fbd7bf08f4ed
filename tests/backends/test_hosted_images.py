from dataclasses import replace

import pytest

from tests.backends.server import Reply, candidate, encoded, error, gemini_image, picture
from tests.backends.support import KEY, REQUEST, TO_EDIT, A, B, C, hearing, make
from vacot_agent.backends.remote.openai_images import OpenAIGenerator
from vacot_agent.errors import BackendError, RequestError
from vacot_agent.transcript import Transcript

SIZE = (64, 64)
EDIT = (
    "Edit image 3: Use the hat in image 2.\nKeep everything else in image 3 as it is. "
    "It was made for this: the dog in image 1 wears the hat in image 2"
)


def draw(server, kind, transcript=REQUEST, size=SIZE, **more):
    [image] = make("generator", server.config(kind, **more)).generate(transcript, size, [2**31 + 5])
    return image


@pytest.mark.parametrize(("kind", "written"), [("openai", 1000), ("gemini", 1007)])
def test_an_edit_uploads_the_references_and_then_the_image(server, kind, written):
    with hearing() as heard:
        draw(server, kind, TO_EDIT)
    [request] = server.requests
    assert [image.tobytes() for image in request.images] == [image.tobytes() for image in (A, B, C)]
    assert (request.body.get("prompt") or request.body["contents"][0]["parts"][-1]["text"]) == EDIT
    assert (heard.usage.input_tokens, heard.usage.output_tokens) == (50, written)


@pytest.mark.parametrize("kind", ["openai", "gemini"])
def test_an_image_is_handed_over_before_the_next_can_fail(server, kind):
    server.script = [server.work, error(400, "no")]
    images = make("generator", server.config(kind)).generate(REQUEST, SIZE, [1, 2])
    assert next(images).size == SIZE
    with pytest.raises(BackendError):
        next(images)


def test_openai_generates_without_references_and_edits_with_them(server):
    draw(server, "openai", Transcript("a dog"))
    draw(server, "openai", image_name="Picture $n", extra_body={"num_inference_steps": 8})
    plain, edit = server.requests
    assert (plain.path, edit.path) == ("/v1/images/generations", "/v1/images/edits")
    assert edit.body == {
        "model": "some-model",
        "prompt": "the dog in Picture 1 wears the hat in Picture 2",
        "size": "64x64",
        "seed": "5",
        "num_inference_steps": "8",
    }


def test_openais_own_service_is_sent_no_seed(server, monkeypatch):
    monkeypatch.setattr(OpenAIGenerator, "provider", replace(OpenAIGenerator.provider, url=f"{server.url}/v1"))
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    draw(server, "openai", quality="low")
    assert set(server.requests[0].body) == {"model", "prompt", "size", "quality"}


@pytest.mark.parametrize(
    ("kind", "size", "references", "message"),
    [
        ("openai", (512, 512), 1, "nearest size is 816x816"),
        ("openai", (1000, 1000), 1, "nearest size is 1008x1008"),
        ("openai", (3200, 800), 1, "nearest size is 2784x928"),
        ("openai", None, 16, "takes up to 15 references, not 16"),
        ("gemini", (1000, 500), 1, "nearest size is 943x530"),
        ("gemini", None, 14, "takes up to 13 references, not 14"),
    ],
)
def test_a_request_beyond_the_service_is_refused_beforehand(kind, size, references, message):
    with pytest.raises(RequestError, match=message):
        make("generator", {"kind": kind, "model": "m"}).choose_size(size, None, references)


def test_openai_draws_a_panorama_as_wide_as_it_can():
    width, height = make("generator", {"kind": "openai", "model": "m"}).choose_size(None, (5000, 500), 1)
    assert width == 3 * height


def test_gemini_is_asked_for_a_shape_and_a_tier(server):
    assert draw(server, "gemini", size=(1920, 1080)).size == (1920, 1080)
    assert server.requests[0].path == "/v1/models/some-model:generateContent"
    assert server.requests[0].body["generationConfig"]["imageConfig"] == {"aspectRatio": "16:9", "imageSize": "2K"}


def test_geminis_drafts_are_passed_over_and_an_odd_shape_is_not_cropped(server):
    final = picture((64, 32), 2)
    server.script = [candidate(gemini_image(A), {"text": "Here."}, gemini_image(final), gemini_image(B, thought=True))]
    assert draw(server, "gemini").tobytes() == final.tobytes()


@pytest.mark.parametrize(
    ("kind", "reply", "message"),
    [
        (
            "gemini",
            Reply({"promptFeedback": {"blockReason": "SAFETY"}}),
            r"blocked the prompt or its images \(SAFETY\)",
        ),
        ("gemini", candidate(reason="IMAGE_SAFETY"), r"stopped without an image \(IMAGE_SAFETY\)"),
        ("gemini", candidate(gemini_image(A, thought=True), reason="MAX_TOKENS"), r"\(MAX_TOKENS\)"),
        ("gemini", candidate({"text": "I cannot draw that."}), "in words, with no image: I cannot draw that."),
        ("gemini", Reply({}), "sent an empty reply"),
        ("openai", Reply({"data": []}), "sent no image$"),
        ("openai", Reply({"data": [{"url": "/files/1.png"}]}), "links are not followed"),
        ("openai", Reply({"data": [{"b64_json": encoded(A)[:200]}]}), "an image that cannot be read"),
    ],
)
def test_failures_that_arrive_as_http_200(server, kind, reply, message):
    server.script = [reply]
    with pytest.raises(BackendError, match=message):
        draw(server, kind)
    assert len(server.requests) == 1
