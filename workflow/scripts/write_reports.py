from gemmcheck.stages.reports import write_reports
from gemmcheck.stages.script import run_stage

run_stage(write_reports, globals()["snakemake"])
