import sys
from pathlib import Path

from gemmcheck.stages.gate import gate
from gemmcheck.stages.job import Job, explained


def main(job: Job) -> None:
    with explained(job):
        runs = zip(job.input.reported, job.log, strict=True)
        passed = [gate(Path(reported), Path(summary), job.params.print_max) for reported, summary in runs]
    if not all(passed):
        sys.exit(1)


if __name__ == "__main__":
    main(globals()["snakemake"])
