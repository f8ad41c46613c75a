rule validate_devices:
    input:
        if_damaged(record("validate")),
    output:
        record=f"{RUN}/records/validate/all-{{digest}}.json",
    log:
        f"{RUN}/logs/validate-{{digest}}.log",
    localrule: True
    params:
        job=job("validate"),
    run:
        run_locally("devices:validate_library", input, output, params, log)


rule audit_devices:
    input:
        if_damaged(fixed_record("audit")),
        validation=record("validate"),
    output:
        table=f"{RUN}/audit.parquet",
        record=f"{RUN}/records/audit.json",
    log:
        f"{RUN}/logs/audit.log",
    localrule: True
    params:
        job=job("validate"),
    run:
        run_locally("devices:audit_library", input, output, params, log)


# Jobs wait for the audit to pass, but a new audit is no reason to redo them.
AUDITED = ancient(f"{RUN}/records/audit.json")
