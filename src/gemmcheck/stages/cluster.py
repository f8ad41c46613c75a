"""What each job asks of a cluster, in the terms of Snakemake's SLURM executor."""

import re
from collections.abc import Mapping

from gemmcheck.devices.library import find_device
from gemmcheck.errors import InputError
from gemmcheck.kernels.origins import STAND_INS
from gemmcheck.stages.plan import Plan

Resources = Mapping[str, int | str]


def resources_of(plan: Plan, stage: str, group: str, attempt: int) -> Resources:
    """Memory and time double with each retry."""
    supplied = plan.supplied.kernels if plan.supplied else ()
    passes = {"outputs": len(plan.kernels), "compare": len(plan.kernels) + len(supplied)}.get(stage, 1)
    growth = 2 ** (attempt - 1)
    return {
        "mem_mb": growth * plan.groups[group].megabytes,
        "runtime": growth * plan.groups[group].minutes(passes),
    }


def gpu_request(plan: Plan) -> Resources:
    """Where the device's kernels run: empty unless one of them needs the device itself."""
    settings = plan.settings
    places = {
        "slurm_partition": _for_device(plan, "gpu_partition", settings.gpu_partition),
        "gpu_model": _for_device(plan, "gpu_type", settings.gpu_type),
    }
    if not any(kernel not in STAND_INS for kernel in plan.kernels):
        return {}
    return {"gpu": 1} | {name: place for name, place in places.items() if place}


def _for_device(plan: Plan, key: str, entries: tuple[str, ...]) -> str | None:
    """Entries are DEVICE:NAME, or a bare NAME for every other device."""
    names: dict[str | None, str] = {}
    for entry in entries:
        hw, _, name = map(str.strip, entry.rpartition(":"))
        device = find_device(hw, plan.settings.device_lib).key if hw else None
        if device in names or not re.fullmatch(r"[\w.-]+", name):
            raise InputError(
                f"{key} takes one name for each device, as in {key}=gfx950:mi355x; not {entry!r}"
            )
        names[device] = name
    chosen = names.get(plan.device.key, names.get(None))
    if entries and not chosen:
        raise InputError(f"{key} leaves out {plan.device.key}; add {plan.device.key}:NAME")
    return chosen
