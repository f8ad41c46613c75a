from pathlib import Path

from gemmcheck.stages.job import Job, explained
from gemmcheck.stages.tables import classify_rows


def main(job: Job) -> None:
    with explained(job):
        classify_rows(
            Path(job.input.plan),
            Path(job.input.aggregated),
            Path(job.output.comparisons),
            Path(job.output.baselines),
            Path(job.output.record),
        )


if __name__ == "__main__":
    main(globals()["snakemake"])
