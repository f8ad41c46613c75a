"""The `gemmcheck` command."""

import atexit
import gc
import sys
from typing import Annotated

import typer

from gemmcheck.cli import baseline_db, devices
from gemmcheck.cli.capture import capture
from gemmcheck.cli.check import check
from gemmcheck.cli.diff import diff
from gemmcheck.cli.probe import probe
from gemmcheck.cli.problems import problems
from gemmcheck.cli.shrink import shrink
from gemmcheck.cli.trace import trace
from gemmcheck.cli.verify import verify
from gemmcheck.cli.workflow import init, run
from gemmcheck.errors import InputError

app = typer.Typer(
    help="Is this GEMM output hardware rounding or a bug, and which bug?",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        typer.echo(f"gemmcheck {version('gemmcheck')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


app.command()(check)
app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(run)
app.command()(init)
app.command()(probe)
app.command()(problems)
app.command()(capture)
app.command()(diff)
app.command()(shrink)
app.command()(trace)
app.command()(verify)
app.add_typer(devices.app, name="devices")
app.add_typer(baseline_db.app, name="baseline-db")


def main() -> None:
    atexit.register(gc.freeze)  # or Python would spend a tenth of a second collecting Numba's modules
    try:
        app(prog_name="gemmcheck")
    except (InputError, OSError) as error:
        typer.echo(f"gemmcheck: {error}", err=True)
        sys.exit(2)
