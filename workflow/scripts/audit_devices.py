from gemmcheck.stages.devices import audit_library
from gemmcheck.stages.script import run_stage

run_stage(audit_library, globals()["snakemake"])
