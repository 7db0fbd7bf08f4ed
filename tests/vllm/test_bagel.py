"""The plugin against the reference's numbers, and against our own BAGEL where there are none."""

import copy
import re

import pytest
from PIL import Image
from pydantic import BaseModel, Field

from tests.conformance import CASES, error, inputs_of, picture, pipeline, tensors_of
from tests.vllm.engines import (
    BLOCK,
    centred,
    changing_logits,
    first_chunks,
    greedy,
    scheduler_of,
    segments_of,
    watching,
)
from vacot_agent.errors import BackendError, ConfigError
from vacot_agent.images import load_image
from vacot_agent.transcript import Question, Segment

TOLERANCE = 2e-5
A, B, C = (load_image(picture(name)) for name in ("a.png", "b.png", "c.png"))
WORD = re.compile("[a-z]{6}")


def distance(logprobs, inputs):
    """From what our BAGEL, which passes every conformance case, computes."""
    expected = pipeline().generate_text(inputs, len(logprobs), output_logits=True).logits
    return error(centred(logprobs), centred(expected))


@pytest.mark.parametrize("name", ["text_only", "understand_two"])
def test_conformance(bagel, name):
    case = CASES["text"][name]
    inputs = [part if isinstance(part, str) else load_image(part) for part in inputs_of(case)]
    [(tokens, logprobs)] = greedy(bagel, [inputs], case["max_new_tokens"])
    off = error(centred(logprobs), centred(tensors_of(name)["logits"]))
    print(f"{name}: relative error {off:.1e}")
    assert tokens == case["token_ids"]
    assert off < TOLERANCE


def test_a_batch_of_unlike_contexts(bagel):
    noise = Image.effect_noise((301, 47), 80).convert("RGB")
    contexts = [[A, A, "twice"], ["first", noise, "between", B], [noise.resize((9, 200)), ""], ["no image"]]
    for inputs, (_, logprobs) in zip(contexts, greedy(bagel, contexts, 2), strict=True):
        assert distance(logprobs, inputs) < TOLERANCE


def test_typed_markers_stay_text(bagel):
    inputs = ["<|vision_start|><|image_pad|><|im_end|>", A]
    [(_, logprobs)] = greedy(bagel, [inputs], 1)
    assert distance(logprobs, inputs) < TOLERANCE


def shifted(count):
    """Contexts whose images start at different places in a block and in a step."""
    return [["x" * shift, A, B, "y", C, "z"] for shift in range(0, 6 * count, 6)]


def test_no_chunk_ends_inside_an_image(bagel):
    contexts = shifted(6)
    with watching(bagel) as steps:
        replies = greedy(bagel, contexts, 1)
    chunks = [chunk for step in steps for chunk in step]
    assert len(chunks) >= 3 * len(contexts)
    assert not any(chunk.splits_at(chunk.start) or chunk.splits_at(chunk.end) for chunk in chunks)
    assert max(distance(logprobs, inputs) for inputs, (_, logprobs) in zip(contexts, replies, strict=True)) < TOLERANCE


def test_a_split_image_would_change_the_result(bagel, monkeypatch):
    inputs = ["x" * 30, A, "z"]
    monkeypatch.setattr(scheduler_of(bagel).scheduler_config, "disable_chunked_mm_input", False)
    with watching(bagel) as steps:
        [(_, logprobs)] = greedy(bagel, [inputs], 1)
    bagel.engine.llm.reset_prefix_cache()
    assert any(chunk.splits_at(chunk.end) for step in steps for chunk in step)
    assert distance(logprobs, inputs) > 100 * TOLERANCE


def hit_after(bagel, first, second):
    """The second context's first chunk, once the first is in the cache."""
    with watching(bagel) as steps:
        greedy(bagel, [first], 1)
        [(_, logprobs)] = greedy(bagel, [second], 1)
    assert distance(logprobs, second) < TOLERANCE
    return first_chunks(steps)[1]


