from dataclasses import replace

from gemmcheck.problems.problem import Problem, Storage

PROBLEM = Problem(m=2, n=3, k=5, a_format="f16", b_format="f16", d_format="f16")


def test_packed_storage_follows_the_layout():
    assert PROBLEM.storage_of("a") == Storage(2, 5, 2, 10, False)
    assert PROBLEM.storage_of("b") == Storage(5, 3, 5, 15, False)
    transposed = replace(PROBLEM, layout="TT")
    assert transposed.storage_of("a") == Storage(5, 2, 5, 10, True)
    assert transposed.storage_of("b") == Storage(3, 5, 3, 15, True)
    assert transposed.storage_of("d") == Storage(2, 3, 2, 6, False)


def test_the_default_stride_includes_padding_and_a_stated_zero_is_kept():
    padded = replace(PROBLEM, batch=2, ldc=8, stride_d=0)
    assert padded.storage_of("c") == Storage(2, 3, 8, 24, False)
    assert padded.storage_of("d") == Storage(2, 3, 2, 0, False)
