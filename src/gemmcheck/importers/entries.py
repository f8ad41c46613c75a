"""Gathers the entries of a list: merges duplicates, and keeps what cannot be checked with its reason."""

from collections.abc import Callable, Hashable
from contextlib import suppress

from gemmcheck.errors import InputError
from gemmcheck.importers.listing import Listing, Unsupported
from gemmcheck.problems.problem import Problem
from gemmcheck.problems.type_names import Fields, parse_type, type_name

MAX_ENTRIES = 500_000
_NAMING = ("a_format", "b_format", "d_format", "compute", "a_scale", "b_scale")


class ListRefused(InputError):
    """A fault of the whole list, though it shows while one entry is read."""


class Entries:
    """What a reader has found so far, and the user's answer for entries that name no type."""

    def __init__(self, default_type: str | None) -> None:
        self._default_type = None if default_type is None else parse_type(default_type)
        self._problems: dict[Problem, None] = {}
        self._unsupported: list[Unsupported] = []
        self._seen: set[Hashable] = set()
        self._listed = self._expanded = 0

    def default_type(self, gap: str) -> Fields:
        """The type that the user named. If they named none, asks for it, saying what the file lacks."""
        if self._default_type is None:
            raise ListRefused(f"{gap}; name the type with --type, or type= in the workflow (such as BBS)")
        return dict(self._default_type)

    def expect(self, count: int, line: int) -> None:
        """Refuses lists and ranges that multiply out too far, before they are expanded."""
        self._expanded += count
        if self._expanded > MAX_ENTRIES:
            raise ListRefused(f"line {line}: the list expands past the limit of {MAX_ENTRIES:,} problems")

    def add(self, problem: Problem) -> None:
        self._listed += 1
        self._problems[problem] = None

    def read(self, line: int, identity: Hashable, fill: Callable[[Fields], None]) -> None:
        """Adds the problem whose fields `fill` sets. An InputError makes the entry unsupported instead.

        Entries of equal `identity` are read once, which also merges the unsupported ones.
        """
        self._listed += 1
        if identity in self._seen:
            return
        self._seen.add(identity)
        fields: Fields = {}
        try:
            fill(fields)
            self._problems[Problem(**fields)] = None
        except ListRefused:
            raise
        except InputError as error:
            self._unsupported.append(_unsupported(fields, str(error), line))

    def refuse(self, line: int, reason: str) -> None:
        """Lists an entry of which nothing could be read."""
        self._listed += 1
        self._unsupported.append(_unsupported({}, reason, line))

    def listing(self, source_format: str) -> Listing:
        if not self._listed:
            raise InputError(f"reads as {source_format}, but lists no problems")
        return Listing(source_format, tuple(self._problems), tuple(self._unsupported), self._listed)


def _unsupported(fields: Fields, reason: str, line: int) -> Unsupported:
    m, n, k = (fields.get(name) for name in "mnk")
    if m is None or n is None or k is None:
        return Unsupported("entry", reason, line)
    description = f"{m}×{n}×{k}"
    if "a_format" in fields:
        with suppress(InputError):
            name = type_name(Problem(m=1, n=1, k=1, **{key: fields[key] for key in _NAMING if key in fields}))
            description = f"{name}_{fields.get('layout', 'NN')} {description}"
    return Unsupported(description, reason, line, m, n, k, fields.get("batch", 1))
