"""A store's baselines, presented as profiles."""

from pathlib import Path
from typing import Any

from gemmcheck.baselines.aggregate import COLUMNS, aggregate
from gemmcheck.baselines.rule import WATCHED
from gemmcheck.baselines.schema import BASELINE_KEY, METRICS
from gemmcheck.baselines.store import Store
from gemmcheck.profiles.profile import HardwareProfile, PrecisionRange

_METADATA = (
    *("problem", "kernel", "origin", "m", "n", "k", "batch"),
    *("count", "runs", "libraries", "drivers", "accepted_reason"),
    *(watched.level for watched in WATCHED),
)


def learned_profiles(store_path: Path) -> list[HardwareProfile]:
    """A profile per baseline, named hw/problem/kernel/origin."""
    return [_profile(baseline) for baseline in aggregate(Store(store_path).history(COLUMNS)).to_pylist()]


def _profile(baseline: dict[str, Any]) -> HardwareProfile:
    seen = {metric: (baseline[f"{metric}_min"], baseline[f"{metric}_max"]) for metric in METRICS}
    return HardwareProfile(
        name="/".join(str(baseline[name]) for name in BASELINE_KEY),
        gpu_arch=baseline["hw"],
        precision_mode=baseline["type"] or "",
        attention_impl="",
        tp_degree=1,
        ranges=[
            PrecisionRange(metric, *ends, "observed") for metric, ends in seen.items() if None not in ends
        ],
        metadata={"basis": f"{baseline['origin']} runs"} | {name: baseline[name] for name in _METADATA},
    )