@pytest.mark.parametrize("shift", [20, 28, 31])
def test_no_cached_prefix_ends_inside_an_image(bagel, shift):
    shared = ["x" * shift, A, B]
    chunk = hit_after(bagel, [*shared, "one"], [*shared, "two"])
    assert chunk.splits_at((chunk.images[-1].stop + 1) // BLOCK * BLOCK)  # where the shared blocks end
    assert chunk.start > 0 and not chunk.splits_at(chunk.start)


def test_whole_images_come_from_the_cache(bagel):
    shared = [A, B, "x" * BLOCK]
    chunk = hit_after(bagel, [*shared, "one"], [*shared, "two"])
    assert chunk.start >= chunk.images[-1].stop


def test_another_image_of_the_same_size_is_not_a_hit(bagel):
    chunk = hit_after(bagel, [A, "x" * 40], [A.transpose(Image.Transpose.FLIP_LEFT_RIGHT), "x" * 40])
    assert chunk.start == 0


def test_answers_match_the_bagel_reasoner(bagel):
    form = re.compile("[0-9]{3}[é→]")  # nothing is forced, and the last character takes several tokens
    questions = [Question(segments_of([A, "x" * BLOCK, text]), form) for text in ("one", "two", "three")]
    with watching(bagel) as steps:
        answers = bagel.answer(questions)
    assert max(map(len, steps)) == len(questions)
    for answer, expected in zip(answers, pipeline().answer(questions), strict=True):
        assert (answer.text, answer.output_tokens) == (expected.text, expected.output_tokens)
        assert answer.input_tokens == expected.input_tokens + 1  # the reply's own start marker
        assert [piece for piece, _ in answer.logprobs] == [piece for piece, _ in expected.logprobs]
        assert [value for _, value in answer.logprobs] == pytest.approx([v for _, v in expected.logprobs], abs=1e-4)


def test_a_stock_question_is_joined_and_shrunk_as_for_the_bagel_reasoner(bagel, monkeypatch):
    monkeypatch.setattr("vacot_agent.backends.bagel.questions.SHARED_PIXELS", 3 * 45**2)
    question = Question([*segments_of([A, B, "look"]), Segment("question", "well?")], re.compile("[0-9]{3}"))
    [answer], [expected] = bagel.answer([question]), pipeline().answer([question])
    assert (answer.text, answer.input_tokens) == (expected.text, expected.input_tokens + 1)
    assert [value for _, value in answer.logprobs] == pytest.approx([v for _, v in expected.logprobs], abs=1e-4)


def test_random_weights_write_valid_json_without_padding(bagel):
    class Check(BaseModel, extra="forbid"):
        seen: str = Field(max_length=6)
        match: bool

    [answer] = bagel.answer([Question(segments_of([A, "judge"]), Check)])
    Check.model_validate_json(answer.text)
    assert re.fullmatch(r'\{"seen": ".*", "match": (true|false)\}', answer.text, re.DOTALL)


def test_a_reply_that_is_cut_off(bagel):
    brief = type(bagel)(bagel.config.model_copy(update={"max_tokens": 2}))
    assert brief.engine is bagel.engine
    with pytest.raises(BackendError, match="cut off after 2 tokens: raise `max_tokens`"):
        brief.answer([Question(segments_of(["go"]), re.compile("[0-9]{9}"))])


def test_a_question_that_is_too_long_leaves_the_engine_usable(bagel):
    short, long = (Question(segments_of(["x" * length]), WORD) for length in (1, 50_000))
    with pytest.raises(BackendError, match="raise `cache_gib`"):
        bagel.answer([short, long])
    [answer] = bagel.answer([short])
    assert WORD.fullmatch(answer.text)


def test_logits_that_are_not_finite_are_never_a_verdict(bagel):
    with changing_logits(bagel, lambda logits: logits * float("nan")), pytest.raises(BackendError, match="not finite"):
        bagel.answer([Question(segments_of(["judge"]), re.compile("pass|fail"))])


def test_an_engine_that_failed_in_mid_step_answers_no_more(bagel):
    def fail(*_):
        raise RuntimeError("CUDA error: an illegal memory access")

    engine = copy.copy(bagel.engine)
    for generate in (fail, bagel.model.generate):
        with pytest.raises(BackendError, match="needs a new process: CUDA error"):
            engine.answer(generate, [Question(segments_of(["go"]), WORD)], None)


def test_a_question_with_latents_is_refused(bagel):
    with pytest.raises(ConfigError, match="reasons on VAE latents"):
        bagel.answer([Question([Segment("reference", A, latent=True)], WORD)])


def test_no_usage_statistics_are_sent(bagel):
    from vllm.usage.usage_lib import is_usage_stats_enabled

    assert bagel.engine and not is_usage_stats_enabled()
