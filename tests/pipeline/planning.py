"""Plans in the working folder, and single stages of them. tests/workflow runs whole ones."""

from datetime import UTC, datetime
from pathlib import Path

import yaml

from gemmcheck.bundle import ROOT
from gemmcheck.pipeline.plan import plans_for
from gemmcheck.pipeline.settings import settings_from
from gemmcheck.pipeline.upkeep import running
from gemmcheck.runs.record import read_record
from gemmcheck.stages.compare import comparisons
from gemmcheck.stages.inputs import generate_inputs
from gemmcheck.stages.outputs import obtain_outputs
from gemmcheck.stages.reference import compute_references
from tests.workflow.running import TINY

_STAGES = {"inputs": generate_inputs, "reference": compute_references, "outputs": obtain_outputs}


def plan_of(problems=TINY, started=None, **config):
    """Without `suite`, `problems` go in tiny.yaml."""
    if "suite" not in config:
        Path("tiny.yaml").write_text(yaml.safe_dump({"problems": problems}))
    defaults = yaml.safe_load((ROOT / "config/config.yaml").read_text())
    settings = settings_from(defaults | {"hw": "gfx950", "suite": "tiny.yaml"} | config)
    (plan,) = plans_for(settings, started or datetime.now(UTC)).values()
    return plan


def live(plan):
    return running([plan], plan.settings, (), ())


def do(plan, stage):
    """The record of that stage's job, in a plan of one group."""
    (group,) = plan.groups
    _STAGES[stage](plan.job(stage, group), plan.record(stage, group))
    return read_record(plan.record(stage, group))


def compare_supplied(plan):
    """A comparison for each supplied output, in a plan of one group."""
    (group,) = plan.groups
    return comparisons(plan.job("compare", group), plan.job("outputs", group).supplied)[0]
