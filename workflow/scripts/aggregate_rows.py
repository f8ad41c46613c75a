from pathlib import Path

from gemmcheck.stages.job import Job, explained
from gemmcheck.stages.tables import aggregate_rows


def main(job: Job) -> None:
    with explained(job):
        aggregate_rows(
            Path(job.input.plan), Path(job.input.audit), Path(job.output.table), Path(job.output.record)
        )


if __name__ == "__main__":
    main(globals()["snakemake"])
