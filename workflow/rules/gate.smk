# It runs every time: a failed run fails again, and a passed one prints its summary.
# Each device has its own, so that one's failure never hides another's verdict.
rule gate_device:
    input:
        # Snakemake remakes a missing file only if a job that runs asks for it.
        lambda wildcards: list(PLANS[wildcards.hw].records()),
        rules.audit_devices.output,
        rules.aggregate_rows.output,
        rules.classify_rows.output,
        rules.write_reports.output,
        reported=rules.write_reports.output.record,
    output:
        touch(f"{RUN}/logs/passed"),
    log:
        f"{RUN}/logs/summary.log",
    retries: 0
    localrule: True
    params:
        print_max=SETTINGS.print_max,
    script:
        "../scripts/gate.py"


rule gate:
    input:
        [plan.folder.passed for plan in PLANS.values()],
    localrule: True
