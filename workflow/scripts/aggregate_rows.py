from gemmcheck.stages.script import run_stage
from gemmcheck.stages.tables import aggregate_rows

run_stage(aggregate_rows, globals()["snakemake"])
