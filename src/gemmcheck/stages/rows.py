"""A result as a row of comparisons.parquet, and the details that a report shows beside it."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gemmcheck.devices.device import Device
from gemmcheck.judge.result import Result
from gemmcheck.judge.tensilelite import TensileLiteRule
from gemmcheck.outputs.output import Output
from gemmcheck.outputs.speed import speed_of
from gemmcheck.problems.problem import Problem
from gemmcheck.problems.type_names import type_name
from gemmcheck.report.heat_map import heat_map
from gemmcheck.verdicts import Cause

Row = dict[str, Any]


def problem_columns(name: str, problem: Problem) -> Row:
    sizes = {"m": problem.m, "n": problem.n, "k": problem.k, "batch": problem.batch}
    return {
        "problem": name,
        "type": type_name(problem),
        "layout": problem.layout,
        "recipe": problem.recipe,
        **sizes,
    }


def verdict_columns(verdict: str, causes: tuple[Cause, ...]) -> Row:
    return {
        "verdict": verdict,
        "causes": "\n".join(map(str, causes)) or None,
        "cause_kinds": ",".join(dict.fromkeys(cause.kind for cause in causes)) or None,
    }


def unchecked_columns(kind: str, sentence: str) -> Row:
    return verdict_columns("unknown", (Cause(kind, sentence, "unknown"),))


def result_columns(result: Result, rule: TensileLiteRule | None) -> Row:
    row = verdict_columns(result.verdict, result.causes) | result.metrics
    row |= {
        "origin": result.origin,
        "unit_model": result.arithmetic,
        "model_assumed": result.model_assumed,
        "reference_exact": result.reference_exact,
    }
    if rule:
        row["tensilelite_verdict"] = "PASSED" if rule.passed else "FAILED"
        row |= {"tensilelite_tolerance": rule.tolerance, "tensilelite_vacuous": rule.vacuous}
    return row


def launch_columns(problem: Problem, output: Output, device: Device) -> Row:
    """`problem` holds the arithmetic that was in force."""
    site, launches = output.site, output.launches
    row: Row = {"library": site.library, "driver": site.driver, "device_name": site.device_name}
    row |= {"compute": problem.compute, "reduction": problem.reduction}
    row |= {"repeats": len(launches), "distinct_results": len(output.results)}
    row["bounds_checked"] = all(launch.overrun is not None for launch in launches)
    row["run_as"] = output.evidence.run_as if output.evidence else None
    seconds = output.evidence.seconds if output.evidence and output.origin == "measured" else None
    return row | (asdict(speed_of(problem, seconds, device)) if seconds else {})


def failure_details(result: Result) -> Row:
    if result or result.ratios is None or not result.ratios.size:
        return {}
    return {"worst": [asdict(mismatch) for mismatch in result.worst], "heat_map": heat_map(result.ratios)}


def check_command(problem: Problem, inputs: Path, output: Path, hw: str) -> str:
    """The command that judges one row again."""
    options = {"d": output, "hw": hw, "compute": problem.compute, "reduction": problem.reduction}
    options["activation"] = problem.activation
    words = [f"--{option}={value}" for option, value in options.items() if value]
    words += [f"--activation-arg={value}" for value in problem.activation_args]
    return shlex.join(["gemmcheck", "check", str(inputs), *words])
