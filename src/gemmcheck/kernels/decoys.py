"""Decoy inputs, which keep a kernel from passing on an answer that an earlier launch left behind.

Rotating the rows of A and the columns of B rotates D, so a decoy's output is judged by the problem's own
reference. The rotation is random, so no buffer, workspace or file can hold that output beforehand.
"""

import secrets
from collections.abc import Mapping

import numpy as np

from gemmcheck.formats.catalog import Array
from gemmcheck.problems.problem import Problem, Scaling


def random_rotation(problem: Problem) -> tuple[int, int]:
    """By how many rows and columns to rotate D. An axis that cannot be rotated gets 0."""
    return _random_shift(problem.m, problem.a_scale), _random_shift(problem.n, problem.b_scale)


def rotated(problem: Problem, tensors: Mapping[str, Array], rotation: tuple[int, int]) -> dict[str, Array]:
    """The inputs whose output is `np.roll(d, rotation, (-2, -1))`."""
    moved = dict(tensors)
    for axis, size, shift, other in ((-2, problem.m, rotation[0], "b"), (-1, problem.n, rotation[1], "a")):
        for name, tensor in moved.items():
            if shift and tensor.ndim >= -axis and name.partition("_")[0] != other:
                moved[name] = np.roll(tensor, shift * tensor.shape[axis] // size, axis)
    return moved


def _random_shift(size: int, scaling: Scaling | None) -> int:
    """Rows that share a scale move together."""
    step = (scaling and scaling.rows) or 1
    return step * (1 + secrets.randbelow(size // step - 1)) if size > step and size % step == 0 else 0
