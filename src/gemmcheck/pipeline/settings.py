"""The workflow's config, checked."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from humanfriendly import InvalidSize, parse_size

from gemmcheck.devices.document import key_of
from gemmcheck.devices.library import device_files
from gemmcheck.errors import InputError, unknown_name
from gemmcheck.importers.suites import suite_path
from gemmcheck.kernels.bounds import DEFAULT_TIMEOUT, LONGEST_TIMEOUT, MOST_REPEATS
from gemmcheck.kernels.spec import KernelSpec, parse_kernels
from gemmcheck.runs.layout import RESULTS

# Jobs on a cluster read the Snakefile again, perhaps after midnight. They inherit the id through this.
_RUN_ID_VARIABLE = "GEMMCHECK_DEFAULT_RUN_ID"


@dataclass(frozen=True)
class Settings:
    """docs/workflow.md describes each key."""

    hw: tuple[str, ...]
    suite: str
    type: str | None
    outputs: Path | None
    kernel: tuple[KernelSpec, ...]
    repeats: int
    timeout: int
    store: Path | None
    run_id: str
    device_lib: tuple[Path, ...]
    print_max: int
    cache_limit: int | None
    gpu_partition: tuple[str, ...]
    gpu_type: tuple[str, ...]

    @property
    def suite_name(self) -> str:
        return _folder_name(self.suite)

    @property
    def stand_in(self) -> bool:
        """Whether the host kernel runs because nothing else was named."""
        return not self.kernel and self.outputs is None


def settings_from(config: Mapping[str, Any]) -> Settings:
    keys = [field.name for field in fields(Settings)]
    for key in config:
        if key not in keys:
            raise unknown_name("config key", key, keys)
    text = {key: _text(key, value) for key, value in config.items()}
    folders = tuple(Path(folder).expanduser() for folder in _listed(text.get("device_lib")))
    if "hw" not in text:
        devices = ", ".join(str(key_of(path)) for path in device_files(folders))
        raise InputError(f"name a device, as in `snakemake --config hw=gfx950`; choose from {devices}")
    if not re.fullmatch(r"-1|\d+", text["print_max"]):
        raise InputError(f"print_max must be a count, or -1 for all, not {text['print_max']!r}")
    nightly = _folder_name(text["suite"]).lower() == "nightly"
    kernels = parse_kernels([text.get("kernel", "")])
    if nightly or "store" in text:
        kernels = tuple(kernel.insisting_on_gpu() for kernel in kernels)
    settings = Settings(
        hw=_listed(text["hw"]),
        suite=text["suite"],
        type=text.get("type"),
        outputs=_kept_folder("outputs", text["outputs"]) if "outputs" in text else None,
        kernel=kernels,
        repeats=_count("repeats", text.get("repeats", "1"), MOST_REPEATS),
        timeout=_count("timeout", text.get("timeout", str(DEFAULT_TIMEOUT)), LONGEST_TIMEOUT),
        store=_kept_folder("store", text["store"]) if "store" in text else None,
        run_id=text.get("run_id") or _default_run_id(nightly, "store" in text),
        device_lib=folders,
        print_max=int(text["print_max"]),
        cache_limit=_cache_limit(text["cache_limit"]) if "cache_limit" in text else None,
        gpu_partition=_listed(text.get("gpu_partition")),
        gpu_type=_listed(text.get("gpu_type")),
    )
    if settings.repeats > 1 and not any(kernel.is_real for kernel in settings.kernel):
        raise InputError("repeats= needs a real kernel=; for outputs=, give `gemmcheck capture` --repeats")
    if settings.stand_in and (nightly or settings.store):
        what = "suite=nightly" if nightly else "store="
        raise InputError(f"{what} needs something to check: add outputs=DIR or kernel=NAME")
    return settings


def _text(key: str, value: object) -> str:
    """An unset shell variable leaves a key empty, and Snakemake reads 1.10 as the number 1.1."""
    if isinstance(value, float):
        raise InputError(f"{key}={value} was read as a number, which may have changed it; add a letter or ./")
    if isinstance(value, dict):
        value = [f"{name}:{item or ''}" for name, item in value.items()]
    text = ",".join(map(str, value)) if isinstance(value, list) else str("" if value is None else value)
    if not text.strip(", "):
        raise InputError(f"config key {key} is empty; give it a value, or leave it out")
    return text


def _kept_folder(key: str, text: str) -> Path:
    folder = Path(text).expanduser()
    if folder.resolve().is_relative_to(RESULTS.resolve()):
        raise InputError(f"{key}={text} lies in {RESULTS}/, where files get deleted; move it out")
    return folder


def _count(key: str, text: str, most: int) -> int:
    if not (re.fullmatch(r"[0-9]{1,9}", text.strip()) and 1 <= int(text) <= most):
        raise InputError(f"{key} must be a whole number from 1 to {most:,}, not {text!r}")
    return int(text)


def _listed(text: str | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, (part.strip() for part in (text or "").split(",")))))


def _cache_limit(text: str) -> int:
    """A bare number is refused, since as bytes it is never what was meant."""
    with suppress(InvalidSize):
        if text.strip()[-1].isalpha():
            return int(parse_size(text))
    raise InputError(f"cache_limit must be a size with its unit, such as 200GB or 1.5TiB, not {text!r}")


def _folder_name(suite: str) -> str:
    return re.sub(r"[^\w.-]|^\.", "_", suite_path(suite).stem)


def _default_run_id(nightly: bool, stored: bool) -> str:
    if not (nightly or stored):
        return "local"
    now = datetime.now(UTC)
    fresh = f"{now.astimezone():%Y-%m-%d}" if nightly else f"{now:%Y%m%dT%H%M%SZ}"
    return os.environ.setdefault(_RUN_ID_VARIABLE, fresh)
