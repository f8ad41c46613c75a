from gemmcheck.stages.calling import run_stage
from gemmcheck.stages.outputs import obtain_outputs

run_stage(obtain_outputs, globals()["snakemake"])
