from pathlib import Path

from gemmcheck.stages.job import Job, explained
from gemmcheck.stages.outputs import obtain_outputs


def main(job: Job) -> None:
    with explained(job):
        obtain_outputs(job.params.spec, Path(job.output.record))


if __name__ == "__main__":
    main(globals()["snakemake"])
