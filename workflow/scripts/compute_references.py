from gemmcheck.stages.reference import compute_references
from gemmcheck.stages.script import run_stage

run_stage(compute_references, globals()["snakemake"])
