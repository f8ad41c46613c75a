"""A GEMM to be checked, described without its data."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from gemmcheck.errors import InputError, unknown_name
from gemmcheck.formats.catalog import FLAVOURS, FORMATS, USUAL_BLOCK
from gemmcheck.problems.recipe_names import RECIPES, recipe_fits

LAYOUTS = ("NN", "NT", "TN", "TT")
COMPUTES = ("tf32", "tf32x3", "tf32x1", "fp8_fast")
REDUCTIONS = ("bf16", "f16")
ACTIVATIONS = {"relu": (0,), "gelu": (0,), "swish": (0, 1), "clamp": (2,)}  # how many arguments each takes
STORAGE_FIELDS = ("lda", "ldb", "ldc", "ldd", "stride_a", "stride_b", "stride_c", "stride_d")
TILE_SIDES = (128, 64, 32, 16)  # of the squares that may share a scale
_COMPLEX = frozenset({"c64", "c128"})
_ELEMENTS = (*FLAVOURS, *(name for name in FORMATS if name not in ("tf32", "e8m0")))


@dataclass(frozen=True)
class Scaling:
    """One scale per `rows` × `block` elements: rows of A or columns of B, by steps of k. None spans all."""

    format: str
    rows: int | None = None
    block: int | None = None

    def __post_init__(self) -> None:
        require_one_of("scale format", self.format, ("f32", "e8m0", "e4m3"))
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

    def grid(self, rows: int, k: int) -> tuple[int, int]:
        """How many scales cover an operand's rows, and its k."""
        return -(-rows // self.rows) if self.rows else 1, -(-k // self.block) if self.block else 1


def is_block_length(length: int, scale_format: str) -> bool:
    """A shorter block of 8-bit scales would be padding taken for data."""
    return length.bit_count() == 1 and (length >= 16 or FORMATS[scale_format].bits > 8)


def require_one_of(what: str, name: object, valid: Collection[str]) -> None:
    if name is not None and not (isinstance(name, str) and name in valid):
        raise unknown_name(what, name, valid)


def require_activation(name: str | None, arguments: tuple[float, ...]) -> None:
    require_one_of("activation", name, ACTIVATIONS)
    counts = ACTIVATIONS[name] if name else (0,)
    if len(arguments) not in counts:
        raise InputError(f"activation {name} takes {counts[-1]} activation_args, not {len(arguments)}")


def require_compute_fits(compute: str | None, *formats: str) -> None:
    if compute == "fp8_fast":
        if not all(f in FLAVOURS or (FORMATS[f].bits <= 8 and FORMATS[f].kind == "float") for f in formats):
            raise InputError(
                f"compute=fp8_fast applies to floats of up to 8 bits, not {' and '.join(formats)}"
            )
    elif compute and not {"f32", "c64"}.intersection(formats):
        raise InputError(f"compute={compute} applies to f32 inputs, but these are {' and '.join(formats)}")


def require_checkable_size(batch: int, m: int, n: int, k: int) -> None:
    for what, size, bits in (
        ("steps along k", k, 26),
        ("elements in D", batch * m * n, 32),
        ("elements in A or B", batch * max(m, n) * k, 34),
        ("multiply-adds", batch * m * n * k, 47),
    ):
        if size > 2**bits:
            raise InputError(f"{m}×{n}×{k}, batch {batch}, has {size:,} {what}; the limit is 2^{bits}")


def _require_count(what: str, value: object, least: int = 0) -> None:
    if type(value) is not int or value < least:
        raise InputError(f"{what} must be a whole number of at least {least}, not {value!r}")


SCALAR = Scaling("f32")
VECTOR = Scaling("f32", rows=1)
MX = Scaling("e8m0", rows=1, block=USUAL_BLOCK["e8m0"])
NVFP4 = Scaling("e4m3", rows=1, block=USUAL_BLOCK["e4m3"])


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
    compute: str | None = None  # tf32, tf32x3, tf32x1, fp8_fast; or xf32, which the device decides
    reduction: str | None = None  # bf16, f16
    a_scale: Scaling | None = None
    b_scale: Scaling | None = None
    alpha: float = 1.0
    alpha_vector: bool = False  # a further factor per row of D
    beta: float = 0.0
    c_scale: bool = False  # a further scalar factor on C
    bias: str | None = None  # its format
    bias_per_column: bool = False  # hipBLASLt's bias and alpha vector are per row, unless factor-dim is 1
    activation: str | None = None  # relu, gelu, swish, clamp
    activation_args: tuple[float, ...] = ()  # swish: (beta,); clamp: (low, high)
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
        require_one_of("compute", self.compute, (*COMPUTES, "xf32"))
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
        if self.activation == "swish" and self.activation_args == (1,):  # the default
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
            rows, columns = self.stored_shape(tensor)
            ld = getattr(self, f"ld{tensor}")
            if ld is not None and ld < rows:
                raise InputError(f"ld{tensor} is {ld}, but {tensor.upper()} is stored with {rows} rows")
            if ld == rows:
                object.__setattr__(self, f"ld{tensor}", None)
            if self.batch <= 1 or getattr(self, f"stride_{tensor}") == (ld or rows) * columns:
                object.__setattr__(self, f"stride_{tensor}", None)

    @property
    def vector_shape(self) -> tuple[int, int]:
        """Of the bias and the alpha vector."""
        return (1, self.n) if self.bias_per_column else (self.m, 1)

    def stored_shape(self, tensor: str) -> tuple[int, int]:
        """Rows and columns of `a`, `b`, `c` or `d` as it lies in column-major memory."""
        if tensor == "a":
            return (self.k, self.m) if self.layout[0] == "T" else (self.m, self.k)
        if tensor == "b":
            return (self.n, self.k) if self.layout[1] == "T" else (self.k, self.n)
        return self.m, self.n
