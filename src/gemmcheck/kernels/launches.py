"""All the launches of one problem: its repeats, the decoys before each, and the timed ones."""

import math
import statistics
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from gemmcheck.errors import InputError
from gemmcheck.formats.catalog import Array
from gemmcheck.formats.raw import reading
from gemmcheck.kernels.bounds import DECOYS, MOST_KEPT_BYTES
from gemmcheck.kernels.buffers import same_bits
from gemmcheck.kernels.decoys import Rotation, random_rotation, with_zeros
from gemmcheck.kernels.padding import padded_tensors
from gemmcheck.kernels.row_major import row_major
from gemmcheck.kernels.runner import Launcher, Request, Runner
from gemmcheck.kernels.task import Task, task_of
from gemmcheck.outputs.evidence import Launch
from gemmcheck.outputs.failure import KernelError
from gemmcheck.outputs.output import Output, Outputs, as_result, bits_key
from gemmcheck.outputs.site import Site
from gemmcheck.problems.tensors import TensorSpec, output_specs


def launch_all(runner: Runner, request: Request) -> Output:
    """The distinct results, with the request's evidence completed."""
    loaded = _Loaded(runner, request)
    results: dict[Hashable, Outputs] = {}
    decoy_results: dict[Hashable, Outputs] = {}
    launches, sites = [], []
    decoys: list[tuple[Hashable, Launch]] = []
    for _ in range(request.repeats):
        for _ in range((1 if loaded.zeroed else DECOYS) if loaded.rotated else 0):
            outputs, launch, _ = loaded.launch(loaded.rotated)
            decoys.append((_keep(loaded.rotation.applied(outputs, -1), decoy_results, results), launch))
        zeroed = [loaded.launch(loaded.zeroed) for _ in range(DECOYS if loaded.zeroed else 0)]
        real, launch, site = loaded.launch(loaded.real)
        launches.append((_keep(real, results, decoy_results), launch))
        sites.append(site)
        for outputs, launch, _ in zeroed:
            # Judging one takes a reference of its own, so only suspects are kept.
            is_suspect = any(same_bits(outputs[name], real[name]) for name in loaded.unmoved)
            digest = _keep(outputs, decoy_results, results) if is_suspect else None
            decoys.append((digest, replace(launch, zeroed=True)))
    spoils_inputs, timed, times = any(launch.changed for _, launch in launches), [], []
    if request.timed and sites[0].is_gpu:
        for given, launch, site in () if spoils_inputs else loaded.real.timed_launches():
            timed.append((_keep(loaded.copied(given), decoy_results, results), launch))
            sites.append(site)
        times = [] if spoils_inputs else loaded.real.seconds
    elif request.timed and request.ranked:  # a median passes over the first decoy, which compiles the kernel
        times = loaded.real.seconds + (loaded.rotated.seconds if loaded.rotated else [])
    if len({site.architecture for site in sites}) > 1:
        raise KernelError("other_device", "the repeats did not all run on the same device")
    kept, rotation = results | decoy_results, [loaded.rotation.rows, loaded.rotation.columns]
    numbers: dict[Hashable, int] = {digest: number for number, digest in enumerate(kept)}
    evidence = replace(
        request.evidence,
        launches=tuple(replace(launch, result=numbers[digest]) for digest, launch in launches),
        decoys=tuple(replace(launch, result=numbers.get(digest, -1)) for digest, launch in decoys),
        timed=tuple(replace(launch, result=numbers[digest]) for digest, launch in timed),
        rotation=(rotation[0], rotation[1]),
        shifts={name: shifts for name, shifts in loaded.shifts.items() if shifts != rotation},
        padded=loaded.padded,
        seconds=statistics.median(times) if times else None,
    )
    first, *rest = kept.values()
    variants, others = tuple(rest[: len(results) - 1]), tuple(rest[len(results) - 1 :])
    return Output(first, site=sites[0], evidence=evidence, variants=variants, decoy_results=others)


