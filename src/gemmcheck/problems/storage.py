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
    rows, columns = problem.stored_shape(name)
    ld, stride = getattr(problem, f"ld{name}"), getattr(problem, f"stride_{name}")
    transposed = dict(zip("ab", problem.layout, strict=True)).get(name) == "T"
    ld = rows if ld is None else ld
    return Storage(rows, columns, ld, ld * columns if stride is None else stride, transposed)
