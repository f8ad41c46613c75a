from pathlib import Path

from gemmcheck.stages.job import Job, explained
from gemmcheck.stages.reference import compute_references


def main(job: Job) -> None:
    with explained(job):
        compute_references(job.params.spec, Path(job.output.record))


if __name__ == "__main__":
    main(globals()["snakemake"])
