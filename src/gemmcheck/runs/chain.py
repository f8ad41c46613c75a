"""Following records back to the first one."""

from pathlib import Path

from gemmcheck.runs.record import Record, read_record


def chain_of(last: Path) -> dict[Path, Record]:
    """A record, and every record behind it. They all lie under the folder that it is in."""
    records: dict[Path, Record] = {}
    waiting = [last]
    while waiting:
        if (path := waiting.pop()) not in records:
            records[path] = read_record(path)
            inputs = map(Path, records[path].inputs)
            waiting += [
                file for file in inputs if file.suffix == ".json" and file.is_relative_to(last.parent)
            ]
    return records
