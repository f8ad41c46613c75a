from gemmcheck.stages.gate import gate
from gemmcheck.stages.script import run_stage

run_stage(gate, globals()["snakemake"])
