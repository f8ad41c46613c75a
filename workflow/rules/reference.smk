rule compute_references:
    input:
        AUDITED,
        if_damaged(record("reference")),
        record("inputs"),
    output:
        record=f"{RUN}/records/reference/{JOB}.json",
    log:
        f"{RUN}/logs/reference/{JOB}.log",
    threads: lambda wildcards: group_of(wildcards).threads
    resources:
        **job_resources("reference"),
    params:
        job=job("reference"),
    script:
        "../scripts/compute_references.py"
