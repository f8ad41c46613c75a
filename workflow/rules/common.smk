import atexit
import shlex
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

from gemmcheck.bundle import ROOT
from gemmcheck.pipeline import upkeep
from gemmcheck.pipeline.cluster import gpu_request, resources_of
from gemmcheck.pipeline.console import Console
from gemmcheck.pipeline.damage import damaged_records
from gemmcheck.pipeline.locks import joined
from gemmcheck.pipeline.plan import plans_for
from gemmcheck.pipeline.settings import require_nothing_dropped, settings_from, start_time
from gemmcheck.stages.calling import run_locally

IS_MAIN, LOCKS, CONSOLE, OUTPUT = workflow.is_main_process, ExitStack(), Console(), workflow.output_settings
if IS_MAIN and not (OUTPUT.dryrun or OUTPUT.verbose or OUTPUT.printshellcmds or OUTPUT.debug_dag):
    CONSOLE.attach(logger)


configfile: ROOT / "config/config.yaml"


# Snakemake hands --config to a cluster job's shell in Python's quoting, unless it is quoted already.
workflow.config_settings.config_args = list(map(shlex.quote, workflow.config_settings.config_args))

atexit.register(LOCKS.close)
with upkeep.starting(config, withdraw=IS_MAIN and not OUTPUT.dryrun):
    if IS_MAIN:
        require_nothing_dropped(sys.argv)
    else:
        LOCKS.enter_context(joined())  # now, since Snakemake deletes a job's outputs before its script starts
    NOW, SETTINGS = start_time(IS_MAIN), settings_from(config)
    PLANS = plans_for(SETTINGS, NOW)
    GPUS = {hw: gpu_request(plan) for hw, plan in PLANS.items()}
    DAMAGED = {path for plan in PLANS.values() if IS_MAIN for path in damaged_records(plan)}

RUN = f"results/{{hw}}/{SETTINGS.suite_name}"
JOB = "{group}-{digest}"
STARTED = f"{RUN}/logs/started-{NOW:%Y%m%dT%H%M%S.%f}"


wildcard_constraints:
    hw="[^/]+",
    group="[0-9a-f]+",
    digest="[0-9a-f]+",


def job(stage):
    return lambda wildcards: PLANS[wildcards.hw].confirmed_job(
        stage, wildcards.get("group"), wildcards.get("digest")
    )


def record(stage):
    return lambda wildcards: PLANS[wildcards.hw].record(stage, wildcards.get("group"))


def fixed_record(stage):
    return lambda wildcards: PLANS[wildcards.hw].folder.records / f"{stage}.json"


def if_damaged(own_record):
    """An input that makes a finished job run again if its work is lost."""
    return lambda wildcards: STARTED.format(hw=wildcards.hw) if own_record(wildcards) in DAMAGED else []


def group_of(wildcards):
    return PLANS[wildcards.hw].groups[wildcards.group]


def job_resources(stage):
    def resource(name):
        return lambda wildcards, attempt: resources_of(PLANS[wildcards.hw], stage, wildcards.group, attempt)[
            name
        ]

    return {name: resource(name) for name in ("mem_mb", "runtime")}


def gpu_resources():
    """Only those that are set, since even None would hide the profile's default."""

    def resource(name):
        return lambda wildcards: GPUS[wildcards.hw][name]

    return {name: resource(name) for request in GPUS.values() for name in request}


def files_of_due_jobs():
    """The files that this run will write, and those of them that were named in --forcerun or --forceall."""
    due = {
        Path(file): due_job.rule.name for due_job in workflow.dag.needrun_jobs() for file in due_job.output
    }
    named, everything = set(map(str, workflow.dag_settings.forcerun)), workflow.dag_settings.forceall
    return due, {file for file, rule_name in due.items() if everything or named & {rule_name, str(file)}}


onstart:
    if workflow.touch:
        sys.exit("gemmcheck: --touch would pass the run without checking anything; leave it out")
    with upkeep.starting(config, withdraw=True):
        LOCKS.enter_context(upkeep.running(PLANS.values(), SETTINGS, *files_of_due_jobs()))
    # As --force-use-threads, whatever the profile. Each `run:` would otherwise start a second Snakemake.
    workflow.scheduler.get_executor(next(iter(workflow.dag.jobs))).use_threads = True
    CONSOLE.start()
    atexit.register(CONSOLE.finish)


def print_summaries():
    """At exit, so that they follow Snakemake's own closing lines."""
    atexit.register(print, *map(upkeep.final_summary, PLANS.values()), sep="\n", end="", flush=True)
    atexit.register(CONSOLE.finish)  # which is then called first


def cancel_timers():
    """The scheduler sets one for a second later whenever it starts a job, and Python would wait for it."""
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer):
            thread.cancel()


onsuccess:
    print_summaries()
    cancel_timers()


onerror:
    print_summaries()
    cancel_timers()
