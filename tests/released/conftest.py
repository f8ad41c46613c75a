"""A working folder as release 0.1.0 left it. make.sh tells what is in it."""

import tarfile
from pathlib import Path

import pytest

from tests.audit.conftest import gemmcheck

__all__ = ["gemmcheck"]
ARCHIVE = Path(__file__).with_name("0.1.0.tar.xz")
REASON = "1.1 no longer splits k"


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
