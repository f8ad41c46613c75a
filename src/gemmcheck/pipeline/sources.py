"""Which code each stage's result depends on. Snakemake does not notice edits to a package."""

from gemmcheck.files.digests import package_digest

# These files are costly, so they outlive other changes. Raise a version whenever its files' content changes.
VERSIONS = {"inputs": 1, "reference": 1}


def stage_code(stage: str) -> str:
    return f"version {VERSIONS[stage]}" if stage in VERSIONS else package_digest()
