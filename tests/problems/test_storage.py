from dataclasses import replace

from gemmcheck.problems.problem import Problem
from gemmcheck.problems.storage import Storage, storage_of

PROBLEM = Problem(m=2, n=3, k=5, a_format="f16", b_format="f16", d_format="f16")


def test_packed_storage_follows_the_layout():
    assert storage_of(PROBLEM, "a") == Storage(2, 5, 2, 10, False)
    assert storage_of(PROBLEM, "b") == Storage(5, 3, 5, 15, False)
    transposed = replace(PROBLEM, layout="TT")
    assert storage_of(transposed, "a") == Storage(5, 2, 5, 10, True)
    assert storage_of(transposed, "b") == Storage(3, 5, 3, 15, True)
    assert storage_of(transposed, "d") == Storage(2, 3, 2, 6, False)


def test_the_default_stride_includes_padding_and_a_stated_zero_is_kept():
    padded = replace(PROBLEM, batch=2, ldc=8, stride_d=0)
    assert storage_of(padded, "c") == Storage(2, 3, 8, 24, False)
    assert storage_of(padded, "d") == Storage(2, 3, 2, 0, False)
