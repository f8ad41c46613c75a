rule obtain_outputs:
    input:
        AUDITED,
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
        spec=spec("outputs"),
    script:
        "../scripts/obtain_outputs.py"
