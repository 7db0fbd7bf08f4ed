from random import Random

from PIL import Image

from vacot_agent.checklist import PROMPT_ITEM
from vacot_agent.rewards import Reward, Verifier
from vacot_agent.sprites.judging import plan
from vacot_agent.sprites.mistakes import spoil
from vacot_agent.sprites.sampling import sample_request
from vacot_agent.sprites.world import SIDES, Slot, draw
from vacot_agent.transcript import Transcript

SAMPLES = [sample_request(5, index) for index in range(60)]


def transcript(sample, current=None):
    return Transcript(sample.prompt, sample.references, [*plan(sample.spec), PROMPT_ITEM], current)


def test_the_target_mostly_outscores_a_mistake():
    reward = Reward("sprites")
    pairs = [reward.score(transcript(s), [s.target, draw(spoil(s.spec, Random(0)))]) for s in SAMPLES]
    assert sum(right.total > wrong.total for right, wrong in pairs) >= 0.85 * len(pairs)


def test_a_loan_done_outscores_its_blend_with_the_creatures_own_trait():
    reward, wins = Reward("sprites"), []
    for sample in SAMPLES:
        for role, trait in [(each, loan) for each in sample.spec.brief.roles for loan in each.borrowed]:
            slots, side = list(sample.spec.target.slots), SIDES.index(role.side)
            own = {trait: getattr(sample.spec.creature(role.creature), trait)}
            slots[side] = slots[side]._replace(creature=slots[side].creature._replace(**own))
            blend = Image.blend(sample.target, draw(sample.spec.target._replace(slots=tuple(slots))), 0.2)
            done, blended = reward.score(transcript(sample), [sample.target, blend])
            wins.append(done.total > blended.total)
    assert sum(wins) >= 0.9 * len(wins) > 50


def test_verification_spares_the_target_and_fails_an_empty_scene():
    verifier = Verifier("sprites")
    for sample in SAMPLES:
        empty = draw(sample.spec.target._replace(slots=(Slot(), Slot())))
        assert all(each.verdict.passed is not False for each in verifier.measure(transcript(sample, sample.target)))
        first = verifier.measure(transcript(sample, empty))[0]
        assert first.sure and "missing" in first.verdict.reason
