# With no output, it runs every time: a failed run fails again, and a passed one prints its summary.
rule gate:
    input:
        # Snakemake remakes a missing file only if a job that runs asks for it.
        lambda _: [record for plan in PLANS.values() for record in plan.records()],
        expand(rules.audit_devices.output, hw=PLANS),
        expand(rules.aggregate_rows.output, hw=PLANS),
        expand(rules.classify_rows.output, hw=PLANS),
        expand(rules.write_reports.output, hw=PLANS),
        reported=expand(rules.write_reports.output.record, hw=PLANS),
    log:
        expand(f"{RUN}/logs/summary.log", hw=PLANS),
    localrule: True
    params:
        print_max=SETTINGS.print_max,
    script:
        "../scripts/gate.py"
