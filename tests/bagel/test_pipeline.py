import re
from collections import Counter
from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.conformance import error, fresh_pipeline, picture, pipeline
from tests.fakes import plain
from vacot_agent import BackendError, RequestError, build_graph, load_image
from vacot_agent.backends.bagel.backend import Bagel, BagelConfig
from vacot_agent.backends.bagel.pipeline import guidance_branches
from vacot_agent.backends.bagel.sampler import Guidance
from vacot_agent.checklist import PROMPT_ITEM, Evaluation, Item, Verdict
from vacot_agent.layouts import StockLayout, TrainedLayout
from vacot_agent.layouts.trained import checklist_form, evaluation_form
from vacot_agent.transcript import Question, Segment, Transcript

A, B, C = (load_image(picture(f"{name}.png")) for name in "abc")
QUICK = {"height": 32, "width": 48, "num_inference_steps": 2, "output_type": "latent"}


def seeded(seed):
    return torch.Generator().manual_seed(seed)


def passes_of(pipe):
    """Each forward pass's (ids, ViT tokens, latent tokens, t)."""
    passes = []

    def record(_, args):
        tokens = args[0]
        counts = (0 if values is None else len(values) for values in (tokens.vit, tokens.latents))
        passes.append((tokens.ids.tolist(), *counts, tokens.t.tolist()))

    pipe.model.register_forward_pre_hook(record)
    return passes


