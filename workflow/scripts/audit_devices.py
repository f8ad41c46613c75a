from pathlib import Path

from gemmcheck.stages.devices import audit_library
from gemmcheck.stages.job import Job, explained


def main(job: Job) -> None:
    with explained(job):
        audit_library(Path(job.input.validation), Path(job.output.table), Path(job.output.record))


if __name__ == "__main__":
    main(globals()["snakemake"])
