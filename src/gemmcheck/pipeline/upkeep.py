"""Keeping results/ true to the plan. Only a run's main process does this."""

import math
import shutil
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from gemmcheck.errors import InputError
from gemmcheck.files.atomic import PARTIALS
from gemmcheck.pipeline import locks as claims
from gemmcheck.pipeline.disk import make_room
from gemmcheck.pipeline.plan import GROUP_STAGES, Plan
from gemmcheck.pipeline.settings import Settings
from gemmcheck.pipeline.supplied import content_of
from gemmcheck.runs.layout import PRODUCTS, RESULTS
from gemmcheck.runs.record import read_record

_TURNS = RESULTS / ".upkeep.lock"
_ABANDONED_SECONDS = 24 * 3600  # a store has no locks, so only age tells that a file's writer is dead


@contextmanager
def prepared(plans: Collection[Plan], settings: Settings, dry_run: bool = False) -> Iterator[None]:
    """Holds the plans' folders, having cleared up after any run that was killed in them."""
    folders = [plan.folder.path for plan in plans]
    with ExitStack() as held:
        with claims.one_at_a_time(_TURNS):
            held.enter_context(claims.claimed(folders))
        for plan in plans:
            claims.outlast_orphans(plan.folder.path)
            _remove_partials(plan.folder.path)
            plan.folder.passed.unlink(missing_ok=True)
        if settings.store:
            _remove_partials(settings.store, before=time.time() - _ABANDONED_SECONDS)
        with claims.one_at_a_time(_TURNS):
            make_room(plans, None if dry_run else settings.cache_limit)
        for plan in plans:
            forget_lost_work(plan)
        with claims.admitting_jobs(folders):
            yield


def _remove_partials(folder: Path, before: float = math.inf) -> None:
    for path in folder.rglob(PARTIALS):
        with suppress(FileNotFoundError, PermissionError):  # in a store, they may be another user's
            if path.lstat().st_mtime < before:
                path.unlink()


def forget_lost_work(plan: Plan) -> None:
    """Drop each record that is damaged or whose files are, so that Snakemake makes it again.

    Files are hashed only where a job is about to use them, so a run with nothing to do stays quick.
    """
    for path in plan.records():
        if not _has_its_files(path):
            path.unlink(missing_ok=True)
    for group in plan.groups:
        records = [plan.record(stage, group) for stage in GROUP_STAGES]
        if not all(path.exists() for path in records):
            for path in records:
                if path.exists() and not _still_holds(path):
                    path.unlink()


def _has_its_files(record: Path) -> bool:
    try:
        return all(Path(file).exists() for file in read_record(record).outputs)
    except InputError:
        return False


def _still_holds(path: Path) -> bool:
    """Whether the records that it follows are still there, and its files unchanged."""
    record = read_record(path)
    if not all(Path(earlier).exists() for earlier in record.operands.get("after", {}).values()):
        return False
    changed = [file for file, sha256 in record.outputs.items() if content_of(Path(file)) != sha256]
    for file in changed:
        print(f"gemmcheck: {file} is not as it was written, so it will be made again", file=sys.stderr)
    return not changed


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
    logs = (log.read_text(encoding="utf-8") for log in sorted(plan.folder.logs.rglob("*.log")))
    said = "".join(dict.fromkeys(logs))
    return said or f"{plan.device.key}: stopped before it had a verdict; the errors above say why\n"
