"""A GEMM to be checked, described without its data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gemmcheck.errors import InputError, require_one_of
from gemmcheck.formats.catalog import (
    FLAVOURS,
    FORMATS,
    TILE_SIDES,
    USUAL_BLOCK,
    Format,
    format_named,
    is_block_length,
)
from gemmcheck.matrix_units.compute import COMPUTE_MODES, REDUCTIONS, require_compute_fits
from gemmcheck.operation.functions import require_activation
from gemmcheck.operation.sizes import require_checkable_size
from gemmcheck.operation.terms import TERMS
from gemmcheck.problems.recipe_names import RECIPES, recipe_fits

LAYOUTS = ("NN", "NT", "TN", "TT")
STORAGE_FIELDS = ("lda", "ldb", "ldc", "ldd", "stride_a", "stride_b", "stride_c", "stride_d")
_COMPLEX = frozenset({"c64", "c128"})
_ELEMENTS = (*FLAVOURS, *(name for name in FORMATS if name not in ("tf32", "e8m0")))


@dataclass(frozen=True)
class Scaling:
    """One scale per `rows` × `block` elements: rows of A or columns of B, by steps of k. None spans all."""

    format: str
    rows: int | None = None
    block: int | None = None

    def __post_init__(self) -> None:
        require_one_of("scale format", self.format, ("f32", *USUAL_BLOCK))
        for name in ("rows", "block"):
            if getattr(self, name) is not None:
                _require_count(f"a scale's {name}", getattr(self, name), least=1)
        # Only these can be told from a scale's shape, which is all that a tensor file records.
        per_row = self.rows == 1 and (self.block is None or is_block_length(self.block, self.format))
        if not (per_row or (self.rows == self.block and self.block in (None, *TILE_SIDES))):
            raise InputError(
                f"no {self.format} scale spans {self.rows or 'all'} rows by {self.block or 'all'} along k;"
                " use 1 row by a power of two (16 or more, unless f32), or a square of 16, 32, 64 or 128"
            )

    @property
    def is_in_hardware(self) -> bool:
        """Whether it takes a block-scaled matrix unit. f32 block scales are applied in software."""
        return bool(self.block) and self.format != "f32"

    def grid(self, rows: int, k: int) -> tuple[int, int]:
        """How many scales cover an operand's rows, and its k."""
        return -(-rows // self.rows) if self.rows else 1, -(-k // self.block) if self.block else 1


def _require_count(what: str, value: object, least: int = 0) -> None:
    if type(value) is not int or value < least:
        raise InputError(f"{what} must be a whole number of at least {least}, not {value!r}")


SCALAR = Scaling("f32")
VECTOR = Scaling("f32", rows=1)
MX = Scaling("e8m0", rows=1, block=USUAL_BLOCK["e8m0"])
NVFP4 = Scaling("e4m3", rows=1, block=USUAL_BLOCK["e4m3"])


@dataclass(frozen=True)
class Storage:
    """A column-major matrix, whose element (row, column, batch) is at row + column·ld + batch·stride."""

    rows: int
    columns: int
    ld: int
    stride: int
    transposed: bool  # whether the stored matrix is the transpose of the one in the product


@dataclass(frozen=True, kw_only=True)
class Problem:
    """D = d_scale · activation(alpha · A · B + beta · C + bias), in hipBLASLt's column-major terms.

    Formats are names from the catalog, or `fp8` and `bf8` where the device decides between OCP and FNUZ.
    Fields at their defaults stay out of the id, so a new field must default to the old behaviour.
    """

    m: int
    n: int
    k: int
    batch: int = 1
    a_format: str
    b_format: str
    d_format: str
    layout: str = "NN"  # transA and transB
    compute: str | None = None  # a compute mode, or xf32, which the device decides
    reduction: str | None = None  # bf16, f16
    a_scale: Scaling | None = None
    b_scale: Scaling | None = None
    alpha: float = 1.0
    alpha_vector: bool = False  # a further factor per row of D
    beta: float = 0.0
    c_scale: bool = False  # a further scalar factor on C
    bias: str | None = None  # its format
    bias_per_column: bool = False  # hipBLASLt's bias and alpha vector are per row, unless factor-dim is 1
    activation: str | None = None
    activation_args: tuple[float, ...] = ()
    d_scale: bool = False
    # Storage, in elements. None means packed.
    lda: int | None = None
    ldb: int | None = None
    ldc: int | None = None
    ldd: int | None = None
    stride_a: int | None = None
    stride_b: int | None = None
    stride_c: int | None = None
    stride_d: int | None = None
    recipe: str = "uniform"
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("m", "n", "k", "batch", "seed"):
            _require_count(name, getattr(self, name))
        require_checkable_size(self.batch, self.m, self.n, self.k)
        for name in (self.a_format, self.b_format, self.d_format):
            require_one_of("format", name, _ELEMENTS)
        require_one_of("bias format", self.bias, _ELEMENTS)
        require_one_of("layout", self.layout, LAYOUTS)
        require_one_of("compute", self.compute, (*COMPUTE_MODES, "xf32"))
        require_one_of("reduction", self.reduction, REDUCTIONS)
        require_one_of("recipe", self.recipe, RECIPES)
        if not recipe_fits(self.recipe, self.a_format):
            raise InputError(f"the {self.recipe} recipe is not defined for {self.a_format}")
        self._require_consistent_types()
        require_activation(self.activation, self.activation_args)
        self._normalise_numbers()
        self._normalise_storage()

    def _require_consistent_types(self) -> None:
        formats = (self.a_format, self.b_format, self.d_format)
        if _COMPLEX.intersection(formats) and (len(set(formats)) > 1 or self.activation):
            raise InputError("a complex problem has one type for A, B and D, and no activation")
        if _COMPLEX.intersection(formats) and any(s and s.block for s in (self.a_scale, self.b_scale)):
            raise InputError("a complex problem has no block scales")
        if self.bias in _COMPLEX and self.d_format not in _COMPLEX:
            raise InputError("a real problem has no complex bias")
        require_compute_fits(self.compute, self.a_format, self.b_format)

    def _normalise_numbers(self) -> None:
        """2 and 2.0 are one problem, with one id."""
        for value in (self.alpha, self.beta, *self.activation_args):
            if isinstance(value, bool) or not isinstance(value, int | float) or math.isnan(value):
                raise InputError(f"alpha, beta and activation_args must be numbers, not {value!r}")
        if math.isinf(self.alpha) or math.isinf(self.beta):
            raise InputError("alpha and beta must be finite")
        if self.activation == "silu":
            object.__setattr__(self, "activation", "swish")
        if self.activation in ("swish", "tanh") and set(self.activation_args) == {1}:  # the default
            object.__setattr__(self, "activation_args", ())
        object.__setattr__(self, "alpha", float(self.alpha))
        object.__setattr__(self, "beta", float(self.beta))
        object.__setattr__(self, "activation_args", tuple(map(float, self.activation_args)))

    def _normalise_storage(self) -> None:
        """Packed storage is None however it was stated, and a single matrix has no stride."""
        for name in STORAGE_FIELDS:
            if getattr(self, name) is not None:
                _require_count(name, getattr(self, name))
        for tensor in "abcd":
            storage = self.storage_of(tensor)
            ld, rows = storage.ld, storage.rows
            if ld < rows:
                raise InputError(f"ld{tensor} is {ld}, but {tensor.upper()} is stored with {rows} rows")
            if ld == rows:
                object.__setattr__(self, f"ld{tensor}", None)
            if self.batch <= 1 or storage.stride == ld * storage.columns:
                object.__setattr__(self, f"stride_{tensor}", None)

    @property
    def settings(self) -> dict[str, Any]:
        """The terms that it states, and that its generated inputs don't hold, as keywords."""
        return {name: value for name in TERMS if TERMS[name].is_setting and (value := getattr(self, name))}

    def keywords(self, tensors: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments of `gemmcheck.reference`, from the problem's generated inputs."""
        return {**tensors, **self.settings}

    @property
    def tensors(self) -> list[str]:
        """The names of the tensors that checking an output takes. alpha and beta are the problem's own."""
        terms = (name for name, term in TERMS.items() if not (term.is_setting or term.shape == "number"))
        return ["a", "b", "d", *filter(self._has, terms)]

    def _has(self, name: str) -> bool:
        addend = TERMS[name].multiplies
        return bool(getattr(self, "beta" if name == "c" else name)) and (not addend or self._has(addend))

    def format_of(self, tensor: str) -> Format:
        """The format of one of `tensors`. A factor has the type that sums are computed in."""
        if tensor in ("a", "b", "c", "d"):
            return format_named(getattr(self, f"{tensor}_format", self.d_format))
        stated = getattr(self, tensor)
        if isinstance(stated, Scaling | str):
            return format_named(stated if isinstance(stated, str) else stated.format)
        return FORMATS[self.d_format if self.d_format in ("f64", *_COMPLEX) else "f32"]

    @property
    def input_formats(self) -> tuple[Format, Format]:
        """Of A and B, once a device has settled them."""
        return self.format_of("a"), self.format_of("b")

    def scaling_of(self, operand: str) -> Scaling | None:
        """Of `a` or `b`."""
        return self.a_scale if operand == "a" else self.b_scale

    def shape_of(self, tensor: str) -> tuple[int, ...]:
        """The shape of one of `tensors` as it is in the product, without a batch axis."""
        m, n, k = self.m, self.n, self.k
        shapes = {"a": (m, k), "b": (k, n), "c": (m, n), "d": (m, n)}
        if self.a_scale:
            shapes["a_scale"] = self.a_scale.grid(m, k)
        if self.b_scale:
            shapes["b_scale"] = self.b_scale.grid(n, k)[::-1]
        if tensor in shapes or TERMS[tensor].shape != "vector":
            return shapes.get(tensor, ())
        return (1, n) if self.bias_per_column else (m, 1)

    def storage_of(self, matrix: str) -> Storage:
        """How `a`, `b`, `c` or `d` lies in memory. It is packed where the problem leaves that open."""
        transposed = dict(zip("ab", self.layout, strict=True)).get(matrix) == "T"
        rows, columns = self.shape_of(matrix)[:: -1 if transposed else 1]
        ld, stride = getattr(self, f"ld{matrix}"), getattr(self, f"stride_{matrix}")
        ld = rows if ld is None else ld
        return Storage(rows, columns, ld, ld * columns if stride is None else stride, transposed)
