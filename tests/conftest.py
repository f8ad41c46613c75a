from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of public sample data beside the checkout. Tests that need it skip where it is absent."""
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "samples").is_dir():
        pytest.skip("the public sample data is not beside this checkout")
    return folder


@pytest.fixture
def torch_is_found(monkeypatch):
    """For tests that name the kernel `torch` and never run it."""
    monkeypatch.setattr("gemmcheck.kernels.fingerprint.find_spec", lambda x: x == "torch" or find_spec(x))
