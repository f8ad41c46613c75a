from gemmcheck.stages.devices import validate_library
from gemmcheck.stages.script import run_stage

run_stage(validate_library, globals()["snakemake"])
