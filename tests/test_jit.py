"""The cache of compiled code, when it is damaged or cannot be written; and threads that are cut short."""

import errno
import runpy
import subprocess
import sys
import threading

import pytest
from numba.core import caching, config

from gemmcheck import jit

SOURCE = "from gemmcheck.jit import compiled\n@compiled\ndef twice(x):\n    return 2 * x\n"


@pytest.fixture
def compilations(tmp_path, monkeypatch):
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "doubling.py").write_text(SOURCE)

    def call(*values):
        """How many of these calls a new process would have to compile."""
        twice = runpy.run_module("doubling", run_name=__name__)["twice"]
        assert [twice(value) for value in values] == [2 * value for value in values]
        return len(values) - sum(twice.stats.cache_hits.values())

    return call


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize(
    "damage",
    [lambda x: b"", lambda x: x[: len(x) // 2], lambda x: x[:100] + bytes(len(x) - 200) + x[-100:]],
    ids=["empty", "cut", "zeroed"],
)
def test_a_damaged_file_is_rebuilt(compilations, tmp_path, suffix, damage):
    assert compilations(3) == 1
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    assert [compilations(3), compilations(3)] == [1, 0]


def test_another_signatures_code_is_never_run(compilations, tmp_path):
    compilations(3, 0.25)
    first, second = sorted(tmp_path.rglob("*.nbc"))
    second.write_bytes(first.read_bytes())
    assert compilations(3, 0.25) == 1


@pytest.mark.parametrize(
    ("owner", "method"),
    [(caching.IndexDataCacheFile, "_open_for_write"), (caching._CacheLocator, "ensure_cache_path")],
    ids=["full disk", "no writable folder"],
)
def test_a_cache_that_cannot_be_written_is_bypassed(compilations, monkeypatch, owner, method):
    def refuse(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(owner, method, refuse)
    assert [compilations(3), compilations(3)] == [1, 1]


def test_generating_inputs_and_running_real_kernels_need_no_numba():
    code = "import sys, gemmcheck.stages.outputs; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_an_interrupt_is_not_lost_behind_an_earlier_tasks_error(monkeypatch):
    monkeypatch.setattr(jit, "thread_count", lambda: 2)
    both = threading.Barrier(2, timeout=60)

    def fail(error):
        both.wait()
        raise error

    with pytest.raises(KeyboardInterrupt):
        jit.in_threads(fail, [ValueError, KeyboardInterrupt])


def test_tasks_are_done_while_python_ends():
    code = "import atexit; from gemmcheck import jit; jit.thread_count = lambda: 2;"
    code += " atexit.register(lambda: print(jit.in_threads(abs, [-1, -2])))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[1, 2]\n"
