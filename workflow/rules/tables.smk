rule record_plan:
    input:
        if_damaged(record("plan")),
    output:
        record=f"{RUN}/records/plan/all-{{digest}}.json",
    log:
        f"{RUN}/logs/plan-{{digest}}.log",
    localrule: True
    params:
        job=job("plan"),
    run:
        run_locally("listing:record_plan", input, output, params, log)


rule aggregate_rows:
    input:
        lambda wildcards: PLANS[wildcards.hw].job("plan", None).after,
        if_damaged(fixed_record("aggregate")),
        plan=record("plan"),
        audit=rules.audit_devices.output.record,
    output:
        table=f"{RUN}/records/rows.parquet",
        record=f"{RUN}/records/aggregate.json",
    log:
        f"{RUN}/logs/aggregate.log",
    localrule: True
    params:
        job=job("plan"),
    run:
        run_locally("tables:aggregate_rows", input, output, params, log)


rule classify_rows:
    input:
        rules.aggregate_rows.output.table,
        # A store may have changed since the last run.
        STARTED if SETTINGS.store else if_damaged(fixed_record("classify")),
        aggregated=rules.aggregate_rows.output.record,
    output:
        comparisons=f"{RUN}/comparisons.parquet",
        baselines=f"{RUN}/baselines.parquet",
        record=f"{RUN}/records/classify.json",
    log:
        f"{RUN}/logs/classify.log",
    localrule: True
    params:
        job=job("plan"),
    run:
        run_locally("tables:classify_rows", input, output, params, log)
