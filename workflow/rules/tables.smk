rule record_plan:
    output:
        record=f"{RUN}/records/plan/all-{{digest}}.json",
    log:
        f"{RUN}/logs/plan-{{digest}}.log",
    localrule: True
    params:
        spec=spec("plan"),
    script:
        "../scripts/record_plan.py"


rule aggregate_rows:
    input:
        lambda wildcards: PLANS[wildcards.hw].spec("plan")["after"],
        plan=record("plan"),
        audit=rules.audit_devices.output.record,
    output:
        table=f"{RUN}/records/rows.parquet",
        record=f"{RUN}/records/aggregate.json",
    log:
        f"{RUN}/logs/aggregate.log",
    localrule: True
    script:
        "../scripts/aggregate_rows.py"


rule classify_rows:
    input:
        rules.aggregate_rows.output.table,
        plan=record("plan"),
        aggregated=rules.aggregate_rows.output.record,
    output:
        comparisons=f"{RUN}/comparisons.parquet",
        baselines=f"{RUN}/baselines.parquet",
        record=f"{RUN}/records/classify.json",
    log:
        f"{RUN}/logs/classify.log",
    localrule: True
    script:
        "../scripts/classify_rows.py"