@pytest.mark.parametrize("renorm", ["global", "channel", "text_channel"])
def test_a_batch_equals_its_images_alone(renorm):
    prompts, options = [[A, "one"], [B, C, "two"]], {**QUICK, "cfg_renorm_type": renorm}
    batch = pipeline()(prompts, num_images_per_prompt=2, generator=[seeded(n) for n in range(4)], **options).images
    for n in range(4):
        assert error(batch[n], pipeline()(prompts[n // 2], generator=seeded(n), **options).images[0]) < 1e-5


def test_a_callback_can_replace_the_latents():
    def zero(pipe, step, t, tensors):
        return {"latents": tensors["latents"] * (step == 0)}

    assert not pipeline()("a cat", callback_on_step_end=zero, **QUICK).images.any()


def test_shrink_never_enlarges():
    v = torch.ones(1, 2, 64)
    assert torch.allclose(Guidance(2, 1, (0, 1), "global", 0)([v, 1.5 * v]), 0.5 * v)


@pytest.mark.parametrize(("inputs", "rows"), [(["text"], 2), ([A, "text"], 3), (["text", A], 2), ([A], 2)])
def test_equal_branches_are_computed_once_and_in_one_pass(inputs, rows):
    passes = passes_of(pipe := fresh_pipeline())
    pipe(inputs, **QUICK)
    assert [latents for _, _, latents, t in passes if any(t)] == [rows * 6] * 2


@pytest.mark.parametrize("gib", [0, 1e-4, 1])
def test_the_cache_is_bounded_and_changes_no_bit(gib):
    pipe = fresh_pipeline(cache_gib=gib)
    pipe([A, C, "another"], **QUICK)
    warm = pipe([A, B, "text"], generator=seeded(0), **QUICK).images
    assert torch.equal(warm, fresh_pipeline()([A, B, "text"], generator=seeded(0), **QUICK).images)
    assert pipe.cache.entries.currsize <= gib * 2**30


@pytest.mark.parametrize(("layout", "prefills"), [("stock", 2), ("trained", 1)])
def test_a_run_encodes_each_reference_once(tmp_path, layout, prefills):
    class NeverSatisfied(Bagel):
        def evaluate(self, transcript):
            verdicts = super().evaluate(transcript).verdicts
            return Evaluation(verdicts=[Verdict(passed=False)] * len(verdicts))

    pipe, encoded = fresh_pipeline(), Counter()
    passes = passes_of(pipe)
    pipe.vae.encoder.register_forward_pre_hook(lambda _, args: encoded.update([("vae", args[0].shape[-2:])]))
    pipe.model.connector.register_forward_pre_hook(lambda _, args: encoded.update([("vit", args[0].shape[1])]))
    backend = NeverSatisfied(BagelConfig(layout=layout, num_inference_steps=2), pipe)
    graph = build_graph(plain(tmp_path, candidates=2, max_edits=1, plan=False), generator=backend)
    request = {"prompt": "image_1 and image_2", "images": [A, A.rotate(180)], "size": "48x48", "seed": 0}
    out = graph.invoke(request)
    assert len(out["rounds"]) == 2
    assert (encoded["vae", (64, 96)], encoded["vit", 24]) == (2, 2)
    assert sum(latents == 24 for _, _, latents, _ in passes) == 2
    assert sum(vit == 24 for _, vit, _, _ in passes) == 2 * prefills


EDIT = Transcript(
    "the prompt",
    [A, B],
    [Item(check_type="style", source="image_2"), PROMPT_ITEM],
    C,
    Evaluation(verdicts=[Verdict(passed=False), Verdict(passed=True)], instruction="fix it"),
)
FIRST = replace(EDIT, current=None, evaluation=None)
PLAN, VERDICT = "style: image_2 -> the whole image", "-> fail\n-> pass\nedit: fix it"


@pytest.mark.parametrize(
    ("layout", "transcript", "whole", "text_free"),
    [
        (StockLayout(), FIRST, [A, B, "the prompt"], [A, B]),
        (StockLayout(), EDIT, [A, B, "the prompt", C, "fix it"], [A, B, "the prompt", C]),
        (TrainedLayout(), FIRST, [A, B, "the prompt", PLAN], [A, B]),
        (TrainedLayout(), EDIT, [A, B, "the prompt", PLAN, C, VERDICT], [A, B, "the prompt", PLAN, C]),
    ],
)
def test_the_tokens_of_each_guidance_branch(layout, transcript, whole, text_free):
    pipe, image_free = pipeline(), [part for part in whole if isinstance(part, str)]
    branches = pipe.cache.contexts(guidance_branches(layout.image_context(transcript)))
    for branch, expected in zip(branches, (whole, text_free, image_free), strict=True):
        [plain] = pipe.cache.contexts(guidance_branches(expected)[:1])
        assert [block.key for block in branch] == [block.key for block in plain]


def test_a_reply_ends_at_im_end():
    pipe = fresh_pipeline()
    free = pipe.generate_text([A, "what?"], 6).token_ids
    head, stop = pipe.model.language_model.lm_head.weight, next(token for token in free if token != free[0])
    head[pipe.tokenizer.im_end] = head[stop] * 1.001
    assert pipe.generate_text([A, "what?"], 6).token_ids == free[: free.index(stop)]


def test_questions_in_a_batch_get_the_answers_that_they_get_alone():
    form = re.compile(r"I say [a-z ]{3,12}, and so (yes|no)\.")
    contexts = [[A, "one"], [A, "a longer one"], [A, B, "three"], ["four"]]
    questions = [Question([Segment("question", part) for part in context], form) for context in contexts]
    for together, question in zip(pipeline().answer(questions), questions, strict=True):
        [alone] = pipeline().answer([question])
        assert together.text == alone.text
        assert [p for _, p in together.logprobs] == pytest.approx([p for _, p in alone.logprobs], abs=1e-4)


def test_forced_tokens_cost_no_pass():
    passes = passes_of(pipe := fresh_pipeline())
    [answer] = pipe.answer([Question([Segment("question", "?")], re.compile("The verdict is: (7|8), and that is all"))])
    assert answer.output_tokens > 20
    assert len(passes) == 2  # the question, and then the one choice


@settings(max_examples=4)
@given(st.text(min_size=1, max_size=20), st.integers(1, 2))
def test_replies_are_valid_by_construction(text, count):
    questions = [Question([Segment("question", text)], form(count)) for form in (checklist_form, evaluation_form)]
    for question, answer in zip(questions, pipeline().answer(questions), strict=True):
        assert question.fault(answer.text) is None


@pytest.mark.parametrize("weight", ["language_model.lm_head.weight", "llm2vae.bias"])
def test_numbers_that_are_not_finite_raise(weight):
    pipe = fresh_pipeline()
    pipe.model.get_parameter(weight)[0] = torch.nan
    with pytest.raises(BackendError, match="not finite"):
        pipe("a cat", **QUICK) if "vae" in weight else pipe.answer(
            [Question([Segment("question", "?")], evaluation_form(1))]
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"height": 50}, "nearest size is 48x48"),
        ({"width": 2048}, "up to 1024"),
        ({"cfg_text_scal": 2}, "did you mean 'cfg_text_scale'"),
        ({"num_inference_steps": 0}, "num_inference_steps"),
        ({"latents": torch.zeros(1, 5, 64)}, "latents are"),
        ({"output_type": "png"}, "output_type"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(RequestError, match=message):
        pipeline()("a cat", **QUICK | options)
