from collections import Counter
from itertools import islice
from random import Random

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from tests.conformance import CASES, error, fresh_pipeline, picture, pipeline, tensors_of
from tests.fakes import plain
from tests.training.tiny import dataset
from vacot_agent import ConfigError, build_graph, load_image
from vacot_agent.backends.bagel.backend import Bagel, BagelConfig
from vacot_agent.backends.bagel.encoder import Part, split_parts
from vacot_agent.backends.bagel.pipeline import guidance_branches
from vacot_agent.backends.protocols import Generator
from vacot_agent.layouts import TrainedLayout
from vacot_agent.layouts.trained import write_checklist, write_evaluation
from vacot_agent.training import forward as packed
from vacot_agent.training import tree
from vacot_agent.training.data.examples import read_examples
from vacot_agent.training.data.samples import drop_context, samples_of
from vacot_agent.training.forward import PackedModel, SpanReader, nodes_of
from vacot_agent.training.sft.packing import Packer, Packing
from vacot_agent.training.sft.train import pack_losses
from vacot_agent.training.tree import Tree
from vacot_agent.transcript import Answer, Segment


def case_tree(sample, measure):
    grown, context = Tree(measure), []
    for entry in sample:
        [parts] = split_parts([[Segment("prompt", entry.get("text") or load_image(picture(entry["image"])))]])
        if "t" in entry:
            grown.add_noisy(context, parts[0], entry["t"])
            continue
        grown.add_text(context, parts[0]) if entry.get("loss") else grown.add_path(context + parts)
        context += parts
    return grown


@pytest.mark.parametrize(
    ("small", "device"), [(0, "cpu"), (768, "cpu"), pytest.param(0, "cuda", marks=pytest.mark.gpu)]
)
def test_the_train_conformance_case(monkeypatch, small, device):
    monkeypatch.setattr(tree, "SMALL", small)
    monkeypatch.setattr(packed, "LOGIT_ROWS", 32)
    case, expected, pipe = CASES["train"]["packed_three"], tensors_of("packed_three"), fresh_pipeline(device=device)
    model, reader = pipe.model.requires_grad_(), SpanReader(pipe.encoder)
    model.language_model.model.activation_checkpointing = not small
    pack, seen = [case_tree(sample, reader.measure) for sample in case["samples"]], []
    model.register_forward_pre_hook(lambda _, args: seen.append(args[0]))
    spans = reader([node.part for node in nodes_of(pack)])
    ce, mse = pack_losses(PackedModel(model), pack, spans, expected["target_noise"].chunk(3))
    (ce.mean() + mse.mean()).backward()
    assert seen[0].positions[seen[0].to_sequence].tolist() == expected["position_ids"].tolist()
    assert max(error(ce, expected["ce"]), error(mse, expected["mse"])) < 2e-5
    norms = {name: model.get_parameter(name).grad.norm().item() for name in case["grad_norms"]}
    assert norms == pytest.approx(case["grad_norms"], rel=1e-4)


@pytest.mark.parametrize("latents", [True, False])
def test_the_tokens_trained_on_are_the_tokens_seen_at_inference(tmp_path, latents):
    """The graph replays an example: the teacher's replies, and its images."""
    example = next(e for e in read_examples(dataset()) if not e.negatives[0].evaluation.satisfied)
    example = example.model_copy(update={"negatives": example.negatives[:1]})
    judged, layout, pipe, contexts = (
        [*example.negatives, example.target],
        TrainedLayout(reason_on_latents=latents),
        pipeline(),
        [],
    )
    replies = iter([write_checklist(example.checklist), *(write_evaluation(one.evaluation) for one in judged)])
    images = (load_image(dataset() / one.image.file) for one in judged)

    class Replay(Bagel):
        choose_size = Generator.choose_size

        def answer(self, questions):
            contexts.append([*questions[0].segments, Segment("question", reply := next(replies))])
            return [Answer(reply)]

        def generate(self, transcript, size, seeds):
            contexts.append(self.layout.image_context(transcript))
            return [next(images)]

    references = [dataset() / image.file for image in example.references]
    build_graph(plain(tmp_path), generator=Replay(BagelConfig(layout=layout), pipe)).invoke(
        {"prompt": example.prompt, "images": references, "size": (96, 48)}
    )

    def tokens(spans):
        return tuple(
            (span.kind, *span.ids, None if span.values is None else round(span.values.sum().item(), 1))
            for span in spans
        )

    reader = SpanReader(pipe.encoder)
    [[grown]] = Packer(
        [(example, dataset())], layout, Packing(text_dropout=0, image_dropout=0), reader.measure, 0, None
    ).fit(range(1))
    paths = [
        [*grown.ancestors(n), *[n] * node.supervised] for n, node in enumerate(grown.nodes) if node.supervised or node.t
    ]
    taught = Counter(tokens(reader([grown.nodes[n].part for n in path])) for path in paths)
    assert taught.total() == 5
    assert taught == Counter(tokens(pipe.encoder(parts)) for parts in split_parts(contexts))


