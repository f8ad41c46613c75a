"""Where an output came from. Origins are never pooled."""

from collections.abc import Mapping
from typing import Literal

Origin = Literal["measured", "supplied", "host", "emulated"]
STAND_INS: tuple[Origin, ...] = ("host", "emulated")  # no device computed these


def stated_origin(metadata: Mapping[str, str]) -> Origin:
    """The stand-in that a file's metadata names, or else `supplied`."""
    return next((origin for origin in STAND_INS if origin == metadata.get("origin")), "supplied")
