from gemmcheck.stages.inputs import generate_inputs
from gemmcheck.stages.script import run_stage

run_stage(generate_inputs, globals()["snakemake"])
