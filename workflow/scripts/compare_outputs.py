from gemmcheck.stages.compare import compare_outputs
from gemmcheck.stages.script import run_stage

run_stage(compare_outputs, globals()["snakemake"])
