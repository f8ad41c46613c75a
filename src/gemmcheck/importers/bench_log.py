"""hipblaslt-bench commands, hipBLASLt's logs and the bench's output, in any mix and among other lines."""

import re
from collections.abc import Iterator
from functools import lru_cache, partial

from gemmcheck.errors import InputError
from gemmcheck.importers.bench_settings import (
    STRAY,
    Settings,
    fill_from_settings,
    scale_layout_of,
    settings_of,
)
from gemmcheck.importers.delimited import cells
from gemmcheck.importers.entries import Entries
from gemmcheck.problems.problem import Problem
from gemmcheck.problems.type_names import Fields

_PROGRAM = re.compile(r"hipblaslt-bench(?:\.exe)?[\"']?(?=\s+--?[a-z])", re.IGNORECASE)
# A script's own name for the program, or none: the options alone give such a line away.
_SIZE_OPTIONS = [re.compile(rf"(?<!\S)(?:-|--size){size}[ =]+[\d$]") for size in "mnk"]
_OPTION = re.compile(r"(?<!\S)--?([a-z]\w*)(?:(?:=|\s+)(?!--?(?!inf\b)[a-z])(\S+))?", re.IGNORECASE)
_COMMAND_END = re.compile(r"\s\d?>|[|;&>#`]")
# The library starts its lines like this, and always names the compute type.
_CUT_SHORT = re.compile(r"hipblaslt-bench --api_method \w+ -m (?!.*--compute_type \w+_r)")
_NO_RUN = frozenset(("help", "h", "version"))
_RECORD = re.compile(r"\{\s*\"?function\"?\s*:", re.IGNORECASE)
_HEADER = re.compile(
    r"\"?transA\"? *([,;\t]) *\"?transB(?=.{0,999}\bd_type\W{1,9}compute_type)", re.IGNORECASE
)
_ROW = re.compile(r"(?<!\w)\"?[NTC]\"? *([,;\t]) *\"?[NTC]\"? *\1 *\"?\d", re.IGNORECASE)


def has_bench_output(source: str) -> bool:
    return _HEADER.search(source) is not None


def is_bench_log(source: str) -> bool:
    return any(_commands(line) or _RECORD.search(line) or _HEADER.search(line) for _, line in _lines(source))


def read_bench_log(source: str, entries: Entries) -> None:
    header: list[str] = []
    command: Settings = ()
    unfinished = source.rpartition("\n")[2]
    for number, line in _lines(source):
        if line == unfinished.rstrip() and _CUT_SHORT.search(line):
            entries.refuse(number, "the log's last line is cut short")
        elif commands := _commands(line):
            for command in commands:
                entries.read(number, command, partial(fill_from_settings, command))
        elif record := _RECORD.search(line):
            _read_record(line[record.start() + 1 :], number, entries)
        elif start := _HEADER.search(line):
            header = cells(line[start.start() :], start[1])
        elif start := _ROW.search(line):
            _read_row(header, cells(line[start.start() :], start[1]), command, number, entries)


def parse_command(command: str) -> Problem:
    """The problem of one hipblaslt-bench command line, with or without the program's name."""
    fields: Fields = {}
    fill_from_settings(_command_settings(command), fields)
    return Problem(**fields)


def command_scale_layout(command: str) -> str | None:
    """The swizzle that such a command line names, which is no part of its problem."""
    return scale_layout_of(_command_settings(command))


def _command_settings(command: str) -> Settings:
    return _settings(_PROGRAM.split(command.replace("\\\n", " "))[-1]) or ()


def row_settings(header: list[str], row: list[str]) -> Settings:
    """A row of the bench's output. Columns that we don't know are its measurements."""
    settings = settings_of(zip(header, row, strict=False), strict=False)
    named = dict(settings)
    # Early versions print one type for all four matrices.
    return (("precision", named["d_type"]), *settings) if "d_type" in named else settings


def _lines(source: str) -> Iterator[tuple[int, str]]:
    """Numbered lines without comments, joined at backslashes, and with typeset dashes made plain."""
    parts: list[str] = []
    for number, line in enumerate((re.sub("[–—−]", "-", source) + "\n").split("\n"), 1):
        parts.append(line.rstrip().removesuffix("\\"))
        if not line.rstrip().endswith("\\"):
            if not parts[0].lstrip().startswith("#"):
                yield number + 1 - len(parts), " ".join(parts)
            parts = []


def _commands(line: str) -> list[Settings]:
    texts = _PROGRAM.split(line)[1:]
    if not texts and all(size.search(line) for size in _SIZE_OPTIONS):
        texts = [line[min(option.start() for option in _OPTION.finditer(line)) :]]
    return [settings for settings in map(_settings, texts) if settings is not None]


@lru_cache(maxsize=4096)  # a log repeats a few lines very many times
def _settings(text: str) -> Settings | None:
    """None for a command that runs nothing."""
    text = _COMMAND_END.split(text, maxsplit=1)[0]
    found = [(name, value.strip("\"',") or "1") for name, value in _OPTION.findall(text)]
    if any(name in _NO_RUN for name, _ in found):
        return None
    stray = [(STRAY, word) for word in _OPTION.sub("", text).split() if re.search(r"[\w$]", word)]
    return settings_of(found + stray)


def _read_record(text: str, number: int, entries: Entries) -> None:
    record, closed, _ = text.partition("}")
    pairs = (pair.partition(":") for pair in record.replace('"', "").replace("'", "").split(","))
    settings = settings_of((name.strip(), value) for name, _, value in pairs)
    if closed:
        entries.read(number, settings, partial(fill_from_settings, settings))
    else:
        entries.refuse(number, "the record is cut short, or goes on in the next line")


def _read_row(header: list[str], row: list[str], command: Settings, number: int, entries: Entries) -> None:
    if not header:
        entries.refuse(number, "a row of hipblaslt-bench's output has no header above it")
    elif len(row) != len(header):
        entries.refuse(number, f"the row has {len(row)} cells, and its header {len(header)}")
    elif not _is_output_of(settings := row_settings(header, row), command):
        entries.read(number, settings, partial(fill_from_settings, settings))


def _is_output_of(row: Settings, command: Settings) -> bool:
    """Whether the row repeats the command above it, which says more: its data and activation arguments."""
    if not command:
        return False
    printed: Fields = {}
    asked: Fields = {}
    unprinted = tuple(
        option for option in command if option[0].startswith(("initialization", "activation_arg"))
    )
    try:
        fill_from_settings(row + unprinted, printed)
        fill_from_settings(command, asked)
        return Problem(**printed) == Problem(**asked)
    except InputError:
        return False
