"""TensileLite's benchmark YAML, and its library logic as a list or a mapping."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

from gemmcheck.errors import InputError
from gemmcheck.importers import values
from gemmcheck.importers.entries import Entries
from gemmcheck.importers.tensile_operation import (
    ClientSettings,
    EpilogueChoice,
    directions,
    fill_from_tensile,
    is_on,
)
from gemmcheck.importers.tensile_sizes import SizeGrid, read_sizes
from gemmcheck.problems.type_names import FNUZ, OCP, fp8_flavour

# For alpha and beta. The random modes 3, 16 and 21 allow any value, so they keep the default.
_FACTOR_BY_MODE = {0: 0.0, 1: 1.0, 2: 2.0, 17: -1.0, 3: 2.0, 16: 2.0, 21: 2.0}
_RECIPE_BY_MODES = {(12, 13): "trig", (3, 3): "integers"}
_LOGIC_POSITIONS = {
    2: "architecturename",
    4: "problemtype",
    7: "exactlogic",
    8: "rangelogic",
    11: "librarytype",
}


@dataclass(frozen=True)
class _Group:
    """Sizes that are run with one ProblemType, once for each bias type, activation and direction."""

    problem_type: Mapping[str, Any]
    lists: Mapping[str, Any]  # BiasTypeArgs, ActivationArgs and FactorDimArgs
    sizes: list[tuple[int, str, Any]]  # line, Exact or Range, and its value


def read_benchmark(document: Mapping[str, Any], entries: Entries) -> None:
    """Adds the problems that a benchmark configuration runs."""
    settings = values.keys("GlobalParameters", document.get("globalparameters"))
    both = _mode(settings, "DataInitTypeAB", 3)
    arguments = values.items("DataInitValueActivationArgs", settings.get("datainitvalueactivationargs"))
    client = ClientSettings(
        _benchmark_fp8(document, settings),
        alpha=_factor(settings, "DataInitTypeAlpha"),
        beta=_factor(settings, "DataInitTypeBeta"),
        recipe=_RECIPE_BY_MODES.get(
            (_mode(settings, "DataInitTypeA", both), _mode(settings, "DataInitTypeB", both)), "uniform"
        ),
        activation_args=tuple(values.number("an activation argument", item) for item in arguments)
        or (2.0, 2.0),
    )
    _read_groups(list(_benchmark_groups(document)), client, entries)


def read_logic(document: Any, entries: Entries) -> None:
    """Adds a problem for each row of a library logic's exact table."""
    if isinstance(document, list):
        document = {name: document[at] for at, name in _LOGIC_POSITIONS.items() if at < len(document)}
    if "exactlogic" not in document:
        raise InputError("the library logic has no table of exact sizes; is the file cut short?")
    architecture = document.get("architecturename")
    if isinstance(architecture, dict):
        architecture = architecture.get("architecture")
    if str(document.get("librarytype")).lower() == "range":
        raise InputError("a Range library lists bounds on sizes, and no problems")
    rows = [
        values.items("a row of the exact table", row)
        for row in values.items("ExactLogic", document["exactlogic"])
    ]
    sizes = [(_line(row), "exact", row[0]) for row in rows if row]
    group = _Group(values.keys("ProblemType", document.get("problemtype")), {}, sizes)
    _read_groups([group], ClientSettings(fp8_flavour(str(architecture))), entries)
    if document.get("rangelogic"):
        entries.refuse(_line(document["rangelogic"]), "range logic lists bounds on sizes, and no problems")


def _line(node: object) -> int:
    return int(getattr(node, "line", 1))


def _mode(settings: Mapping[str, Any], key: str, default: int) -> int:
    mode = values.whole(key, settings.get(key.lower(), "-1"))
    return default if mode == -1 else mode


def _factor(settings: Mapping[str, Any], key: str) -> float:
    if (mode := _mode(settings, key, 2)) not in _FACTOR_BY_MODE:
        raise InputError(f"{key} {mode} is not supported; use one of {', '.join(map(str, _FACTOR_BY_MODE))}")
    return _FACTOR_BY_MODE[mode]