def test_only_images_lose_context_and_only_as_guidance_does():
    rng, kinds, branches = Random(0), set(), Counter()
    for sample in (s for example in read_examples(dataset()) for s in samples_of(example, dataset(), TrainedLayout())):
        kinds.add((sample.kind, *(isinstance(lesson.target, str) for lesson in sample.lessons)))
        for lesson in sample.lessons * 5:
            context = drop_context(lesson, 0.3, 0.3, rng).context
            options = [[id(segment) for segment in branch] for branch in guidance_branches(lesson.context)]
            branches[isinstance(lesson.target, str), options.index([id(segment) for segment in context])] += 1
    assert kinds == {("planning", True, False), ("correction", True, False), ("approval", True)}
    assert branches.keys() == {(True, 0), (False, 0), (False, 1), (False, 2)}


def packer(tokens, seed=0, report=lambda *_: None):
    examples = [(example, dataset()) for example in read_examples(dataset())]
    return Packer(
        examples, TrainedLayout(), Packing(tokens=tokens), SpanReader(pipeline().encoder).measure, seed, report
    )


@settings(max_examples=12)
@given(st.integers(200, 2500), st.integers(0, 99))
def test_every_sample_is_packed_within_the_budget_or_reported(tokens, seed):
    reported = []
    packs = packer(tokens, seed, lambda *sample: reported.append(sample)).fit(range(10))
    assert all(sum(tree.length for tree in pack) <= tokens for pack in packs)
    assert all(length > tokens for *_, length in reported)
    left_out = sum(kind != "approval" for _, kind, _ in reported)
    drawn = sum(node.t is not None for pack in packs for node in nodes_of(pack))
    assert drawn + left_out == sum(
        node.t is not None for pack in packer(10**6).fit(range(10)) for node in nodes_of(pack)
    )


def test_a_cursor_continues_the_stream():
    stream = list(islice(packer(150_000).packs(), 6))
    assert stream[-1][0][0] > 0
    for before, after in ((1, 2), (4, 5)):
        assert nodes_of(next(packer(150_000).packs(stream[before][0]))[1]) == nodes_of(stream[after][1])


def test_a_budget_that_nothing_fits_is_an_error():
    with pytest.raises(ConfigError, match="no sample fits"):
        next(packer(10).packs())


def test_a_full_pack_makes_no_dense_mask_and_no_full_logits():
    from torch._subclasses import FakeTensorMode

    from vacot_agent.backends.bagel.decoder import DecoderConfig
    from vacot_agent.backends.bagel.model import Architecture, BagelModel, VisionConfig
    from vacot_agent.backends.bagel.tokens import Span

    grown, largest = Tree(lambda part: 2000 if part.kind == "text" else 4098), [0]
    parts = [Part("latent" if n % 2 else "text", str(n), "") for n in range(11)]
    for n in range(0, 11, 2):
        grown.add_text(parts[:n], parts[n])

    class Largest(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            largest.append(result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    with torch.device("meta"):
        model = BagelModel(Architecture(DecoderConfig(152064, 64, 64, 1, 1, 1), VisionConfig(16, 16, 1, 1)))
    with FakeTensorMode(allow_non_fake_inputs=True):
        model.to_empty(device="cpu")
        spans = [
            Span("text", [1] * 2000) if p.kind == "text" else Span("latent", (1, 2), torch.empty(4096, 64), (64, 64))
            for p in parts
        ]
        with Largest():
            entropy, _ = PackedModel(model)([grown], spans)
    assert (grown.length, len(entropy)) == (32_490, 6 * 1999)
    assert max(largest) == packed.LOGIT_ROWS * 152064 < 32_490**2 / 6
