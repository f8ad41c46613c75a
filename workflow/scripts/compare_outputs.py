from gemmcheck.stages.calling import run_stage
from gemmcheck.stages.compare import compare_outputs

run_stage(compare_outputs, globals()["snakemake"])
