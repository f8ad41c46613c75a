import pytest

from tests.resident.pretending import pretended_gpu


@pytest.fixture
def gpu(monkeypatch):
    return pretended_gpu(monkeypatch)
