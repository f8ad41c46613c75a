"""`gemmcheck capture`: run kernels on a GPU box, to be judged elsewhere."""

import shlex
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gemmcheck.errors import InputError, printable
from gemmcheck.kernels.bounds import DEFAULT_TIMEOUT, LONGEST_TIMEOUT, MOST_REPEATS

if TYPE_CHECKING:
    from gemmcheck.kernels.capturing import Captured

_NOT_MEASURED = {
    "host": "ran on a CPU, and will be recorded as host, not as measured",
    "emulated": "were emulated, not measured",
    "supplied": "show no device, and will be recorded as supplied, not as measured",
}


def capture(
    hw: Annotated[str, typer.Option(help="The device that this box should have.")],
    kernel: Annotated[
        list[str],
        typer.Option(help="torch, FILE.py:FUNCTION, MODULE:FUNCTION, or a command with {problem} in it."),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to give the workflow as outputs=.")],
    suite: Annotated[str, typer.Option(help="quick, maf, nightly or a file.")] = "quick",
    type: Annotated[str | None, typer.Option(help="For entries of the suite that name no type.")] = None,
    repeats: Annotated[int, typer.Option(min=1, max=MOST_REPEATS, help="Launches of each problem.")] = 1,
    timeout: Annotated[
        int, typer.Option(min=1, max=LONGEST_TIMEOUT, help="Seconds for one problem, with its repeats.")
    ] = DEFAULT_TIMEOUT,
    again: Annotated[bool, typer.Option("--again", help="Keep nothing of an earlier capture.")] = False,
) -> None:
    """Run a suite here and keep its outputs; it resumes if interrupted. Exits with 1 if any is lacking."""
    from gemmcheck.devices.library import find_device
    from gemmcheck.importers.suites import load_suite, suite_path
    from gemmcheck.kernels.capturing import capture_suite
    from gemmcheck.kernels.fingerprint import fingerprint
    from gemmcheck.kernels.running import open_kernel
    from gemmcheck.kernels.spec import parse_kernels
    from gemmcheck.problems.problem import Problem
    from gemmcheck.problems.targeting import on_device

    device, specs, listing = find_device(hw), parse_kernels(kernel), load_suite(suite, default_type=type)
    settled = dict.fromkeys(on_device(problem, device) for problem in listing.problems)
    problems = [problem for problem in settled if isinstance(problem, Problem)]
    if not specs or not problems:
        raise InputError(
            f"{suite} has no problem that {device.key} can run" if specs else "--kernel is empty"
        )
    if suite_path(suite).stem.lower() == "nightly":
        specs = tuple(spec.insisting_on_gpu() for spec in specs)
    for spec in specs:
        fingerprint(spec)  # a misspelt path is reported before any long work
    counts: Counter[str] = Counter()
    for spec in specs:
        with open_kernel(spec, device, repeats=repeats, timeout=timeout, timed=True) as opened:
            for number, captured in enumerate(
                capture_suite(opened, problems, device, out.expanduser(), again), 1
            ):
                typer.echo(printable(f"[{number}/{len(problems)}] {spec.name} {_line(captured, counts)}"))
    notes = {
        **{f"outputs {note}": counts[origin] for origin, note in _NOT_MEASURED.items()},
        "outputs were kept from an earlier capture; --again runs them anew": counts["kept"],
        "outputs are lacking, and will be unknown; a log stands in place of each": counts["failed"],
        f"problems were skipped, since {device.key} lacks their types": len(settled) - len(problems),
        "entries of the suite are unsupported, and will be unknown": len(listing.unsupported),
    }
    total = len(specs) * len(problems)
    typer.echo(f"Captured {total - counts['failed']:,} of {total:,} outputs. None has been judged yet.")
    typer.echo("".join(f"  {count:,} {note}\n" for note, count in notes.items() if count), nl=False)
    config = {"hw": hw, "suite": suite, "type": type, "outputs": out}
    words = [f"{key}={value}" for key, value in config.items() if value]
    typer.echo(printable(f"To judge them: {shlex.join(['gemmcheck', 'run', '--config', *words])}"))
    raise typer.Exit(1 if counts["failed"] else 0)


def _line(captured: "Captured", counts: Counter[str]) -> str:
    """No speed is shown, since it has no verdict beside it yet."""
    outcome = captured.outcome
    if isinstance(outcome, InputError):
        counts["failed"] += 1
        return f"{captured.path.stem}: {outcome}"
    run_as = outcome.evidence and outcome.evidence.run_as
    counts.update({outcome.origin: 1, "kept": captured.kept})
    remarks = f", run as {run_as}" * bool(run_as) + " (kept)" * captured.kept
    return f"{captured.path.stem}: {outcome.origin}{remarks}"
