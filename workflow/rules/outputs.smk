rule obtain_outputs:
    input:
        AUDITED,
        if_damaged(record("outputs")),
        record("inputs"),
    output:
        record=f"{RUN}/records/outputs/{JOB}.json",
    log:
        f"{RUN}/logs/outputs/{JOB}.log",
    threads: lambda wildcards: group_of(wildcards).threads
    resources:
        **job_resources("outputs"),
        **gpu_resources(),
    params:
        job=job("outputs"),
    script:
        "../scripts/obtain_outputs.py"