class _Loaded:
    """The launchers of a problem and of the decoys that it needs."""

    def __init__(self, runner: Runner, request: Request) -> None:
        self._request, self._specs = request, output_specs(request.problem)
        self._specs_as_run = output_specs(request.padded) if request.padded else self._specs
        task = self._task(request.tensors)
        self.real, self.rotation = runner.load(task), Rotation()
        self.padded = [
            name for name in "ab" if name in task.inputs and task.inputs[name].placement.has_nan_gaps
        ]
        self.rotated: Launcher | None = None
        rotation = random_rotation(request.problem)
        if request.decoys and rotation.shifts.keys() & self._specs.keys():
            with suppress(InputError):  # batches that overlap in memory cannot be rotated
                rotated = self._task(rotation.applied(request.tensors)).sharing(task)
                self.rotated, self.rotation = runner.load(rotated), rotation
        filled = (name for name, spec in self._specs.items() if math.prod(spec.shape))
        self.unmoved = [name for name in filled if name not in self.rotation.shifts]
        self.zeroed: Launcher | None = None
        if request.decoys and self.unmoved:
            self.zeroed = runner.load(self._task(with_zeros(request.tensors, self._specs)).sharing(task))

    @property
    def shifts(self) -> dict[str, list[int]]:
        """How far the rotation moves each output along its axes, less a batch axis that it leaves alone."""
        shifts = {name: self.rotation.shifts.get(name, [0, 0]) for name in self._specs}
        return {name: own[1:] if len(own) == 3 and not own[0] else own for name, own in shifts.items()}

    def launch(self, launcher: Launcher | None) -> tuple[Outputs, Launch, Site]:
        assert launcher is not None
        given, launch, site = launcher.launch()
        return self.copied(given), launch, site

    def copied(self, given: Outputs) -> Outputs:
        """A launch's outputs unpadded, and copied since a function may return the same tensor each time."""
        outputs = {}
        for name, spec in self._specs.items():
            with reading("the function returned the wrong output"):
                whole = as_result(name, given[name], self._specs_as_run[name])
            outputs[name] = np.array(whole[tuple(map(slice, spec.shape))], order="C")
            _clear_uncounted(outputs[name], spec, self._request)
        return outputs

    def _task(self, tensors: Mapping[str, Array]) -> Task:
        request = self._request
        tensors = padded_tensors(request.padded, tensors) if request.padded else tensors
        task = task_of(request.padded or request.problem, tensors)
        task = row_major(task) if request.row_major else task
        asked = request.evidence.options.keys()
        return replace(task, xf32=request.xf32, asked=asked, configuration=request.configuration)


def _clear_uncounted(output: Array, spec: TensorSpec, request: Request) -> None:
    """Zero what is masked or past the last group. It may hold anything, and would make repeats differ."""
    problem = request.problem
    axis = problem.masked or (problem.group_axis if problem.groups else None)
    if axis not in ("m", "n") or axis not in spec.axes:
        return
    length, whole = spec.shape[spec.axes.index(axis)], getattr(problem, axis)
    lines = output.view(f"u{output.itemsize}")
    lines = lines if axis == "m" else lines.swapaxes(-1, -2)
    blocks = problem.d_block_scale
    step = 1 if length == whole else blocks.block if blocks and blocks.block and length > 1 else whole
    if problem.masked:
        for batch, end in zip(lines, request.tensors[f"masked_{axis}"], strict=True):
            batch[-(-end // step) :] = 0
    else:
        lines[..., -(-request.tensors["offsets"][-1] // step) :, :] = 0


def _keep(outputs: Outputs, kept: dict[Hashable, Outputs], others: dict[Hashable, Outputs]) -> Hashable:
    """Add the outputs to `kept` under their digest, and return that. Equal results share their memory."""
    digest = bits_key(outputs)
    kept.setdefault(digest, others.get(digest, outputs))
    if (len(kept) - 1) * sum(output.nbytes for output in outputs.values()) > MOST_KEPT_BYTES:
        raise InputError("the repeats differ, and more than 4 GiB of them would have to be kept")
    return digest
