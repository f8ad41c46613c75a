"""Which source files each stage's result depends on. Snakemake does not notice edits to a package."""

from gemmcheck.files.digests import code_digest


def stage_code(stage: str) -> str:
    return code_digest("**/*.py", "**/*.json", "report/templates/*")
