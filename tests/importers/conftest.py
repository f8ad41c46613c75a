import pytest

from gemmcheck.importers.suites import load_suite


@pytest.fixture(scope="session")
def load(tmp_path_factory):
    """Saves text as a file, and loads it."""
    folder = tmp_path_factory.mktemp("lists")

    def load(text, name="list.txt", default_type=None):
        (folder / name).write_bytes(text.encode())
        return load_suite(str(folder / name), default_type=default_type)

    return load


@pytest.fixture(scope="session")
def only(load):
    """The one problem of a text."""

    def only(*arguments, **keywords):
        listing = load(*arguments, **keywords)
        assert listing.unsupported == ()
        (problem,) = listing.problems
        return problem

    return only
