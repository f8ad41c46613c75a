from gemmcheck.stages.calling import run_stage
from gemmcheck.stages.inputs import generate_inputs

run_stage(generate_inputs, globals()["snakemake"])
