"""junit.xml."""

from pathlib import Path
from xml.etree import ElementTree

from gemmcheck.report.document import Report


def write_junit(report: Report, path: Path) -> None:
    suite = ElementTree.Element("testsuite", name=report["suite"], tests=str(len(report["rows"])))
    for row in report["rows"]:
        case = ElementTree.SubElement(
            suite, "testcase", classname=str(row["kernel"]), name=str(row["problem"])
        )
        if row["verdict"] != "expected":
            ElementTree.SubElement(case, "failure", type=row["verdict"], message=row["causes"])
    ElementTree.ElementTree(suite).write(path, encoding="utf-8", xml_declaration=True)