def _benchmark_fp8(document: Mapping[str, Any], settings: Mapping[str, Any]) -> Mapping[str, str]:
    """F8 is OCP from Tensile 5 on. Before, it was the flavour of the architecture that the file is for."""
    logic = values.keys("LibraryLogic", document.get("librarylogic"))
    if flavour := fp8_flavour(str(logic.get("architecturename"))):
        return flavour
    major = str(settings.get("minimumrequiredversion")).partition(".")[0]
    tests = values.keys("TestParameters", document.get("testparameters"))
    marks = {str(mark).lower() for mark in values.items("marks", tests.get("marks"))}
    if major == "5" or "skip-gfx942" in marks:
        return OCP
    return FNUZ if major == "4" and "skip-gfx90a" in marks else {}


def _benchmark_groups(document: Mapping[str, Any]) -> Iterator[_Group]:
    for problem in values.items("BenchmarkProblems", document["benchmarkproblems"]):
        if not isinstance(problem, list) or len(problem) < 2:
            raise InputError(
                f"line {_line(problem)}: a benchmark problem is a ProblemType, then groups of sizes"
            )
        for group in problem[1:]:
            final = values.keys("a group of sizes", group).get("benchmarkfinalparameters")
            steps = [
                values.keys("a final parameter", step)
                for step in values.items("BenchmarkFinalParameters", final)
            ]
            listed = [
                size for step in steps for size in values.items("ProblemSizes", step.get("problemsizes"))
            ]
            if not listed:
                raise InputError(
                    f"line {_line(group)}: the group has no ProblemSizes in BenchmarkFinalParameters"
                )
            sizes = [(_line(size), *pair) for size in listed for pair in values.keys("a size", size).items()]
            lists = {key: value for step in steps for key, value in step.items()}
            yield _Group(values.keys("ProblemType", problem[0]), lists, sizes)


def _read_groups(groups: list[_Group], client: ClientSettings, entries: Entries) -> None:
    """Counts everything before it expands anything, so that too long a list is refused at once."""
    planned = [(group, *_plan(group, entries)) for group in groups]
    for group, epilogues, listed in planned:
        operation = repr(group.problem_type)
        for line, sizes in listed:
            for size, epilogue in product(sizes, epilogues):
                fill = partial(fill_from_tensile, group.problem_type, client, epilogue, size)
                entries.read(line, (operation, epilogue, *size.items()), fill)


def _plan(group: _Group, entries: Entries) -> tuple[list[EpilogueChoice], list[tuple[int, SizeGrid]]]:
    biases, activations, per_column = _biases(group), _activations(group), _per_column(group)
    batched = is_on(group.problem_type, "Batched")
    listed = []
    for line, kind, given in group.sizes:
        if kind == "minstride":  # only enlarges the client's buffers
            continue
        try:
            sizes = read_sizes(kind, given, batched=batched)
        except InputError as error:
            entries.refuse(line, str(error))
        else:
            entries.expect(sizes.count * len(biases) * len(activations) * len(per_column), line)
            listed.append((line, sizes))
    combinations = product(biases, activations, per_column) if listed else ()
    return [EpilogueChoice(*combination) for combination in combinations], listed


def _biases(group: _Group) -> list[str | None]:
    if not directions(group.problem_type, "UseBias"):
        return [None]
    listed = group.lists.get("biastypeargs") or group.problem_type.get("biasdatatypelist")
    return [values.text("a bias type", bias) for bias in values.items("the bias types", listed)] or [None]


def _activations(group: _Group) -> list[str]:
    fused = str(group.problem_type.get("activationtype", "all")).lower()
    if not is_on(group.problem_type, "Activation"):
        return ["none"]
    if fused not in ("all", "hipblaslt_all"):
        return [fused]
    return [
        values.text("Enum", values.keys("an activation", setting).get("enum") or "none").lower()
        for settings in values.items("ActivationArgs", group.lists.get("activationargs"))
        for setting in values.items("an activation", settings)
    ] or ["none"]


def _per_column(group: _Group) -> list[bool]:
    allowed = directions(group.problem_type, "UseBias") | directions(group.problem_type, "UseScaleAlphaVec")
    if allowed != 3:
        return [allowed == 2]
    listed = values.items("FactorDimArgs", group.lists.get("factordimargs"))
    return [values.switch("FactorDimArgs", dimension) for dimension in listed] or [False]
