"""All the tensors of a problem."""

import math

import numpy as np

from gemmcheck.formats.catalog import FORMATS, Array
from gemmcheck.formats.rounding import encode
from gemmcheck.operation.terms import KERNEL_TERMS, TERMS
from gemmcheck.problems.problem import Problem, Scaling
from gemmcheck.problems.recipe_names import POSITIONAL, RECIPES
from gemmcheck.problems.recipes import positional, random

_POWERS_OF_TWO = np.array([0.125, 0.25, 0.5, 1.0])  # MX scales
_EIGHTHS = np.outer([0.25, 0.5], np.arange(8, 16) / 8).ravel()  # every other scale, in [0.25, 1)
_LARGEST_SHIFT = 6  # beyond it, too few E4M3 values are left


def generate(problem: Problem) -> dict[str, Array]:
    """Tensors named as `gemmcheck.check` names them. The batch axis is there unless batch is 1."""
    tensors = {}
    for name, shift in zip("ab", _shifts(problem), strict=True):
        in_scales = _shifts_scales(problem, name)
        tensors[name] = _matrix(problem, name, 0 if in_scales else shift)
        if scaling := problem.scaling_of(name):
            tensors[f"{name}_scale"] = _scales(problem, f"{name}_scale", scaling, shift if in_scales else 0)
    if problem.beta:
        tensors["c"] = _matrix(problem, "c")
    if problem.batch == 1:
        tensors = {name: tensor[0] if tensor.ndim == 3 else tensor for name, tensor in tensors.items()}
    return tensors | _epilogue_terms(problem)


def _stream(problem: Problem, name: str) -> np.random.PCG64:
    return random.stream(problem.recipe, RECIPES[problem.recipe], problem.seed, name)


def _addend_recipe(problem: Problem) -> str:
    """The recipe of C and the bias, where the problem's own says nothing of them."""
    if problem.recipe in ("wide", "hpl"):
        return "uniform"
    return "integers" if problem.recipe in POSITIONAL else problem.recipe


def _matrix(problem: Problem, name: str, shift: int = 0) -> Array:
    format, storage = problem.format_of(name), problem.storage_of(name)
    batch = min(problem.batch, 1) if storage.stride == 0 else problem.batch
    shape = (batch, *problem.shape_of(name))
    if problem.recipe in POSITIONAL and (name, problem.recipe) != ("c", "trig"):
        values = positional.fill(problem.recipe, name, format, storage, batch)
    elif problem.recipe == "wide" and name != "c":
        values = random.draw_wide(format, shape, _stream(problem, name), k_axis=2 if name == "a" else 1)
    else:
        recipe = _addend_recipe(problem) if name == "c" else problem.recipe
        values = random.draw(recipe, format, shape, _stream(problem, name), shift)
    return np.broadcast_to(values, (problem.batch, *shape[1:]))


def _scales(problem: Problem, name: str, scaling: Scaling, shift: int) -> Array:
    shape = (problem.batch, *problem.shape_of(name)) if scaling.block else problem.shape_of(name)
    values = (_POWERS_OF_TWO if scaling.format == "e8m0" else _EIGHTHS) * 2.0**-shift
    return random.pick(encode(values, FORMATS[scaling.format]), shape, _stream(problem, name))


def _epilogue_terms(problem: Problem) -> dict[str, Array]:
    def factors(name: str, shape: tuple[int, ...] = ()) -> Array:
        return random.pick(_EIGHTHS.astype(np.float32), shape, _stream(problem, name))

    terms = {}
    if problem.alpha_vector or problem.alpha != 1:
        vector = factors("alpha", problem.shape_of("alpha_vector")) if problem.alpha_vector else 1
        terms["alpha"] = np.float64(problem.alpha) * vector
    if problem.beta:
        terms["beta"] = np.float64(problem.beta) * (factors("c_scale") if problem.c_scale else 1)
    for name in filter(KERNEL_TERMS.__contains__, problem.tensors):
        if TERMS[name].shape in ("scalar", "vector"):
            shape = problem.shape_of(name)
            if TERMS[name].role == "addend":
                recipe, format = _addend_recipe(problem), problem.format_of(name)
                terms[name] = random.draw(recipe, format, shape, _stream(problem, name))
            else:
                terms[name] = factors(name, shape)
    return {name: np.asarray(term) for name, term in terms.items()}


def _shifts_scales(problem: Problem, name: str) -> bool:
    """Whether an operand is made smaller through its scales, or else through its elements."""
    scaling = problem.scaling_of(name)
    return scaling is not None and scaling.format != "e4m3"


def _shifts(problem: Problem) -> list[int]:
    """The powers of two that A and B are divided by, so that sums stay within half of D's range."""
    recipe, k, output = problem.recipe, problem.k, problem.format_of("d")
    if recipe in POSITIONAL or recipe == "wide" or output.bits > 16:
        return [0, 0]
    a, b = (np.abs(random.levels(recipe, format)).max() for format in problem.input_formats)
    if recipe == "positive":
        reach = a * b * (k / 4 + 2 * math.sqrt(k))
    else:  # six standard deviations
        reach = a * b * math.sqrt(k) * {"uniform": 2, "normal": 0.5, "integers": 3}[recipe]
    excess = max(0, math.frexp(2 * abs(problem.alpha) * float(reach) / output.largest)[1])
    halves, shifts = ((excess + 1) // 2, excess // 2), []
    for name, format, shift in zip("ab", problem.input_formats, halves, strict=True):
        room = _LARGEST_SHIFT if format.kind == "float" and format.bits >= 8 else 0
        shifts.append(shift if _shifts_scales(problem, name) else min(shift, room))
    return shifts
