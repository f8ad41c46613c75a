from gemmcheck.stages.outputs import obtain_outputs
from gemmcheck.stages.script import run_stage

run_stage(obtain_outputs, globals()["snakemake"])
