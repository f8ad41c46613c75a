"""Working out a run's figures again, from its copy of the suite to its reports."""

import json
from collections.abc import Iterator
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa

from gemmcheck.baselines.acceptances import identity
from gemmcheck.baselines.aggregate import COLUMNS, aggregate
from gemmcheck.baselines.drift import classify
from gemmcheck.baselines.schema import BASELINE_KEY, comparisons_table
from gemmcheck.devices.audit import audit
from gemmcheck.devices.library import load_device
from gemmcheck.errors import InputError
from gemmcheck.files.digests import file_digest
from gemmcheck.importers.suites import load_suite
from gemmcheck.pipeline.sources import stage_code
from gemmcheck.problems.identity import problem_id
from gemmcheck.problems.targeting import Skipped, on_device
from gemmcheck.report.html import write_html
from gemmcheck.report.junit import write_junit
from gemmcheck.report.trends import Trends
from gemmcheck.runs.chain import Chain
from gemmcheck.runs.copies import copies_of
from gemmcheck.runs.discrepancy import Discrepancy
from gemmcheck.stages.job import problems_of
from gemmcheck.stages.reports import audited_figures, report_from
from gemmcheck.stages.tables import gathered_rows
from gemmcheck.trace.runs import HISTORY, table_in
from gemmcheck.verify.differences import compared, without
from gemmcheck.verify.hashes import Verification
from gemmcheck.verify.rows import OTHER_CODE, rejudged

Rows = list[dict[str, Any]]


def recomputed(hashed: Verification) -> Verification:
    """With what recomputing finds. If that is nothing, cached files that have since gone no longer count."""
    chain = hashed.chain
    needed = [file for file in hashed.failed if not (file.original or file.kind in ("input", "reference"))]
    if chain.broken or needed:
        skipped = "nothing was recomputed, since files that the figures rest on are not intact"
        found = [Discrepancy("unconfirmed", "run", chain.places.folder, skipped)]
        return replace(hashed, others=[*hashed.others, *found])
    try:
        found = list(_Recomputation(hashed).findings())
    except (InputError, KeyError, ValueError, TypeError, pa.ArrowException) as error:
        unusable = f"it could not be recomputed: {error}"
        found = [Discrepancy("unconfirmed", "run", chain.places.folder, unusable)]
    remade = {
        file: replace(
            finding, state="note", detail="was evicted or rebuilt; its recipe gives the same figures"
        )
        for file, finding in hashed.failed.items()
        if file.cached and finding.state != "edited" and not found
    }
    return replace(hashed, failed=hashed.failed | remade, others=[*hashed.others, *found])


