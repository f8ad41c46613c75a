"""Finding the finished jobs whose work is lost, which Snakemake would take for done. This only reads."""

from pathlib import Path

from gemmcheck.errors import InputError
from gemmcheck.files.digests import content_of
from gemmcheck.pipeline.plan import Plan
from gemmcheck.pipeline.sources import VERSIONS
from gemmcheck.runs.record import read_record


def damaged_records(plan: Plan) -> set[Path]:
    """The records that are unreadable, or whose files or earlier records are not as they say."""
    folder = plan.folder.records
    return {
        path for path in (*plan.records, *folder.glob("*.json")) if path.exists() and not _holds(path, folder)
    }


def _holds(path: Path, folder: Path) -> bool:
    try:
        record = read_record(path)
        if record.stage in VERSIONS and not all(Path(file).stat().st_size for file in record.outputs):
            return False
    except (InputError, OSError):
        return False
    files = {file: sha256 for file, sha256 in record.inputs.items() if folder in Path(file).parents}
    if record.stage not in VERSIONS:  # the cache hashes its own files, when a job needs them
        files |= record.outputs
    return all(content_of(Path(file)) == sha256 for file, sha256 in files.items())
