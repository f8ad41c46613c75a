"""A GEMM to be checked, described without its data."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Scaling:
    """One scale per `rows` × `block` elements: rows of A or columns of B, by steps along k. None spans all."""

    format: str
    rows: int | None = None
    block: int | None = None


SCALAR = Scaling("f32")
VECTOR = Scaling("f32", rows=1)
MX = Scaling("e8m0", rows=1, block=32)
NVFP4 = Scaling("e4m3", rows=1, block=16)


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
