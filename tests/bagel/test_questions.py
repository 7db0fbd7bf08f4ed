import math
import re
from contextlib import suppress
from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.conformance import pipeline
from tests.fakes import Fault, swatch
from vacot_agent.backends.bagel import questions
from vacot_agent.backends.bagel.patches import VitSizes
from vacot_agent.backends.bagel.questions import as_bagel_learnt, shrunk_size
from vacot_agent.backends.grammar import Constraint
from vacot_agent.checklist import PROMPT_ITEM, Crop, Item
from vacot_agent.layouts import StockLayout, TrainedLayout
from vacot_agent.layouts.replies import Instruction
from vacot_agent.transcript import Question, Transcript

PUBLISHED = VitSizes((1024, 512), 16, (980, 224), 14)
DOG = Item(check_type="identity", source="the dog in image_1")
CROPS = {DOG: [Crop(box=(0, 0, 0.5, 0.5), reference=number) for number in (1, None)]}


def asked(step, transcript):
    """The segments of a layout's first questions."""
    seen = []

    def ask(some):
        seen.extend(question.segments for question in some)
        raise Fault

    with suppress(Fault):
        step(transcript, ask)
    return seen


def read_at(segments, role=None):
    images = [s for s in segments if not isinstance(s.content, str) and s.role == (role or s.role)]
    return [shrunk_size(segment) or PUBLISHED.usual(segment.content.size) for segment in images]


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(200, 1100), st.integers(200, 1100)), min_size=2, max_size=9))
def test_images_share_the_pixels_and_the_prefix_and_no_text_follows_a_text(sizes):
    *references, current = (swatch(size=size) for size in sizes)
    request = Transcript("a dog", references)
    judged = replace(request, checklist=[DOG, PROMPT_ITEM], current=current, crops=CROPS)
    steps = asked(StockLayout().plan, request)[:1] + asked(StockLayout().evaluate, judged)
    plan, dog, prompt = (as_bagel_learnt(segments, PUBLISHED) for segments in steps)
    assert sum(map(math.prod, read_at(prompt))) <= 2_007_040
    assert sum(map(math.prod, read_at(dog, "close-up"))) <= 2 * 378**2
    assert all(side % 14 == 0 for size in read_at(dog) for side in size)
    assert plan[:-1] == prompt[:-3] and prompt[:-1] == dog[:-5]
    for segments in (plan, dog, prompt):
        assert re.fullmatch("(ti)+t", "".join("t" if isinstance(s.content, str) else "i" for s in segments))
    assert prompt[-1].content.startswith(f"{StockLayout().wording.preamble}\nThe request was")


def test_two_images_keep_their_size_and_four_shrink():
    for count, side in ((1, 980), (3, 700)):
        photo = swatch(size=(1024, 1024))
        [segments] = asked(StockLayout().evaluate, Transcript("a dog", [photo] * count, [PROMPT_ITEM], photo))
        assert read_at(as_bagel_learnt(segments, PUBLISHED)) == [(side, side)] * (count + 1)


def test_the_trained_layout_is_left_as_it_was_trained():
    photo = swatch(size=(1024, 1024))
    [segments] = asked(TrainedLayout().evaluate, Transcript("a dog", [photo] * 4, [DOG, PROMPT_ITEM], photo))
    assert as_bagel_learnt(segments, PUBLISHED) == segments


def test_the_pipeline_reads_the_joined_text_and_the_smaller_images(monkeypatch):
    pipe, photo = pipeline(), swatch(size=(96, 96))
    [segments] = asked(StockLayout().evaluate, Transcript("a dog", [photo], [PROMPT_ITEM], photo))
    question = Question(segments, re.compile("[ab]"))
    texts = [segment.content for segment in segments if isinstance(segment.content, str)]
    words = sum(len(pipe.tokenizer.encode(text)) + 2 for text in (*texts[:2], "\n".join(texts[2:])))
    assert pipe.answer([question])[0].input_tokens == words + 2 * (6 * 6 + 2)
    monkeypatch.setattr(questions, "SHARED_PIXELS", 2 * 45**2)
    assert pipe.answer([question])[0].input_tokens == words + 2 * (3 * 3 + 2)


def test_a_reply_cannot_pad_a_string_with_line_breaks():
    pipe = pipeline()
    for text, allowed in (('a \\"café\\"', True), ("a\\n", False), ("a\\u000a", False)):
        tokens = pipe.tokenizer.encode(f'{{"instruction": "{text}"}}')
        assert (Constraint(pipe.vocabulary, Instruction).matcher.validate_tokens(tokens) == len(tokens)) == allowed
