rule compare_outputs:
    input:
        AUDITED,
        if_damaged(record("compare")),
        record("reference"),
        record("outputs"),
    output:
        record=f"{RUN}/records/compare/{JOB}.json",
    log:
        f"{RUN}/logs/compare/{JOB}.log",
    threads: lambda wildcards: group_of(wildcards).threads
    resources:
        **job_resources("compare"),
    params:
        job=job("compare"),
    script:
        "../scripts/compare_outputs.py"
