"""CSV files with a row per problem: a plain list of m, n, k and type, or one of aiter's."""

from collections.abc import Callable
from difflib import get_close_matches
from functools import partial

from gemmcheck.errors import InputError, unknown_name
from gemmcheck.importers import values
from gemmcheck.importers.aiter import fill_from_aiter, is_aiter
from gemmcheck.importers.bench_log import row_settings
from gemmcheck.importers.bench_settings import fill_from_settings
from gemmcheck.importers.delimited import Table
from gemmcheck.importers.entries import Entries
from gemmcheck.importers.named_fields import FORMAT_KEYS, READERS, usual_bias
from gemmcheck.problems.type_names import Fields, parse_type

Row = dict[str, str]  # the cells that hold something, by column

_SYNONYMS = {
    **dict.fromkeys(("dtype", "datatype", "data_type", "precision", "in_dtype", "input_type"), "type"),
    **dict.fromkeys(("b", "batches", "batch_count", "batch_size"), "batch"),
    **dict.fromkeys(("outdtype", "out_dtype", "out_type", "output_type", "output_dtype"), "d_format"),
    **{f"{matrix}_{word}": f"{matrix}_format" for matrix in "abd" for word in ("type", "dtype")},
    **{"trans_a": "transa", "trans_b": "transb", "trans": "layout", "transpose": "layout"},
}
_COLUMNS = ("type", "transa", "transb", *READERS)
_TRANSPOSED = {"0": "N", "false": "N", "1": "T", "true": "T"}


def read_table(table: Table, file_name: str, entries: Entries) -> str:
    """Reads the rows, and returns the name of the format that they were taken for."""
    if is_aiter(table.columns, file_name):
        _read_rows(table, table.columns, entries, partial(fill_from_aiter, file_name, entries))
        return "aiter CSV"
    if {"d_type", "compute_type"} <= set(table.columns):
        _read_rows(table, table.columns, entries, _fill_from_bench)
        return "hipblaslt-bench table"
    columns = [_SYNONYMS.get(name, name) for name in table.columns]
    for name in columns:
        if name not in _COLUMNS and get_close_matches(name, _COLUMNS, cutoff=0.75):
            raise InputError(f"line {table.header_line}: {unknown_name('column', name, _COLUMNS)}")
    _read_rows(table, columns, entries, partial(_fill_from_plain, entries))
    return "CSV"


def _read_rows(
    table: Table, columns: list[str], entries: Entries, fill: Callable[[Row, Fields], None]
) -> None:
    for name in _COLUMNS:
        if columns.count(name) > 1:
            raise InputError(f"line {table.header_line}: more than one column gives {name}")
    for line, cells in table.rows():
        row = {name: cell for name, cell in zip(columns, cells, strict=False) if cell}
        if len(cells) > len(columns):
            entries.refuse(line, f"the row has {len(cells)} cells, and its header {len(columns)}")
        elif missing := [name for name in "mnk" if name not in row]:
            entries.refuse(line, f"the row has no {missing[0]}")
        else:
            entries.read(line, tuple(cells), partial(fill, row))


def _fill_from_bench(row: Row, fields: Fields) -> None:
    if "d_type" not in row:
        raise InputError("the row has no d_type")
    fill_from_settings(row_settings(list(row), list(row.values())), fields)


def _fill_from_plain(entries: Entries, row: Row, fields: Fields) -> None:
    fields.update({name: values.whole(name, row[name]) for name in ("m", "n", "k", "batch") if name in row})
    if "type" in row:
        fields.update(parse_type(values.text("type", row["type"])))
    elif not row.keys() >= FORMAT_KEYS:
        fields.update(entries.default_type(f"the row {row['m']}×{row['n']}×{row['k']} has no type"))
    named_layout = fields.get("layout") if "type" in row else None
    fields.update(
        {name: READERS[name](name, row[name]) for name in READERS if name in row and name != "bias"}
    )
    if not values.is_off(bias := row.get("bias")):
        just_on = str(bias).lower() in ("true", "yes", "1")
        fields["bias"] = usual_bias(fields["d_format"]) if just_on else READERS["bias"]("bias", bias)
    if "transa" in row or "transb" in row:
        a, b = (
            _TRANSPOSED.get(cell.lower(), cell) for cell in (row.get("transa", "N"), row.get("transb", "N"))
        )
        fields["layout"] = values.layout(a, b, fields["a_format"])
    if named_layout and named_layout != fields["layout"]:
        raise InputError(f"the type says {named_layout}, and the layout {fields['layout']}")
