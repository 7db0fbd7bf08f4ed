import pytest

from tests.serve.support import client_of, make_app


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "server"


@pytest.fixture
def client(folder):
    with client_of(make_app(folder)) as client:
        yield client
