"""Where matrices lie in memory: element (row, column, batch) is at row + column·ld + batch·stride."""

from dataclasses import dataclass

from gemmcheck.problems.problem import Problem


@dataclass(frozen=True)
class Storage:
    """A column-major matrix as stored, measured in elements."""

    rows: int
    columns: int
    ld: int
    stride: int
    transposed: bool  # whether the stored matrix is the transpose of the one in the product


def storage_of(problem: Problem, name: str) -> Storage:
    """The storage of `a`, `b`, `c` or `d`, packed where the problem leaves it open."""
    m, n, k = problem.m, problem.n, problem.k
    rows, columns, operation, ld, stride = {
        "a": (m, k, problem.layout[0], problem.lda, problem.stride_a),
        "b": (k, n, problem.layout[1], problem.ldb, problem.stride_b),
        "c": (m, n, "N", problem.ldc, problem.stride_c),
        "d": (m, n, "N", problem.ldd, problem.stride_d),
    }[name]
    transposed = operation != "N"
    if transposed:
        rows, columns = columns, rows
    ld = rows if ld is None else ld
    return Storage(rows, columns, ld, ld * columns if stride is None else stride, transposed)
