# Its output has a new name each time, so a job that takes it as an input always runs.
rule start:
    output:
        touch(STARTED),
    localrule: True


# A failed run fails again, and a passed one prints its summary.
# Each device has its own, so that one's failure never hides another's verdict.
rule gate_device:
    input:
        # Snakemake remakes a missing file only if a job that runs asks for it.
        lambda wildcards: PLANS[wildcards.hw].records,
        rules.audit_devices.output,
        rules.aggregate_rows.output,
        rules.classify_rows.output,
        rules.write_reports.output,
        STARTED,
        report=rules.write_reports.output.json,
    output:
        touch(f"{RUN}/logs/passed"),
    log:
        f"{RUN}/logs/summary.log",
    retries: 0
    localrule: True
    params:
        summary=f"{RUN}/logs/summary.log",
        print_max=SETTINGS.print_max,
    run:
        run_locally("gate:gate", input, output, params, log)


rule gate:
    input:
        [plan.folder.passed for plan in PLANS.values()],
        expand(STARTED, hw=PLANS),
    localrule: True
