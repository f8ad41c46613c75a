"""Everything that a run will do, worked out before Snakemake builds its graph.

A job's record is named after the digest of all that its result depends on: settings, code and the content
of users' files. Whatever changes, the job has a new name, so no rerun depends on a date or on .snakemake/.
"""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from gemmcheck.baselines.acceptances import acceptance_digest
from gemmcheck.devices.library import device_files, find_device
from gemmcheck.errors import InputError
from gemmcheck.files.digests import digest_of, file_digest
from gemmcheck.importers.listing import Listing
from gemmcheck.importers.suites import load_suite, suite_path
from gemmcheck.kernels.fingerprint import fingerprint
from gemmcheck.kernels.spec import parse_kernel
from gemmcheck.pipeline.groups import grouped
from gemmcheck.pipeline.settings import Settings
from gemmcheck.pipeline.sources import stage_code
from gemmcheck.pipeline.supplied import Supplied, content_of
from gemmcheck.problems.identity import problem_id, stated_fields
from gemmcheck.problems.targeting import Skipped, on_device
from gemmcheck.problems.type_names import type_name
from gemmcheck.runs.layout import RunFolder
from gemmcheck.runs.record import digests

Spec = dict[str, Any]
GROUP_STAGES = ("inputs", "reference", "outputs", "compare")


class Plan:
    """One suite on one device."""

    def __init__(self, settings: Settings, listing: Listing, hw: str) -> None:
        self.settings, self.listing = settings, listing
        self.device = find_device(hw, settings.device_lib)
        self.folder = RunFolder.of(self.device.key, settings.suite_name)
        settled = dict.fromkeys(on_device(problem, self.device) for problem in listing.problems)
        self.skipped = [entry for entry in settled if isinstance(entry, Skipped)]
        self.groups = {
            group.name: group for group in grouped(p for p in settled if not isinstance(p, Skipped))
        }
        self.supplied = Supplied.under(settings.outputs, (self.device.key, hw)) if settings.outputs else None
        kernels = (parse_kernel("host"),) if settings.stand_in else settings.kernel
        self.kernels = {kernel.name: kernel for kernel in kernels}
        if self.supplied and (both := set(self.kernels) & set(self.supplied.kernels)):
            raise InputError(f"kernel={min(both)} is also a folder in {self.supplied.folder}; rename that")
        running = {"repeats": settings.repeats, "timeout": settings.timeout}
        self._kernels = [
            {"text": kernel.text}
            | ({"made_of": fingerprint(kernel), "running": running} if kernel.is_real else {})
            for kernel in kernels
        ]
        self._specs: dict[tuple[str, str | None], Spec] = {}

    def spec(self, stage: str, group: str | None = None) -> Spec:
        """All that a job is told. It is worked out on demand, since a cluster job needs only its own."""
        if (stage, group) not in self._specs:
            operands = self._group_operands(stage, group) if group else self._run_operands(stage)
            self._specs[stage, group] = {
                "folder": str(self.folder.path),
                "code": stage_code(stage),
                **operands,
            }
        return self._specs[stage, group]

    def record(self, stage: str, group: str | None = None) -> Path:
        name = f"{group or 'all'}-{digest_of(self.spec(stage, group))[:12]}"
        return self.folder.records / stage / f"{name}.json"

    def confirmed_spec(self, stage: str, group: str | None, digest: str) -> Spec:
        """The spec of the job with this digest. A cluster job works it out again, perhaps hours later."""
        if not self.record(stage, group).stem.endswith(f"-{digest}"):
            raise InputError(
                "a kernel, an output, the suite or gemmcheck is not as it was when this job was planned"
            )
        return self.spec(stage, group)

    def records(self) -> Iterator[Path]:
        yield from (self.record(stage) for stage in ("validate", "plan"))
        yield from (self.record(stage, group) for stage in GROUP_STAGES for group in self.groups)

    @cached_property
    def _device(self) -> Spec:
        return {
            "key": self.device.key,
            "file": str(self.device.path),
            "sha256": file_digest(self.device.path),
        }

    def _group_operands(self, stage: str, group: str) -> Spec:
        problems = self.groups[group].problems
        operands: Spec = {"problems": {name: stated_fields(problem) for name, problem in problems.items()}}
        if stage != "inputs":
            earlier = ("reference", "outputs") if stage == "compare" else ("inputs",)
            operands["after"] = {name: str(self.record(name, group)) for name in earlier}
        if stage in ("outputs", "compare"):
            operands |= {"device": self._device, "numpy": version("numpy")}
        if stage == "outputs":
            operands |= {
                "kernels": self._kernels,
                "run_id": self.settings.run_id if self.kernels else None,
            }
            operands["supplied"] = self.supplied.entries(problems) if self.supplied else []
        return operands

    def _run_operands(self, stage: str) -> Spec:
        settings = self.settings
        if stage == "validate":
            files = dict.fromkeys([self.device.path, *device_files(settings.device_lib)])
            return {"device": self._device, "library": {str(path): content_of(path) for path in files}}
        problems = [name for group in self.groups.values() for name in group.problems]
        strays = self.supplied.strays(problems) if self.supplied else ()
        return {
            "device": self._device | {"name": self.device.name},
            "suite": settings.suite_name,
            "suite_file": digests([suite_path(settings.suite).expanduser()]),
            "type": settings.type,
            "run_id": settings.run_id,
            "stand_in": settings.stand_in,
            "store": settings.store
            and {"folder": str(settings.store), "acceptances": acceptance_digest(settings.store)},
            "problems": problems,
            "skipped": [
                {"problem": problem_id(skip.problem), "type": type_name(skip.problem), "reason": skip.reason}
                for skip in self.skipped
            ],
            "unsupported": [asdict(entry) for entry in self.listing.unsupported],
            "strays": [
                {"file": str(path), "kernel": kernel, "reason": reason} for path, kernel, reason in strays
            ],
            "after": [str(self.record("compare", group)) for group in self.groups],
        }


def plans_for(settings: Settings) -> Mapping[str, Plan]:
    """By device key."""
    listing = load_suite(settings.suite, default_type=settings.type)
    plans: dict[str, Plan] = {}
    for plan in (Plan(settings, listing, hw) for hw in settings.hw):
        first = plans.setdefault(plan.device.key, plan).device
        if not first.path.samefile(plan.device.path):
            raise InputError(f"{first.path} and {plan.device.path} are both {first.key}; rename one")
    return plans
