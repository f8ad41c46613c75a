from gemmcheck.stages.calling import run_stage
from gemmcheck.stages.reference import compute_references

run_stage(compute_references, globals()["snakemake"])
