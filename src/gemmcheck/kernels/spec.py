"""How a kernel is named: [NAME=]KERNEL[+OPTION...]. Every start of the workflow imports this."""

import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from gemmcheck.devices.device import Device
from gemmcheck.errors import InputError, require_one_of, unknown_name
from gemmcheck.matrix_units.compute import COMPUTE_MODES, CONVERTING, REDUCTIONS
from gemmcheck.operation.terms import KERNEL_TERMS
from gemmcheck.problems.problem import STORAGE_FIELDS, Problem

Kind = Literal["host", "emulated", "torch", "function", "command"]
BUILT_IN: tuple[Kind, ...] = ("host", "emulated", "torch")

_PLACES = ("cpu", "gpu", "numpy")
_OPTIONS = (*_PLACES, *COMPUTE_MODES, "reduced")
GEMM_FIELDS = ("m", "n", "k", "batch", "layout", "a_format", "b_format", "d_format")
PLACEHOLDERS = ("problem", "report", "a", "b", "d", "d_offset", *GEMM_FIELDS, *STORAGE_FIELDS, *KERNEL_TERMS)
PLACEHOLDER = re.compile(r"\{(\w+)\}")
_NAME = r"\w[\w.+-]{0,99}"


@dataclass(frozen=True)
class KernelSpec:
    text: str  # as the user gave it
    name: str  # in tables, and of its folder
    kind: Kind
    target: tuple[str, ...] = ()  # a function's file or module and its name, or a command's words
    options: frozenset[str] = frozenset()

    @property
    def is_real(self) -> bool:
        """Whether it is somebody's kernel, which may crash, hang or change, rather than a stand-in."""
        return self.kind not in ("host", "emulated")

    @property
    def needs_gpu(self) -> bool:
        return self.is_real and not self.options & {"cpu", "numpy"}

    def insisting_on_gpu(self) -> "KernelSpec":
        """The kernel with +gpu, unless it is meant for a CPU. It keeps its name."""
        return parse_kernel(f"{self.text}+gpu") if self.needs_gpu and "gpu" not in self.options else self

    def declare(self, problem: Problem, device: Device | None) -> Problem:
        """The problem with the options' arithmetic, where that applies and the problem declares none."""
        inputs, compute = problem.input_formats, None
        if all(format.name == "f32" for format in inputs):
            compute = min(self.options.intersection(CONVERTING), default=None)
            if compute == "tf32" and self.kind == "torch" and device:
                compute = device.xf32  # PyTorch's switch asks for whatever the device has
        elif "fp8_fast" in self.options and all(f.bits <= 8 and f.kind == "float" for f in inputs):
            has_switch = self.kind != "torch" or all(f.bits == 8 for f in inputs)  # not for FP4
            compute = "fp8_fast" if has_switch else None
        reduced = "reduced" in self.options and problem.d_format in REDUCTIONS
        if self.kind == "torch" and problem.a_format != problem.d_format:
            reduced = False  # its switches act only on matmul in one type
        reduction = problem.d_format if reduced else None
        return replace(problem, compute=problem.compute or compute, reduction=problem.reduction or reduction)


def parse_kernel(text: str) -> KernelSpec:
    """The kernel that the text names. Raises InputError if it names none."""
    rest, name = text.strip(), None
    if named := re.match(rf"({_NAME})=", rest):
        name, rest = named[1], rest[named.end() :].strip()
    options: list[str] = []
    while (parts := rest.rpartition("+"))[0] and re.fullmatch(r"\w+", parts[2]):
        rest, options = parts[0].rstrip(), [parts[2].lower(), *options]
    kind, target, usual_name = _what_runs(rest)
    _check_options(text, kind, options)
    usual_name = "+".join([re.sub(r"[^\w.-]|^\W", "_", usual_name)[:60], *sorted(set(options) - {"gpu"})])
    return KernelSpec(text.strip(), name or usual_name, kind, target, frozenset(options))


def parse_kernels(texts: Iterable[str], unattended: bool = False) -> tuple[KernelSpec, ...]:
    """The kernels of a run or a capture. Each text may list several; a comma inside quotes is kept.

    So that a broken driver cannot pass, `torch` insists on a GPU, and so do all others if `unattended`.
    """
    parts = (part for text in texts for part in re.findall(r"""(?:"[^"]*"|'[^']*'|[^,])+""", text))
    specs: dict[str, KernelSpec] = {}
    for spec in (parse_kernel(part) for part in parts if part.strip()):
        if (first := specs.setdefault(spec.name, spec)) != replace(spec, text=first.text):
            raise InputError(
                f"kernels {first.text!r} and {spec.text!r} are both called {spec.name}; start one with NAME="
            )
    return tuple(s.insisting_on_gpu() if unattended or s.kind == "torch" else s for s in specs.values())


def _what_runs(text: str) -> tuple[Kind, tuple[str, ...], str]:
    for kind in BUILT_IN:
        if text.lower() == kind:
            return kind, (), kind
    if PLACEHOLDER.search(text):
        words = _command_words(text)
        script = next((word for word in words[1:2] if re.fullmatch(r"[^-{][^{]*\.\w+", word)), words[0])
        return "command", words, Path(script).stem
    if function := re.fullmatch(r"(.+\.py|\w+(?:\.\w+)*):(\w+)", text):
        source, name = function.groups()
        stem = Path(source).stem if source.endswith(".py") else source
        return "function", (source, name), f"{stem}.{name}"
    error = unknown_name("kernel", text, BUILT_IN)
    raise InputError(
        f"{error} (or give FILE.py:FUNCTION, MODULE:FUNCTION, or a command with {{problem}} in it)"
    )


def _command_words(text: str) -> tuple[str, ...]:
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise InputError(f"kernel {text!r}: {error}") from None
    used = PLACEHOLDER.findall(text)
    for name in used:
        require_one_of("placeholder", name, PLACEHOLDERS)
    if "problem" not in used and not {"d", "d_offset"} <= set(used):
        raise InputError(f"kernel {text!r} needs {{problem}}, or both {{d}} and {{d_offset}}, to find D")
    return tuple(words)


def _check_options(text: str, kind: Kind, options: list[str]) -> None:
    for option in options:
        require_one_of("kernel option", option, _OPTIONS)
    for group in (_PLACES, CONVERTING):
        if len(chosen := sorted(set(group).intersection(options))) > 1:
            raise InputError(f"kernel {text!r}: +{chosen[0]} and +{chosen[1]} exclude each other")
    if "numpy" in options and kind != "function":
        raise InputError(f"kernel {text!r}: +numpy is only for a Python function")
    if "gpu" in options and kind in ("host", "emulated"):
        raise InputError(f"kernel {text!r}: {kind} never runs on a GPU")
