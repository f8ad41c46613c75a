"""Names as people spell them, in a table's header or a file of tensors."""

import re
from collections.abc import Iterable
from difflib import SequenceMatcher


def words_of(name: str) -> list[str]:
    """The words of a name in lower case: scaleA, Scale-A and scale_a all give scale and a."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def misspelt(word: str, known: Iterable[str]) -> str | None:
    """The known word that `word` is, or nearly is: with its letters in another order, or one astray."""
    for choice in known:
        if sorted(word) == sorted(choice) or SequenceMatcher(None, word, choice).ratio() > 0.82:
            return choice
    return None
