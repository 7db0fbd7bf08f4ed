import copy
import inspect
from unittest.mock import create_autospec

import pytest

from vacot_agent.backends import Generator, LanguageReasoner, Reasoner
from vacot_agent.backends.wrapper import Wrapper, unwrapped
from vacot_agent.sprites.backends import Painter

METHODS = [
    (role, name)
    for role in (Generator, Reasoner, LanguageReasoner)
    for name, _ in inspect.getmembers(role, inspect.isfunction)
    if not name.startswith("_")
]


@pytest.mark.parametrize(("role", "name"), METHODS)
def test_every_protocol_method_is_forwarded(role, name):
    backend = create_autospec(role, instance=True)
    arguments = [object() for _ in inspect.signature(getattr(role, name)).parameters][1:]
    assert getattr(Wrapper(backend), name)(*arguments) is getattr(backend, name).return_value
    getattr(backend, name).assert_called_once_with(*arguments)


def test_the_real_backend_and_its_config_are_found_under_any_wrappers():
    painter = Painter()
    twice = copy.copy(Wrapper(Wrapper(painter)))
    assert unwrapped(twice) is unwrapped(painter) is painter and twice.config is painter.config
    assert not hasattr(twice, "layout")
