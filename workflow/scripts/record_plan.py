from gemmcheck.stages.listing import record_plan
from gemmcheck.stages.script import run_stage

run_stage(record_plan, globals()["snakemake"])
