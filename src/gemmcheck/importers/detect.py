"""Tells the formats of problem lists apart by their content."""

import re
from functools import partial
from typing import Any

from gemmcheck.errors import InputError
from gemmcheck.importers.bench_log import has_bench_output, is_bench_log, read_bench_log
from gemmcheck.importers.bench_settings import fill_from_settings, settings_of
from gemmcheck.importers.delimited import find_table
from gemmcheck.importers.entries import Entries
from gemmcheck.importers.listing import Listing
from gemmcheck.importers.suite_yaml import read_suite
from gemmcheck.importers.tables import read_table
from gemmcheck.importers.tensile_files import read_benchmark, read_logic
from gemmcheck.importers.tunableop import is_tunableop, read_tunableop
from gemmcheck.importers.yaml_tree import Keys, read_yaml

_YAML_KEYS = re.compile(
    r"^[-{ \"]{0,12}(?:(?:BenchmarkProblems|MinimumRequiredVersion|ExactLogic)\"? *:|problems\"? *:\s*[-\[#])"
    r"|^ *(?:- +)?function: *matmul *$",
    re.IGNORECASE | re.MULTILINE,
)
# A log's record that a YAML writer has folded over several lines.
_FOLDED_RECORD = re.compile(r"\A(?:#.*\n|---\n|\n)*- \{[^{}\n]*,\n ")
_COLOURS = re.compile(r"\x1b\[[0-9;]*[mK]")
_NOT_A_LIST = (
    "not a problem list; it must be UTF-8 text holding a suite (`problems:`), hipblaslt-bench commands, logs "
    "or output, Tensile benchmark or logic YAML, TunableOp results, or a CSV with columns m, n and k"
)


def read_listing(source: str, file_name: str, default_type: str | None) -> Listing:
    entries = Entries(default_type)
    return entries.listing(_read(_COLOURS.sub("", source), file_name, entries))


def _read(source: str, file_name: str, entries: Entries) -> str:
    """Reads the entries, and returns the name of their format."""
    if not source.strip():
        raise InputError("the file is empty")
    if _YAML_KEYS.search(source) or _FOLDED_RECORD.match(source):
        return _read_document(read_yaml(source), entries)
    if is_tunableop(source):
        read_tunableop(source, entries)
        return "TunableOp CSV"
    if not has_bench_output(source) and (table := find_table(source)):
        return read_table(table, file_name, entries)
    if is_bench_log(source):
        read_bench_log(source, entries)
        return "hipblaslt-bench log"
    if file_name.lower().endswith((".yaml", ".yml", ".json")) and "\0" not in source:
        return _read_document(read_yaml(source), entries)
    raise InputError(_NOT_A_LIST)


def _read_document(document: Any, entries: Entries) -> str:
    if isinstance(document, Keys):
        if "benchmarkproblems" in document:
            read_benchmark(document, entries)
            return "Tensile benchmark YAML"
        if "globalparameters" in document:
            raise InputError("the Tensile configuration has no BenchmarkProblems")
        if "problemtype" not in document:
            read_suite(document, entries)
            return "gemmcheck suite"
    elif not isinstance(document, list) or not document or not isinstance(document[0], Keys):
        raise InputError(_NOT_A_LIST)
    elif all(isinstance(record, Keys) and "function" in record for record in document):
        for record in document:
            settings = settings_of((name, str(value)) for name, value in record.items())
            entries.read(record.line, settings, partial(fill_from_settings, settings))
        return "hipblaslt-bench log"
    elif "minimumrequiredversion" not in document[0]:
        raise InputError(_NOT_A_LIST)
    read_logic(document, entries)
    return "Tensile library logic"
