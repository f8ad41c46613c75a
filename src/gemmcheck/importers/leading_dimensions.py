"""Leading dimensions and strides as hipblaslt-bench and TensileLite take them: never below packed."""

from collections.abc import Mapping

from gemmcheck.problems.problem import Problem
from gemmcheck.problems.type_names import Fields


def padded_storage(fields: Fields, asked: Mapping[str, int], *, keep_strides: bool) -> Fields:
    """The lds and strides in `asked`, raised to the packed layout of the problem in `fields`.

    With `keep_strides`, shorter strides stay, such as the 0 that shares a matrix between batches.
    """
    if not asked:
        return {}
    problem = Problem(**fields)
    storage: Fields = {}
    for name in "abcd":
        packed = problem.storage_of(name)
        ld = storage[f"ld{name}"] = max(packed.rows, asked.get(f"ld{name}", 0))
        stride = asked.get(f"stride_{name}", -1)
        if stride >= (0 if keep_strides else ld * packed.columns):
            storage[f"stride_{name}"] = stride
    return storage
