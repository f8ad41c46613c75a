from pathlib import Path

from gemmcheck.stages.job import Job, explained
from gemmcheck.stages.reports import write_reports


def main(job: Job) -> None:
    with explained(job):
        write_reports(
            Path(job.input.classified),
            Path(job.output.html),
            Path(job.output.json),
            Path(job.output.junit),
            Path(job.output.record),
        )


if __name__ == "__main__":
    main(globals()["snakemake"])