class _Recomputation:
    def __init__(self, hashed: Verification) -> None:
        self._chain: Chain = hashed.chain
        self._intact = {file.name: file for file in hashed.intact}
        self._folder = self._chain.places.folder
        self._plan_name, plan = self._chain.only("plan")
        self._plan = plan.operands
        copies = copies_of(self._plan)
        self._device, self._suite = (
            self._intact[str(copies[kind].path)].path for kind in ("device", "suite")
        )
        self._excuse = OTHER_CODE if self._plan["code"] != stage_code("plan") else None

    def findings(self) -> Iterator[Discrepancy]:
        yield from self._problems()
        yield from self._audit()
        for name in self._plan["after"]:
            yield from rejudged(self._chain, name, self._device, self._intact)
        yield from self._tables()
        yield from self._reports()

    def _table(self, name: str) -> pa.Table:
        return table_in(self._intact[str(self._chain.places.recorded / name)].path.read_bytes())

    def _same(self, kind: str, name: str, recorded: Any, again: Any) -> Iterator[Discrepancy]:
        return compared(kind, self._folder / name, "", recorded, again, self._excuse)

    def _problems(self) -> Iterator[Discrepancy]:
        """So that none of the suite's has been dropped or altered."""
        listing, device = (
            load_suite(str(self._suite), default_type=self._plan["type"]),
            load_device(self._device),
        )
        settled = [on_device(problem, device) for problem in listing.problems]
        owed = {problem_id(problem): "checked" for problem in settled if not isinstance(problem, Skipped)}
        jobs = (problems_of(self._chain.records[name].operands) for name in self._plan["after"])
        done = {problem_id(problem): "checked" for job in jobs for problem in job.values()}
        yield from compared(
            "record",
            self._chain.places.locate(self._plan_name),
            "",
            done | {"the number unsupported": len(self._plan["unsupported"])},
            owed | {"the number unsupported": len(listing.unsupported)},
            self._excuse,
        )

    def _audit(self) -> Iterator[Discrepancy]:
        file = self._plan["device"]["file"]
        recorded = {figure["path"]: without(figure, "file") for figure in audited_figures(self._folder, file)}
        again = {figure.path: without(vars(figure), "file") for figure in audit([self._device]).figures}
        yield from self._same("table", "audit.parquet", recorded, again)
        sources = self._chain.only("audit")[1].results["sources"].get(file, {})
        cited = load_device(self._device).document.get("Sources", {})
        yield from self._same("record", "records/audit.json", sources, cited)

    def _tables(self) -> Iterator[Discrepancy]:
        chain, earlier = self._chain, self._table(f"records/{HISTORY}")
        audit_name, _ = chain.only("audit")
        rows = gathered_rows(
            self._plan, chain.digests, self._plan_name, audit_name, chain.records.__getitem__
        )
        gathered, stated = self._table("records/rows.parquet"), self._table("comparisons.parquet").to_pylist()
        yield from self._same_rows("records/rows.parquet", gathered.to_pylist(), comparisons_table(rows))
        accepted = {identity(row): row["accepted_reason"] for row in stated if row["accepted_reason"]}
        started = {"run_started": stated[0]["run_started"]} if stated else {}
        run = classify(comparisons_table([row | started for row in rows]), aggregate(earlier), accepted)
        yield from self._same_rows("comparisons.parquet", stated, run)
        baselines = aggregate(pa.concat_tables([earlier, run.select(COLUMNS)]))
        yield from self._same_rows(
            "baselines.parquet", self._table("baselines.parquet").to_pylist(), baselines
        )

    def _same_rows(self, name: str, recorded: Rows, again: pa.Table) -> Iterator[Discrepancy]:
        return self._same("table", name, _labelled(recorded), _labelled(again.to_pylist()))

    def _reports(self) -> Iterator[Discrepancy]:
        """What report.json took from the store, which need not be at hand, is taken at its word."""
        report = json.loads((self._folder / "report.json").read_bytes())
        series = {tuple(row[name] for name in BASELINE_KEY): row["history"] for row in report["rows"]}
        trends = Trends(report["runs"], series)
        again = report_from(self._folder, self._chain.records.values(), lambda _: trends)
        yield from self._same(
            "report", "report.json", _by_row(report), _by_row(json.loads(json.dumps(again)))
        )
        drawn_with = self._chain.only("report")[1].versions.get("plotly")
        other_plotly = f"it was drawn with Plotly {drawn_with}" if drawn_with != version("plotly") else None
        for name, write, excuse in (
            ("report.html", write_html, other_plotly),
            ("junit.xml", write_junit, None),
        ):
            with TemporaryDirectory() as scratch:
                write(again, fresh := Path(scratch, name))
                digests = file_digest(self._folder / name), file_digest(fresh)
            yield from compared("report", self._folder / name, "its hash", *digests, self._excuse or excuse)


def _label(row: dict[str, Any]) -> str:
    if row["problem"]:
        return " ".join(row[name] for name in BASELINE_KEY[1:])
    return str(row["file"] or row["causes"])


def _labelled(rows: Rows) -> dict[str, Any]:
    return {"the number of rows": len(rows)} | {_label(row): without(row, "run_started") for row in rows}


def _by_row(report: dict[str, Any]) -> dict[str, Any]:
    return report | {"rows": _labelled(report["rows"])}
