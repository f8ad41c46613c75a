from gemmcheck.stages.script import run_stage
from gemmcheck.stages.tables import classify_rows

run_stage(classify_rows, globals()["snakemake"])
