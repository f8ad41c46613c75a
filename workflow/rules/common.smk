import sys

from gemmcheck.bundle import ROOT
from gemmcheck.errors import InputError
from gemmcheck.stages import upkeep
from gemmcheck.stages.plan import plans_for
from gemmcheck.stages.settings import settings_from


configfile: ROOT / "config/config.yaml"


try:
    SETTINGS = settings_from(config)
    PLANS = plans_for(SETTINGS)
    if workflow.is_main_process:
        upkeep.require_disk(PLANS.values())
        for plan in PLANS.values():
            upkeep.forget_lost_work(plan)
except InputError as error:
    sys.exit(f"gemmcheck: {error}")

RUN = f"results/{{hw}}/{SETTINGS.suite_name}"
JOB = "{group}-{digest}"


wildcard_constraints:
    hw="[^/]+",
    group="[0-9a-f]+",
    digest="[0-9a-f]+",


def spec(stage):
    return lambda wildcards: PLANS[wildcards.hw].spec(stage, wildcards.get("group"))


def record(stage):
    return lambda wildcards: PLANS[wildcards.hw].record(stage, wildcards.get("group"))


def group_of(wildcards):
    return PLANS[wildcards.hw].groups[wildcards.group]


onstart:
    for plan in PLANS.values():
        upkeep.clear_outdated(plan)


onsuccess:
    print(*map(upkeep.last_words, PLANS.values()), sep="\n", end="", flush=True)


onerror:
    print(*map(upkeep.last_words, PLANS.values()), sep="\n", end="", flush=True)
