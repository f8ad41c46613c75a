from pathlib import Path

from gemmcheck.stages.job import Job, explained
from gemmcheck.stages.listing import record_plan


def main(job: Job) -> None:
    with explained(job):
        record_plan(job.params.spec, Path(job.output.record))


if __name__ == "__main__":
    main(globals()["snakemake"])
