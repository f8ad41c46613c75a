"""Tells the formats of problem lists apart by their content."""

from gemmcheck.problems.importers.entries import Entries
from gemmcheck.problems.importers.suite_yaml import read_suite
from gemmcheck.problems.importers.yaml_tree import read_yaml
from gemmcheck.problems.listing import Listing


def read_listing(source: str, file_name: str, default_type: str | None) -> Listing:
    entries = Entries(default_type)
    read_suite(read_yaml(source), entries)
    return entries.listing("gemmcheck suite")
