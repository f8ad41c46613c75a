import sys
from pathlib import Path

from gemmcheck.stages.gate import gate
from gemmcheck.stages.job import Job, explained


def main(job: Job) -> None:
    with explained(job):
        passed = gate(Path(job.input.reported), Path(job.log[0]), job.params.print_max)
    if not passed:
        sys.exit(1)


if __name__ == "__main__":
    main(globals()["snakemake"])
