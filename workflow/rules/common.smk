import atexit
import shlex
import sys
from contextlib import ExitStack

from gemmcheck.bundle import ROOT
from gemmcheck.errors import InputError
from gemmcheck.pipeline import locks as claims
from gemmcheck.pipeline import upkeep
from gemmcheck.pipeline.cluster import gpu_request, resources_of
from gemmcheck.pipeline.plan import plans_for
from gemmcheck.pipeline.settings import settings_from


configfile: ROOT / "config/config.yaml"


# Snakemake hands --config to a cluster job's shell in Python's quoting, unless it is quoted already.
workflow.config_settings.config_args = list(map(shlex.quote, workflow.config_settings.config_args))

LOCKS = ExitStack()
atexit.register(LOCKS.close)
try:
    if not workflow.is_main_process:
        LOCKS.enter_context(claims.joined())
    SETTINGS = settings_from(config)
    PLANS = plans_for(SETTINGS)
    GPUS = {hw: gpu_request(plan) for hw, plan in PLANS.items()}
    if workflow.is_main_process:
        LOCKS.enter_context(
            upkeep.prepared(PLANS.values(), SETTINGS, dry_run=workflow.output_settings.dryrun)
        )
except (InputError, OSError) as error:
    sys.exit(f"gemmcheck: {error}")

RUN = f"results/{{hw}}/{SETTINGS.suite_name}"
JOB = "{group}-{digest}"


wildcard_constraints:
    hw="[^/]+",
    group="[0-9a-f]+",
    digest="[0-9a-f]+",


def spec(stage):
    return lambda wildcards: PLANS[wildcards.hw].confirmed_spec(
        stage, wildcards.get("group"), wildcards.digest
    )


def record(stage):
    return lambda wildcards: PLANS[wildcards.hw].record(stage, wildcards.get("group"))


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


onstart:
    for plan in PLANS.values():
        upkeep.clear_outdated(plan)


def say_last_words():
    """At exit, so that they follow Snakemake's own closing lines."""
    atexit.register(print, *map(upkeep.last_words, PLANS.values()), sep="\n", end="", flush=True)


onsuccess:
    say_last_words()


onerror:
    say_last_words()
