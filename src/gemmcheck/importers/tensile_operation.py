"""The operation that a TensileLite ProblemType describes, with the client's settings for running it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gemmcheck.errors import InputError
from gemmcheck.importers import values
from gemmcheck.importers.leading_dimensions import padded_storage
from gemmcheck.problems.problem import SCALAR, VECTOR, Scaling
from gemmcheck.problems.recipe_names import recipe_fits
from gemmcheck.problems.type_names import OCP, Fields, bits_of, parse_operands, type_fields

_LETTERS = "S D C Z H 4xi8 I B I8 I64 X F8N B8N F8B8N B8F8N F8 B8 F8B8 B8F8 F6 B6 F4 E8 E5M3"
_LETTER_BY_CODE = {str(code): letter for code, letter in enumerate(_LETTERS.split())}
_UNSUPPORTED_TYPES = ("4XI8", "I64", "I4", "E5M3")
_REFUSED = {
    "groupedgemm": "grouped GEMM is not supported",
    "sparse": "structured sparsity is not supported",
    "gradient": "gradients are not supported",
    "usee": "the auxiliary output E is not supported",
    "outputamaxd": "the amaxD output is not supported",
    "stochasticrounding": "stochastic rounding is not supported",
    "usegateresidual": "the gate residual is not supported",
    "fusedgemma2a": "a fused all-to-all is not supported",
    "scaleblocksizea": "block-dequantised weights are not supported",
    **dict.fromkeys(("complexconjugatea", "complexconjugateb"), "conjugate transposes are not supported"),
    **dict.fromkeys(("mirrordimsa", "mirrordimsb"), "mirrored dimensions are not supported"),
}
_SCALE_AB = {"scalar": SCALAR, "true": SCALAR, "1": SCALAR, "vector": VECTOR}
_DIRECTIONS = {"false": 0, "true": 1, "0": 0, "1": 1, "2": 2, "3": 3}
_INTEGERS = ("i8", "i32")


@dataclass(frozen=True)
class ClientSettings:
    """What the client adds to a ProblemType."""

    fp8: Mapping[str, str]  # what the letters F8 and B8 mean; empty if the device decides
    alpha: float = 1.0
    beta: float = 0.0
    recipe: str = "uniform"
    activation_args: tuple[float, ...] = ()


@dataclass(frozen=True)
class EpilogueChoice:
    """One combination from the lists that multiply out."""

    bias: str | None
    activation: str
    per_column: bool


def is_on(problem_type: Mapping[str, Any], key: str, default: str = "false") -> bool:
    """Whether a switch of the ProblemType is set."""
    return values.switch(key, problem_type.get(key.lower(), default))


def directions(problem_type: Mapping[str, Any], key: str) -> int:
    """The directions that a vector may run in, as bits: 1 for per row, 2 for per column."""
    return values.choice(key, problem_type.get(key.lower(), "0"), _DIRECTIONS)


def fill_from_tensile(
    problem_type: Mapping[str, Any],
    client: ClientSettings,
    epilogue: EpilogueChoice,
    size: Mapping[str, int],
    fields: Fields,
) -> None:
    """Sets the fields of the problem that a ProblemType gives at one size."""
    fields.update({name: size[name] for name in ("m", "n", "k", "batch") if name in size})
    transposed = (is_on(problem_type, "TransposeA"), is_on(problem_type, "TransposeB", default="true"))
    fields["layout"] = "".join("NT"[flag] for flag in transposed)
    fields.update(_types(problem_type, client))
    fields.update(a_scale=_scale(problem_type, "a"), b_scale=_scale(problem_type, "b"))
    for key, reason in _REFUSED.items():
        if not values.is_off(problem_type.get(key)):
            raise InputError(reason)
    if str(problem_type.get("operationtype", "gemm")).lower() != "gemm":
        raise InputError("the OperationType is not GEMM")
    fields.update(_epilogue(problem_type, client, epilogue))
    fields["recipe"] = client.recipe if recipe_fits(client.recipe, fields["a_format"]) else "uniform"
    asked = {name: value for name, value in size.items() if name not in fields} | _fixed_strides(problem_type)
    fields.update(padded_storage(fields, asked, keep_strides=True))


def _operands(what: str, value: object, fp8: Mapping[str, str]) -> tuple[str, str]:
    """The formats that a code or letter gives A and B. Codes have always told OCP from FNUZ."""
    name = values.text(what, value)
    if name in _LETTER_BY_CODE:
        name, fp8 = _LETTER_BY_CODE[name], OCP
    if name.upper() in _UNSUPPORTED_TYPES:
        raise InputError(f"{what} {name} is not supported")
    a, b = parse_operands(name)
    return fp8.get(a, a), fp8.get(b, b)


def _types(problem_type: Mapping[str, Any], client: ClientSettings) -> Fields:
    def named(*keys: str, side: int = 0) -> str:
        key = next((key for key in keys if key.lower() in problem_type), "DataType")
        return _operands(key, problem_type.get(key.lower()), client.fp8)[side]

    a, b = named("DataTypeA", "MacDataTypeA"), named("DataTypeB", "MacDataTypeB", side=1)
    multiplied_as = (named("MacDataTypeA"), named("MacDataTypeB", side=1))
    accumulator = named("ComputeDataType", "DestDataType")
    if bits_of(accumulator) < 32 and is_on(problem_type, "HighPrecisionAccumulate"):
        accumulator = "i32" if accumulator in _INTEGERS else "f32"
    fields = type_fields(a, b, named("DestDataType"), accumulator, multiplied_as)
    if "f32xdlmathop" in problem_type and multiplied_as == ("f32", "f32") and named("F32XdlMathOp") == "tf32":
        fields["compute"] = "xf32"
    return fields


def _scale(problem_type: Mapping[str, Any], side: str) -> Scaling | None:
    block = values.whole("MXBlock", problem_type.get(f"mxblock{side}", "0"))
    mode = problem_type.get("usescaleab")
    if block and not values.is_off(mode):
        raise InputError("UseScaleAB on top of block scales is not supported")
    if block:
        scale_type = problem_type.get(f"datatypemxs{side}", "E8")
        return Scaling(_operands("the scale type", scale_type, OCP)[0], rows=1, block=block)
    return None if values.is_off(mode) else values.choice("UseScaleAB mode", mode, _SCALE_AB)


def _epilogue(problem_type: Mapping[str, Any], client: ClientSettings, epilogue: EpilogueChoice) -> Fields:
    bias, alpha_vector = directions(problem_type, "UseBias"), directions(problem_type, "UseScaleAlphaVec")
    if any(allowed and not allowed & (2 if epilogue.per_column else 1) for allowed in (bias, alpha_vector)):
        raise InputError("a bias and an alpha vector in different directions are not supported")
    if bias and problem_type.get("setconststridebias") not in (None, [], [["2", "0"]]):  # 0 shares one bias
        raise InputError("a bias per batch is not supported")
    if bias and epilogue.bias is None:
        raise InputError("UseBias is set, but no bias type is listed")
    scale_cd = is_on(problem_type, "UseScaleCD")
    return _activation(problem_type, client, epilogue.activation) | {
        "alpha": client.alpha,
        "beta": client.beta if is_on(problem_type, "UseBeta", default="true") else 0.0,
        "alpha_vector": bool(alpha_vector),
        "bias": _operands("the bias type", epilogue.bias, client.fp8)[0] if bias else None,
        "bias_per_column": epilogue.per_column,
        "c_scale": scale_cd,
        "d_scale": scale_cd,
    }


def _activation(problem_type: Mapping[str, Any], client: ClientSettings, name: str) -> Fields:
    if name == "none":
        return {}
    working_type = _operands(
        "the activation's type", problem_type.get("activationcomputedatatype", "S"), client.fp8
    )[0]
    if bits_of(working_type) < 32:
        raise InputError(f"an activation computed in {working_type} is not supported")
    arguments = {"swish": client.activation_args[:1], "clamp": client.activation_args[:2]}
    return {"activation": "swish" if name == "silu" else name, "activation_args": arguments.get(name, ())}


def _fixed_strides(problem_type: Mapping[str, Any]) -> dict[str, int]:
    strides = {}
    for side in "ab":
        for pair in values.items("SetConstStride", problem_type.get(f"setconststride{side}")):
            if not (
                isinstance(pair, list)
                and len(pair) == 2
                and pair[0] == "2"
                and is_on(problem_type, "Batched")
            ):
                raise InputError("SetConstStride is supported for the batch index only")
            strides[f"stride_{side}"] = values.whole("SetConstStride", pair[1])
    return strides
