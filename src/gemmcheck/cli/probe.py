"""`gemmcheck probe`: measure how a device's matrix unit accumulates."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from gemmcheck.cli.printing import indented, say
from gemmcheck.files.paths import expanded
from gemmcheck.kernels.bounds import DEFAULT_TIMEOUT, LARGEST_PROBE, LONGEST_TIMEOUT

_DEFAULT_FOLDER = Path("measured_devices")


def probe(
    hw: Annotated[str, typer.Option(help="The device that this box should have.")],
    kernel: Annotated[
        str, typer.Option(help="torch, FILE.py:FUNCTION, MODULE:FUNCTION, or a command with {problem} in it.")
    ],
    format: Annotated[
        list[str] | None,
        typer.Option(help="Input formats, such as bf16, e4m3 or mxfp4. Default: all that the kernel takes."),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Your folder of device files.")] = _DEFAULT_FOLDER,
    size: Annotated[
        int | None,
        typer.Option(
            min=32,
            max=LARGEST_PROBE,
            help="m and n are multiples of it, to avoid split-k. Default: 2048, then 4096; on a CPU, 128.",
        ),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**63, help="Of the inputs.")] = 0,
    timeout: Annotated[
        int, typer.Option(min=1, max=LONGEST_TIMEOUT, help="Seconds for one GEMM.")
    ] = DEFAULT_TIMEOUT,
) -> None:
    """Infer how the matrix unit rounds, and record that for the limits. Exits with 1 if it cannot.

    The status is 0 if a model fits every format that was asked for, or by default every one that ran. It is 2
    for unusable arguments, another GPU, a crash or a timeout; formats that were recorded before then stay.

    The kernel must take layout TN and write f32, or else bf16, which is all that ROCm's block scales give.
    The formats are floats of up to 32 bits, tf32, mxfp8, mxfp6, mxfp4 and nvfp4. A and B have the same one,
    so mixed products keep their earlier model. mxfp8 is run with e4m3 and mxfp6 with e3m2, and the entry
    covers their other element type too. Unscaled e2m1 and e2m3 are too narrow to make an accurate unit round;
    probe their MX formats instead.
    """
    from gemmcheck.devices.library import FOLDERS_VARIABLE, find_device
    from gemmcheck.devices.measured import own_copy, record
    from gemmcheck.kernels.fingerprint import fingerprint
    from gemmcheck.kernels.probing import formats_to_probe, probe_kernel, report_lines
    from gemmcheck.kernels.running import open_kernel
    from gemmcheck.kernels.spec import parse_kernel
    from gemmcheck.matrix_units.fitting.inference import Fit
    from gemmcheck.outputs.failure import KernelError

    device, spec = find_device(hw), parse_kernel(kernel)
    formats, folder = formats_to_probe(device, format or []), expanded(out)
    path = own_copy(device.path, folder)
    fingerprint(spec)  # a misspelt path is reported before any long work
    succeeded, written = [], False
    with open_kernel(spec, device, timeout=timeout) as opened:
        for name in formats:
            try:
                found = probe_kernel(opened, name, size, seed)
            except KernelError as failure:
                if failure.kind != "unsupported":
                    say(*failure.log.splitlines(), err=True)
                    raise
                # PyTorch's refusals end with advice on suites, and the probe has none.
                reason = str(failure).rsplit("; ", 1)[0] if spec.kind == "torch" else failure
                say(f"{name}: not probed: {reason}")
                succeeded += [False] if format else []
                continue
            if found.measurement:
                record(found.measurement, device.path, folder)
                written = True
            say(*indented(*report_lines(name, found, path)))
            where_meant = found.origin == "measured" or not spec.needs_gpu
            succeeded.append(where_meant and isinstance(found.outcome, Fit))
    if written and not find_device(hw).path.samefile(path):
        folders = os.pathsep.join(filter(None, (str(folder.absolute()), os.environ.get(FOLDERS_VARIABLE))))
        export = f"export {FOLDERS_VARIABLE}={shlex.quote(folders)}"
        say(f"For the limits to use it, give that file as hw, or: {export}")
    raise typer.Exit(0 if succeeded and all(succeeded) else 1)
