"""Gathers the entries of a list: merges duplicates, and keeps what cannot be checked with its reason."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gemmcheck.errors import InputError
from gemmcheck.problems.listing import Listing, Unsupported
from gemmcheck.problems.problem import Problem
from gemmcheck.problems.type_names import Fields, parse_type, type_name

MAX_ENTRIES = 500_000


class ListRefused(InputError):
    """A fault of the whole list, though it shows while one entry is read."""


class Entries:
    """What a reader has found so far, and the user's answer for entries that name no type."""

    def __init__(self, default_type: str | None) -> None:
        self._default_type = None if default_type is None else parse_type(default_type)
        self._problems: dict[Problem, None] = {}
        self._unsupported: dict[object, Unsupported] = {}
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

    @contextmanager
    def entry(self, line: int, identity: object) -> Iterator[Fields]:
        """Yields the fields of one problem, to be filled in. An InputError makes it unsupported instead.

        Unsupported entries merge only if their `identity` is equal, as their fields may be incomplete.
        """
        fields: Fields = {}
        try:
            yield fields
            self.add(Problem(**fields))
        except ListRefused:
            raise
        except InputError as error:
            sizes = {name: fields.get(name) for name in ("m", "n", "k")}
            batch = fields.get("batch", None if None in sizes.values() else 1)
            self._listed += 1
            entry = Unsupported(_description(fields), str(error), line, **sizes, batch=batch)
            self._unsupported.setdefault(identity, entry)

    def listing(self, source_format: str) -> Listing:
        if not self._listed:
            raise InputError(f"reads as {source_format}, but lists no problems")
        return Listing(source_format, tuple(self._problems), tuple(self._unsupported.values()), self._listed)


def _description(fields: Fields) -> str:
    words = ["×".join(str(fields.get(name, "?")) for name in "mnk")]
    if "a_format" in fields:
        kind = {name: fields.get(name) for name in ("a_format", "b_format", "d_format", "compute")}
        with suppress(InputError):
            name = type_name(Problem(m=1, n=1, k=1, **kind))  # type: ignore[arg-type]
            words.insert(0, f"{name}_{fields['layout']}" if "layout" in fields else name)
    return " ".join(words)
