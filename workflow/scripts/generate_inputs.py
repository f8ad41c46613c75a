from pathlib import Path

from gemmcheck.stages.inputs import generate_inputs
from gemmcheck.stages.job import Job, explained


def main(job: Job) -> None:
    with explained(job):
        generate_inputs(job.params.spec, Path(job.output.record))


if __name__ == "__main__":
    main(globals()["snakemake"])
