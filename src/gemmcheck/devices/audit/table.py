"""The audit as a Parquet table, with a row per figure."""

from dataclasses import fields
from pathlib import Path

from gemmcheck.devices.audit import Audit, AuditedFigure
from gemmcheck.errors import InputError

_ARROW_TYPES: dict[object, str] = {float: "float64", float | None: "float64", bool: "bool"}


def write_audit_table(audit: Audit, path: Path) -> None:
    try:
        import pyarrow as pa
        import pyarrow.parquet as pq
    except ImportError as error:
        raise InputError(f"{path}: writing Parquet needs pyarrow; install gemmcheck[workflow]") from error

    schema = pa.schema(
        (field.name, _ARROW_TYPES.get(field.type, "string")) for field in fields(AuditedFigure)
    )
    table = pa.Table.from_pylist([vars(figure) for figure in audit.figures], schema)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            pq.write_table(table, file)
    except OSError as error:
        raise InputError(f"{path}: cannot write the audit table: {error.strerror}") from error
