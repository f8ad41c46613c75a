from pathlib import Path

from gemmcheck.stages.compare import compare_outputs
from gemmcheck.stages.job import Job, explained


def main(job: Job) -> None:
    with explained(job):
        compare_outputs(job.params.spec, Path(job.output.record))


if __name__ == "__main__":
    main(globals()["snakemake"])
