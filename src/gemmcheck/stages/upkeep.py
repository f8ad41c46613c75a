"""Keeping results/ true to the plan."""

import shutil
from collections.abc import Collection
from pathlib import Path

from gemmcheck.errors import InputError
from gemmcheck.provenance.record import read_record
from gemmcheck.stages.groups import input_bytes, output_bytes, reference_bytes
from gemmcheck.stages.layout import PRODUCTS, RESULTS, cached_inputs, cached_reference
from gemmcheck.stages.plan import Plan


def forget_lost_work(plan: Plan) -> None:
    """Drop each record that is damaged or whose files are gone, so that Snakemake makes it again."""
    for path in plan.records():
        try:
            whole = path.exists() and all(Path(file).exists() for file in read_record(path).outputs)
        except InputError:
            whole = False
        if not whole:
            path.unlink(missing_ok=True)


def require_disk(plans: Collection[Plan]) -> None:
    needs: dict[Path, int] = {}
    for plan in plans:
        for group in plan.groups.values():
            for name, problem in group.problems.items():
                needs |= {
                    cached_inputs(problem): input_bytes(problem),
                    cached_reference(problem): reference_bytes(problem),
                }
                needs |= {plan.folder.output(kernel, name): output_bytes(problem) for kernel in plan.kernels}
    needed = sum(size for path, size in needs.items() if not path.exists())
    free = shutil.disk_usage(RESULTS if RESULTS.exists() else Path()).free
    if needed > free:
        raise InputError(
            f"this run needs {needed / 2**30:,.1f} GiB in {RESULTS}/, and {free / 2**30:,.1f} GiB are free"
        )


def clear_outdated(plan: Plan) -> None:
    """Remove what belongs to another plan, so that a run that stops early leaves no old report behind."""
    folder = plan.folder
    if not plan.record("plan").exists() or not plan.record("validate").exists():
        for name in PRODUCTS:
            (folder.path / name).unlink(missing_ok=True)
    problems = [name for group in plan.groups.values() for name in group.problems]
    current = {*plan.records(), *map(folder.inputs, problems)}
    for path in {*folder.records.glob("*/*"), *folder.path.glob("inputs/*")} - current:
        path.unlink()
    shutil.rmtree(folder.logs, ignore_errors=True)


def last_words(plan: Plan) -> str:
    """The summary, or else why the run stopped before there was one."""
    return "".join(
        dict.fromkeys(log.read_text(encoding="utf-8") for log in sorted(plan.folder.logs.rglob("*.log")))
    )
