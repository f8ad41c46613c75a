rule write_reports:
    input:
        rules.classify_rows.output.comparisons,
        rules.classify_rows.output.baselines,
        rules.audit_devices.output.table,
        if_damaged(fixed_record("report")),
        classified=rules.classify_rows.output.record,
    output:
        html=f"{RUN}/report.html",
        json=f"{RUN}/report.json",
        junit=f"{RUN}/junit.xml",
        record=f"{RUN}/records/report.json",
    log:
        f"{RUN}/logs/report.log",
    localrule: True
    run:
        run_locally("reports:write_reports", input, output, params, log)
