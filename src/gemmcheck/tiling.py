"""Cutting a length into tiles."""


def spans(length: int, step: int, first: int = 0) -> list[slice]:
    """Slices that cover `first` to `length`, all of them `step` long but for the last."""
    return [slice(start, min(start + step, length)) for start in range(first, length, step)]


def round_up(count: int, multiple: int) -> int:
    """The least multiple that is at least `count`."""
    return count + -count % multiple
