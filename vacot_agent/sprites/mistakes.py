"""The ways in which a weak generator gets a scene wrong."""

from collections.abc import Callable
from random import Random

from vacot_agent.sprites import art
from vacot_agent.sprites.spec import Spec, grant
from vacot_agent.sprites.wishes import ASPECTS
from vacot_agent.sprites.world import DEFAULT_STYLE, HATS, SIDES, TRAITS, Creature, Picture, Slot

Mistake = Callable[[Picture, Spec, Random], Picture]


def spoil(spec: Spec, rng: Random) -> Picture:
    """The target with one to three mistakes. It is always wrong, and adds no held-out identity to the request's."""
    target, given = spec.target, _creatures(spec.target, *spec.references)
    while True:
        scene = target
        [count] = rng.choices((1, 2, 3), (3, 4, 3))
        if spec.instructions and rng.random() < 0.75:
            scene, count = _disobeyed(spec, rng), int(rng.random() < 0.2)
        for mistake in rng.choices(list(MISTAKES), list(MISTAKES.values()), k=count):
            scene = mistake(scene, spec, rng)
        if scene != target and all(creature in given or not creature.held_out for creature in _creatures(scene)):
            return scene


def _disobeyed(spec: Spec, rng: Random) -> Picture:
    """Mostly, the last instruction is ignored. Otherwise one value of any instruction is left out, or is another."""
    if rng.random() < 0.65:
        return spec.earlier.target
    wishes = spec.wishes
    wish = wishes.pop(rng.randrange(len(wishes)))
    if rng.random() < 0.6:
        return spec._replace(instructions=(tuple(wishes),)).target
    return grant(spec.target, wish._replace(value=rng.choice(ASPECTS[wish.aspect])))


def _creatures(*pictures: Picture) -> list[Creature]:
    return [slot.creature for picture in pictures for slot in picture.slots if slot.creature]


def _change(scene: Picture, rng: Random, change: Callable[[Creature, Slot], Slot]) -> Picture:
    """Redraw the slot of one of the creatures."""
    slots = list(scene.slots)
    if occupied := [(index, slot.creature) for index, slot in enumerate(slots) if slot.creature]:
        index, creature = rng.choice(occupied)
        slots[index] = change(creature, slots[index])
    return scene._replace(slots=tuple(slots))


def _set_trait(scene: Picture, rng: Random, trait: str, value: str) -> Picture:
    return _change(scene, rng, lambda creature, slot: Slot(creature._replace(**{trait: value}), slot.hat))


def _wrong_trait(scene: Picture, spec: Spec, rng: Random) -> Picture:
    trait = rng.choice(list(TRAITS))
    return _set_trait(scene, rng, trait, rng.choice(TRAITS[trait]))


def _leaked_trait(scene: Picture, spec: Spec, rng: Random) -> Picture:
    trait = rng.choice(list(TRAITS))
    return _set_trait(scene, rng, trait, getattr(rng.choice(_creatures(*spec.references)), trait))


def _bungled_loan(scene: Picture, spec: Spec, rng: Random) -> Picture:
    """A borrowed trait is left as it was, or comes from the wrong reference."""
    if not (loans := [(SIDES.index(role.side), trait) for role in spec.brief.roles for trait in role.borrowed]):
        return scene
    slots, (index, trait) = list(scene.slots), rng.choice(loans)
    if creature := slots[index].creature:
        value = getattr(rng.choice(_creatures(*spec.references)), trait)
        slots[index] = Slot(creature._replace(**{trait: value}), slots[index].hat)
    return scene._replace(slots=tuple(slots))


def _swapped_sides(scene: Picture, spec: Spec, rng: Random) -> Picture:
    return scene._replace(slots=scene.slots[::-1])


def _missing_creature(scene: Picture, spec: Spec, rng: Random) -> Picture:
    return _change(scene, rng, lambda creature, slot: Slot())


def _other_creature(scene: Picture, spec: Spec, rng: Random) -> Picture:
    """Some reference's creature, in an empty slot or in another's place."""
    slots, index = list(scene.slots), rng.randrange(len(scene.slots))
    slots[index] = Slot(rng.choice(_creatures(*spec.references)), slots[index].hat)
    return scene._replace(slots=tuple(slots))


def _wrong_hat(scene: Picture, spec: Spec, rng: Random) -> Picture:
    worn = [slot.hat for slot in scene.slots if slot.hat]
    if not worn:
        return scene if rng.random() < 0.7 else _change(scene, rng, lambda one, _: Slot(one, rng.choice(HATS)))
    if rng.random() < 0.2:  # on the wrong head
        swapped = zip(scene.slots, scene.slots[::-1], strict=True)
        return scene._replace(slots=tuple(Slot(a.creature, b.hat) if a.creature else a for a, b in swapped))
    alike = [hat for hat in HATS if (hat.shape == worn[0].shape) != (hat.colour == worn[0].colour)]
    hat = rng.choice(alike) if rng.random() < 0.75 else None
    return scene._replace(slots=tuple(Slot(slot.creature, hat) if slot.hat else slot for slot in scene.slots))


def _wrong_style(scene: Picture, spec: Spec, rng: Random) -> Picture:
    likely = [DEFAULT_STYLE, *(reference.style for reference in spec.references)]
    return scene._replace(style=rng.choice(likely if rng.random() < 0.7 else list(art.STYLES)))


MISTAKES: dict[Mistake, float] = {
    _bungled_loan: 12,
    _wrong_trait: 6,
    _leaked_trait: 6,
    _wrong_style: 6,
    _wrong_hat: 3,
    _other_creature: 3,
    _swapped_sides: 1.5,
    _missing_creature: 0.5,
}
