"""PyTorch TunableOp's result files, tuned or untuned. Their signatures are already column-major."""

import re
from functools import partial

from gemmcheck.errors import InputError
from gemmcheck.importers import values
from gemmcheck.importers.entries import Entries
from gemmcheck.importers.leading_dimensions import padded_storage
from gemmcheck.importers.named_fields import element
from gemmcheck.problems.problem import SCALAR, VECTOR
from gemmcheck.problems.type_names import Fields, bits_of, parse_type, type_fields

_ROW = re.compile(r"\b([a-z]{1,40})TunableOp_([\w:<>]+)[\"', ;\t]*(\w*)(.*)", re.IGNORECASE)
_START = re.compile(r"TunableOp_[\w:<>]{1,200}[\"' ]*[,;\t]|^\W{0,2}Validator\W{1,4}PT_VERSION", re.I | re.M)
_ELEMENT = re.compile(r"float[48]_[a-z0-9]+(?:_x2)?|[^_]+")
_SIGNATURE = re.compile(
    r"(?P<a>[ntc])(?P<b>[ntc])_(?P<m>\d+)_(?P<n>\d+)_(?P<k>\d+)(?:_b_(?P<batch>\d+))?"
    r"(?:_ld_(?P<lda>\d+)_(?P<ldb>\d+)_(?P<ldc>\d+))?(?:_rw_(?P<row_wise>[01]))?(?:_bias_(?P<bias>\w+))?"
)
# With PYTORCH_TUNABLEOP_BLAS_LOG, a last column holds the call's arguments.
_FACTOR = re.compile(r"\b(alpha|beta): ([^,]+),")


def is_tunableop(source: str) -> bool:
    return _START.search(source) is not None


def read_tunableop(source: str, entries: Entries) -> None:
    for number, line in enumerate(source.lower().split("\n"), 1):
        if (row := _ROW.search(line)) and not line.lstrip().startswith("#"):
            call = (row[1], row[2], row[3], tuple(_FACTOR.findall(row[4])))
            entries.read(number, call, partial(_fill, *call))


def _fill(
    operator: str, types: str, signature: str, factors: tuple[tuple[str, str], ...], fields: Fields
) -> None:
    if not (match := _SIGNATURE.fullmatch(signature)):
        raise InputError(f"the signature {signature[:80]!r} is not of the form tn_M_N_K")
    numbers = {
        name: values.whole(name, cell) for name, cell in match.groupdict().items() if str(cell).isdigit()
    }
    fields.update({name: numbers[name] for name in ("m", "n", "k", "batch") if name in numbers})
    names = _ELEMENT.findall(types)[:-1]  # the layout comes last
    if operator == "scaledgemm" and len(names) == 3:
        a, b, d = (element("type", name) for name in names)
        fields.update(type_fields(a, b, d))
        if min(bits_of(a), bits_of(b)) < 8:
            raise InputError("the signature doesn't say which block scales were used")
        fields.update(dict.fromkeys(("a_scale", "b_scale"), VECTOR if numbers.get("row_wise") else SCALAR))
    elif operator in ("gemm", "gemmandbias", "gemmstridedbatched") and len(names) == 1:
        fields.update(parse_type(element("type", names[0]).replace("tf32", "xf32")))
    else:
        raise InputError(f"the operator {operator} of {types[:80]!r} is not supported")
    fields["layout"] = values.layout(match["a"], match["b"], fields["a_format"])
    if match["bias"] not in (None, "none"):
        fields["bias"] = element("bias", match["bias"])
    elif operator == "gemmandbias":
        fields["bias"] = fields["d_format"]
    fields.update({name: values.number(name, factor) for name, factor in factors})
    if "ldc" in numbers:
        fields.update(padded_storage(fields, numbers | {"ldd": numbers["ldc"]}, keep_strides=False))
