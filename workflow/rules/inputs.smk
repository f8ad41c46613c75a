rule generate_inputs:
    input:
        AUDITED,
        if_damaged(record("inputs")),
    output:
        record=f"{RUN}/records/inputs/{JOB}.json",
    log:
        f"{RUN}/logs/inputs/{JOB}.log",
    resources:
        **job_resources("inputs"),
    params:
        job=job("inputs"),
    script:
        "../scripts/generate_inputs.py"
