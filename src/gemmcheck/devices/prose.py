"""The sentences of a device file, and the sources that they cite."""

import re
from dataclasses import dataclass

from gemmcheck.devices.finding import Json

_CITATION = re.compile(r"\[([A-Za-z][\w.-]*(?:, ?[A-Za-z][\w.-]*)*)\]")
_SENTENCE_END = re.compile(r"(?<=\.)\s+(?=[A-Z0-9])")


@dataclass(frozen=True)
class Sentence:
    text: str
    cites: tuple[str, ...]  # keys of the file's Sources

    @property
    def words(self) -> str:
        """The text without its citations, and with plain single spaces."""
        return " ".join(_CITATION.sub("", self.text).split())


def citations_in(text: str) -> tuple[str, ...]:
    """The keys that the text cites in square brackets."""
    return tuple(key.strip() for group in _CITATION.findall(text) for key in group.split(","))


def sentences_of(entry: Json) -> list[Sentence]:
    """The sentences of an entry's own Evidence and description."""
    texts = [*entry.get("Evidence", ()), entry.get("Description") or entry.get("description", "")]
    return [
        Sentence(part, citations_in(part)) for text in texts for part in _SENTENCE_END.split(text) if part
    ]
