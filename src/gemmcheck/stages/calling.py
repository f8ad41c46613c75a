"""How a rule of the workflow calls its stage, and how a stage fails."""

import gc
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from gemmcheck.errors import InputError
from gemmcheck.pipeline.locks import joined

_TURN = threading.Lock()  # so that no stage need be safe among threads


def run_stage(stage: Callable[..., None], snakemake: Any) -> None:
    """Calls the stage in a script's own process."""
    _call(stage, snakemake.input, snakemake.output, snakemake.params, snakemake.log)
    gc.freeze()  # what the stage imported, which Python would otherwise collect as it exits


def run_locally(stage: str, input: Any, output: Any, params: Any, log: Any) -> None:
    """Calls the stage, named MODULE:FUNCTION, on a thread of Snakemake's main process.

    That is for stages that multiply nothing, since a process of their own would mostly import libraries.
    """
    with _TURN:
        try:
            _call(resolve_name(f"gemmcheck.stages.{stage}"), input, output, params, log)
        except SystemExit:  # Snakemake would wait for ever for a thread that ended so
            raise RuntimeError(f"the job failed; see {log[0]}") from None


def _call(stage: Callable[..., None], input: Any, output: Any, params: Any, log: Any) -> None:
    """Gives the stage its rule's named files and params as keywords.

    A failure that the user can put right goes to the job's log, which ends the run's output.
    """
    gc.freeze()  # the imported modules, which the collector would otherwise walk again and again
    files = {name: Path(file) for name, file in (*input.items(), *output.items())}
    try:
        with joined():
            stage(**files, **params)
    except (InputError, OSError) as error:
        try:
            Path(log[0]).write_text(f"{error}\n", encoding="utf-8")
        except OSError:  # the disk is full
            print(f"gemmcheck: {error}", file=sys.stderr)
        sys.exit(1)
