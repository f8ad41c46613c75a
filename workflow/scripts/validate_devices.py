from pathlib import Path

from gemmcheck.stages.devices import validate_library
from gemmcheck.stages.job import Job, explained


def main(job: Job) -> None:
    with explained(job):
        validate_library(job.params.spec, Path(job.output.record))


if __name__ == "__main__":
    main(globals()["snakemake"])
