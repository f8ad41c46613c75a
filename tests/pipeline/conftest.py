import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest
import yaml

from gemmcheck.bundle import ROOT
from gemmcheck.pipeline import upkeep
from gemmcheck.pipeline.plan import GROUP_STAGES, plans_for
from gemmcheck.pipeline.settings import settings_from

TINY = [
    {"type": "BBS_TN", "size": [[24, 20, 96]]},
    {"type": "SSS_NN", "size": [[17, 33, 70]]},
]
SCRIPTS = dict(
    zip(
        GROUP_STAGES,
        ("generate_inputs", "compute_references", "obtain_outputs", "compare_outputs"),
        strict=True,
    )
)


def run_script(name, log, **parts):
    """Runs a script of the workflow as Snakemake does, and returns whether it succeeded."""
    job = SimpleNamespace(log=[log], **{part: SimpleNamespace(**named) for part, named in parts.items()})
    log.parent.mkdir(parents=True, exist_ok=True)
    try:
        runpy.run_path(str(ROOT / "workflow/scripts" / f"{name}.py"), {"snakemake": job}, "__main__")
    except SystemExit as exit:
        return not exit.code
    return True


class Pipeline:
    """The workflow's scripts in order, in this process and the working folder, without Snakemake."""

    def plan(self, problems=TINY, **config):
        if "suite" not in config:
            Path("tiny.yaml").write_text(yaml.safe_dump({"problems": problems}))
        defaults = yaml.safe_load((ROOT / "config/config.yaml").read_text())
        (plan,) = plans_for(
            settings_from(defaults | {"hw": "gfx950", "suite": "tiny.yaml"} | config)
        ).values()
        return plan

    def run(self, problems=TINY, **config):
        """What the run left behind. `.said` is the summary, or else the error."""
        plan = self.plan(problems, **config)
        upkeep.forget_lost_work(plan)
        upkeep.clear_outdated(plan)
        folder, redone = plan.folder.path, []
        passed = all(self._jobs(plan, redone))
        finished = (folder / "report.json").exists()
        return SimpleNamespace(
            passed=passed,
            said=upkeep.last_words(plan),
            rows=pq.read_table(folder / "comparisons.parquet").to_pylist() if finished else None,
            report=json.loads((folder / "report.json").read_text()) if finished else None,
            folder=folder,
            plan=plan,
            redone=redone,
        )

    def _jobs(self, plan, redone):
        folder, records, logs = plan.folder.path, plan.folder.records, plan.folder.logs

        def planned(script, stage, group=None):
            record, spec = plan.record(stage, group), json.loads(json.dumps(plan.spec(stage, group)))
            if record.exists():
                return True
            redone.append(stage)
            return run_script(script, logs / f"{stage}.log", output={"record": record}, params={"spec": spec})

        def fixed(script, stage, inputs, **outputs):
            outputs["record"] = records / f"{stage}.json"
            return run_script(script, logs / f"{stage}.log", input=inputs, output=outputs)

        yield planned("validate_devices", "validate")
        if redone or not (records / "audit.json").exists():
            yield fixed(
                "audit_devices",
                "audit",
                {"validation": plan.record("validate")},
                table=folder / "audit.parquet",
            )
        for stage, script in SCRIPTS.items():
            yield from (planned(script, stage, group) for group in plan.groups)
        yield planned("record_plan", "plan")
        inputs = {"plan": plan.record("plan"), "audit": records / "audit.json"}
        yield fixed("aggregate_rows", "aggregate", inputs, table=records / "rows.parquet")
        inputs = {"plan": plan.record("plan"), "aggregated": records / "aggregate.json"}
        tables = {name: folder / f"{name}.parquet" for name in ("comparisons", "baselines")}
        yield fixed("classify_rows", "classify", inputs, **tables)
        reports = {
            "html": folder / "report.html",
            "json": folder / "report.json",
            "junit": folder / "junit.xml",
        }
        yield fixed("write_reports", "report", {"classified": records / "classify.json"}, **reports)
        inputs, params = {"reported": records / "report.json"}, {"print_max": plan.settings.print_max}
        yield run_script("gate", logs / "summary.log", input=inputs, params=params)


@pytest.fixture
def pipeline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GEMMCHECK_DEFAULT_RUN_ID", "")  # so that it is restored after the test
    monkeypatch.delenv("GEMMCHECK_DEFAULT_RUN_ID")
    return Pipeline()
