"""All the tensors of a problem."""

import math

import numpy as np

from gemmcheck.formats.catalog import FORMATS, Array, Format
from gemmcheck.formats.rounding import encode
from gemmcheck.operation.terms import KERNEL_TERMS, TERMS
from gemmcheck.problems.problem import Problem, Scaling
from gemmcheck.problems.recipe_names import POSITIONAL, RECIPES
from gemmcheck.problems.recipes import positional, random
from gemmcheck.problems.storage import storage_of

_POWERS_OF_TWO = np.array([0.125, 0.25, 0.5, 1.0])  # MX scales
_EIGHTHS = np.outer([0.25, 0.5], np.arange(8, 16) / 8).ravel()  # every other scale, in [0.25, 1)
_LARGEST_SHIFT = 6  # beyond it, too few E4M3 values are left


def generate(problem: Problem) -> dict[str, Array]:
    """Tensors named as `gemmcheck.check` names them. The batch axis is there unless batch is 1."""
    shifts = _shifts(problem)
    tensors = {}
    for name, format, scaling in (
        ("a", FORMATS[problem.a_format], problem.a_scale),
        ("b", FORMATS[problem.b_format], problem.b_scale),
    ):
        in_scales = scaling is not None and scaling.format != "e4m3"
        tensors[name] = _matrix(problem, name, format, 0 if in_scales else shifts[name])
        if scaling:
            tensors[f"{name}_scale"] = _scales(problem, name, scaling, shifts[name] if in_scales else 0)
    if problem.beta:
        tensors["c"] = _matrix(problem, "c", FORMATS[problem.d_format])
    if problem.batch == 1:
        tensors = {name: tensor[0] if tensor.ndim == 3 else tensor for name, tensor in tensors.items()}
    return tensors | _epilogue_terms(problem)


def _stream(problem: Problem, name: str) -> np.random.PCG64:
    return random.stream(problem.recipe, RECIPES[problem.recipe], problem.seed, name)


def _addend_recipe(problem: Problem) -> str:
    """The recipe of C and the bias, where the problem's own says nothing of them."""
    return {"wide": "uniform", "hpl": "uniform"}.get(problem.recipe) or (
        "integers" if problem.recipe in POSITIONAL else problem.recipe
    )


def _matrix(problem: Problem, name: str, format: Format, shift: int = 0) -> Array:
    storage = storage_of(problem, name)
    batch = min(problem.batch, 1) if storage.stride == 0 else problem.batch
    m, n, k = problem.m, problem.n, problem.k
    shape = {"a": (batch, m, k), "b": (batch, k, n), "c": (batch, m, n)}[name]
    if problem.recipe in POSITIONAL and (name, problem.recipe) != ("c", "trig"):
        values = positional.fill(problem.recipe, name, format, storage, batch)
    elif problem.recipe == "wide" and name != "c":
        values = random.draw_wide(format, shape, _stream(problem, name), k_axis=2 if name == "a" else 1)
    else:
        recipe = _addend_recipe(problem) if name == "c" else problem.recipe
        values = random.draw(recipe, format, shape, _stream(problem, name), shift)
    return np.broadcast_to(values, (problem.batch, *shape[1:]))


def _scales(problem: Problem, name: str, scaling: Scaling, shift: int) -> Array:
    rows, blocks = scaling.grid(problem.m if name == "a" else problem.n, problem.k)
    shape: tuple[int, ...] = (rows, blocks) if name == "a" else (blocks, rows)
    if scaling.block:
        shape = (problem.batch, *shape)
    values = (_POWERS_OF_TWO if scaling.format == "e8m0" else _EIGHTHS) * 2.0**-shift
    return random.pick(encode(values, FORMATS[scaling.format]), shape, _stream(problem, f"{name}_scale"))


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


def _shifts(problem: Problem) -> dict[str, int]:
    """The powers of two that A and B are divided by, so that sums stay within half of D's range."""
    if problem.recipe in POSITIONAL or problem.recipe == "wide" or FORMATS[problem.d_format].bits > 16:
        return {"a": 0, "b": 0}
    a, b = (random.levels(problem.recipe, FORMATS[name]) for name in (problem.a_format, problem.b_format))
    largest_product = float(np.abs(a).max() * np.abs(b).max())
    if problem.recipe == "positive":
        reach = largest_product * (problem.k / 4 + 2 * math.sqrt(problem.k))
    else:  # six standard deviations
        reach = (
            largest_product
            * math.sqrt(problem.k)
            * {"uniform": 2, "normal": 0.5, "integers": 3}[problem.recipe]
        )
    excess = max(0, math.frexp(2 * abs(problem.alpha) * reach / FORMATS[problem.d_format].largest)[1])
    shifts = {"a": (excess + 1) // 2, "b": excess // 2}
    for name, format, scaling in (
        ("a", problem.a_format, problem.a_scale),
        ("b", problem.b_format, problem.b_scale),
    ):
        if scaling is None or scaling.format == "e4m3":
            has_room = FORMATS[format].kind == "float" and FORMATS[format].bits >= 8
            shifts[name] = min(shifts[name], _LARGEST_SHIFT if has_room else 0)
    return shifts
