"""aiter's GEMM tables. They describe the row-major X[M,K] · W[N,K]ᵀ, so A is W and m is N."""

import re
from collections.abc import Collection, Mapping

from gemmcheck.importers import values
from gemmcheck.importers.entries import Entries
from gemmcheck.importers.named_fields import FORMAT_KEYS, element, usual_bias
from gemmcheck.problems.problem import SCALAR, VECTOR
from gemmcheck.problems.type_names import Fields, fp8_flavour, parse_type, type_fields, usual_output

_OWN_COLUMNS = frozenset(
    ("cu_num", "q_dtype_w", "scaleab", "bpreshuffle", "kernelid", "errratio", "err_ratio")
)
_OWN_NAME = re.compile(r"a\d+w\d+|tuned_(batched_)?gemm", re.IGNORECASE)
# Names with further words for the scales, such as mxscale or group32, are of other types than these.
_OTHER_SCALES = re.compile(r"mx(?!fp4)|group", re.IGNORECASE)
_TYPE_BY_NAME = {"a4w4_blockscale": "MX_F4BS", "a8w8_blockscale": "BLK_F8BS"}


def is_aiter(columns: Collection[str], file_name: str) -> bool:
    if "type" in columns:
        return False
    return bool(
        _OWN_COLUMNS.intersection(columns)
        or {"dtype", "outdtype"} <= set(columns)
        or _OWN_NAME.search(file_name)
    )


def fill_from_aiter(file_name: str, entries: Entries, row: Mapping[str, str], fields: Fields) -> None:
    fields.update({ours: values.whole(its.upper(), row[its]) for ours, its in zip("mnk", "nmk", strict=True)})
    fields["batch"] = values.whole("B", row.get("b", "1"))
    fields.update(_type(file_name.lower(), row, entries), layout="TN")
    if "outdtype" in row:
        fields["d_format"] = element("outdtype", row["outdtype"])
    flavour = fp8_flavour(row.get("gfx", ""))
    fields.update({key: flavour.get(fields[key], fields[key]) for key in FORMAT_KEYS})
    if values.switch("scaleAB", row.get("scaleab", "0")):
        fields.update(a_scale=SCALAR, b_scale=SCALAR)
    if values.switch("bias", row.get("bias", "0")):
        fields["bias"] = usual_bias(fields["d_format"])


def _type(file_name: str, row: Mapping[str, str], entries: Entries) -> Fields:
    known_scales = not _OTHER_SCALES.search(file_name)
    weights = element("q_dtype_w", row["q_dtype_w"]) if "q_dtype_w" in row else None
    for family, name in _TYPE_BY_NAME.items():
        if family in file_name and known_scales:
            return parse_type(name) | ({"a_format": weights, "b_format": weights} if weights else {})
    # Plain a8w8 has a scale per token and per output channel.
    vectors: Fields = {"a_scale": VECTOR, "b_scale": VECTOR} if "a8w8" in file_name and known_scales else {}
    if weights and vectors:
        return vectors | type_fields(weights, weights, "bf16")
    if not re.search(r"a\d+w\d+", file_name) and not weights:
        if "dtype" in row:
            both = element("dtype", row["dtype"])
            return type_fields(both, both, usual_output(both))
        if "bf16" in file_name:
            return parse_type("BBS")
    return vectors | entries.default_type("neither its columns nor its name give the type and its scales")
