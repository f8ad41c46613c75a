"""Renews the tables that the manual takes from the code: python tools/generate_docs.py

A page holds each between the lines `<!-- generated: NAME -->` and `<!-- end -->`.
"""

import ast
import re
import tomllib
from collections.abc import Iterator

import typer.main

from gemmcheck.bundle import ROOT
from gemmcheck.cli.main import app
from gemmcheck.devices.library import device_files, find_device
from gemmcheck.devices.matrix import operands_of
from gemmcheck.formats.catalog import FORMATS
from gemmcheck.importers.suites import load_suite, shipped_suites
from gemmcheck.operation.terms import OUTPUTS

Rows = Iterator[tuple[str, ...]]  # the header first
_BLOCK = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _first_sentence(text: str) -> str:
    return re.split(r"\.(?:\s|$)", text.strip())[0]


def commands() -> Rows:
    yield "Command", "Does"
    for name, command in typer.main.get_command(app).commands.items():
        yield f"`{name}`", _first_sentence(command.help)


def outputs() -> Rows:
    yield "Output", "Is"
    for name, title in OUTPUTS.items():
        yield f"`{name}`", title[0].upper() + title[1:]


def formats() -> Rows:
    yield "Format", "Letter", "Largest", "TensileLite's t"
    for row in FORMATS.values():
        tolerance = "" if row.tolerance is None else f"{row.tolerance:g}"
        yield f"`{row.name}`", row.letter, f"{row.largest:.5g}", tolerance


def suites() -> Rows:
    yield "Suite", "Problems", "Holds"
    for name, path in shipped_suites().items():
        comment = path.read_text("utf-8").removeprefix("#")
        yield f"`{name}`", str(len(load_suite(name).problems)), _first_sentence(comment)


def units() -> Rows:
    yield "Device", "Models"
    for device in (find_device(str(path)) for path in device_files()):
        inputs: dict[str, list[str]] = {}
        for name in dict.fromkeys(name for unit in device.units for name in unit.inputs):
            element, scaling = min(operands_of([name]))
            inputs.setdefault(str(device.unit_for(element, element, scaling)), []).append(name)
        if inputs:
            yield device.key, "; ".join(f"{', '.join(names)}: {model}" for model, names in inputs.items())


def layers() -> Rows:
    yield "Layer", "Job"
    (contract,) = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    for name in reversed(contract["layers"]):
        package = ROOT / "src" / "gemmcheck" / name
        module = package / "__init__.py" if package.is_dir() else package.with_suffix(".py")
        if name.isidentifier() and name != "__main__":  # the last lines list small helpers
            yield f"`{name}`", _first_sentence(ast.get_docstring(ast.parse(module.read_text("utf-8"))))


TABLES = {table.__name__: table for table in (commands, outputs, formats, suites, units, layers)}


def _markdown(rows: Rows) -> str:
    header, *body = (f"| {' | '.join(row)} |" for row in rows)
    return "\n".join([header, "|---" * (header.count("|") - 1) + "|", *body])


def renewed(page: str) -> str:
    """The page's text, with its generated tables as the code has them now."""
    return _BLOCK.sub(lambda block: f"{block[1]}\n{_markdown(TABLES[block[2]]())}\n\n{block[3]}", page)


if __name__ == "__main__":
    for path in ROOT.glob("docs/**/*.md"):
        path.write_text(renewed(path.read_text("utf-8")), "utf-8")
