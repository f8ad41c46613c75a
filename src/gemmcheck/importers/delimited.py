"""Tables of m, n and k, under any title and with any usual separator."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass

from gemmcheck.errors import InputError

_SEPARATORS = ",;\t|"
_MAX_TITLE_LINES = 1000
_ASIDE = re.compile(r"#(?![A-Z/0]+[!?]?$)|(?i:total:?$)")  # a comment, though not #N/A, or a sum


@dataclass(frozen=True)
class Table:
    columns: list[str]  # in lower case, with underscores between words
    separator: str
    header_line: int
    body: str

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row with its line, without blanks, comments, rules, captions, totals and repeated headers."""
        for line, row in _rows(self.body, self.separator, self.header_line):
            filled = [cell for cell in row if cell.strip("-:= ")]
            is_caption = len(filled) == 1 and not re.search(r"^\d|\d[,;\t]\s*\d", filled[0])
            if filled and not is_caption and not _ASIDE.match(filled[0]) and _names(row) != self.columns:
                yield line, row


def cells(line: str, separator: str) -> list[str]:
    """One line's cells, without the empty ones that pad its end."""
    return next(_rows(line, separator, 0), (0, []))[1]


def find_table(source: str) -> Table | None:
    """The table under the first line that names the columns m, n and k."""
    lines = source.split("\n", _MAX_TITLE_LINES)
    for number, line in enumerate(lines[:_MAX_TITLE_LINES], 1):
        for separator in _SEPARATORS:
            if len(line) < csv.field_size_limit() and {"m", "n", "k"} <= set(
                names := _names(cells(line, separator))
            ):
                return Table(names, separator, number, "\n".join(lines[number:]))
    return None


def _rows(text: str, separator: str, lines_above: int) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    line = lines_above + 1
    try:
        for row in reader:
            if any(re.search(rf"\n[^\n]*\d *[{separator}] *\d", cell) for cell in row if "\n" in cell):
                raise InputError(f"line {line}: a quotation mark is not closed")
            while row and not row[-1].strip():
                row.pop()
            yield line, [cell.strip() for cell in row]
            line = lines_above + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {line}: {error}") from None


def _names(row: list[str]) -> list[str]:
    return ["_".join(cell.lstrip("#\ufeff").lower().replace("-", " ").split()) for cell in row]
