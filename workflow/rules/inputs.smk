rule generate_inputs:
    input:
        AUDITED,
    output:
        record=f"{RUN}/records/inputs/{JOB}.json",
    log:
        f"{RUN}/logs/inputs/{JOB}.log",
    resources:
        **job_resources("inputs"),
    params:
        spec=spec("inputs"),
    script:
        "../scripts/generate_inputs.py"
