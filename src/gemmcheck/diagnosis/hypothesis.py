"""What a guess at a cause consists of, and what it may be drawn from."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from gemmcheck.diagnosis.failure import Failure
from gemmcheck.diagnosis.regions import Region
from gemmcheck.diagnosis.sample import Prediction, Sample
from gemmcheck.verdicts import Verdict


@dataclass(frozen=True)
class Hypothesis:
    kind: str
    claim: str  # a clause, to which the place is added
    predict: Callable[[Sample], Prediction]
    verdict: Verdict = "likely_bug"
    fitted: bool = False  # whether the clues chose it, so that matching them proves nothing
    cheap: bool = False  # whether it needs no products, so that thousands of elements can test it
    patchy: bool = False  # whether it may strike some elements and spare their neighbours
    everywhere: bool = False  # whether it cannot be confined to one region
    # For an arithmetic that cannot be replayed: whether the outputs' bits bear its mark.
    fingerprint: Callable[[Sample], bool] | None = None
    advice: str = ""  # how to declare it, as a command

    def sentence(self, place: str) -> str:
        """The claim, then `place`, then the advice."""
        return f"{self.claim}, {place}" + (f"; if that is meant, {self.advice}" if self.advice else "")


@dataclass(frozen=True)
class Clues:
    """Wrong elements that a hypothesis may be fitted to. It is then tested on others."""

    failure: Failure
    region: Region
    close: Sample  # as many as it is affordable to recompute many times over
    broad: Sample  # up to a thousand

    @property
    def in_patches(self) -> bool:
        """Whether no wrong elements run along most of a row or column, as a wrong layout makes them do."""
        _, m, n = self.failure.d.shape
        return all(2 * len(block.rows) <= m and 2 * len(block.columns) <= n for block in self.region.blocks)


Proposer = Callable[[Clues], Iterable[Hypothesis]]
