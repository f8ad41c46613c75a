"""report.html."""

from pathlib import Path

from jinja2 import Template

from gemmcheck.report.document import Report

_PAGE = """<!doctype html><meta charset="utf-8"><title>gemmcheck</title><h1>{{ headline }}</h1>
<table>{% for row in rows %}<tr><td>{{ row.verdict }}<td>{{ row.problem }}<td>{{ row.kernel }}<td>{{ row.causes or "" }}
{% endfor %}</table>"""


def write_html(report: Report, path: Path) -> None:
    path.write_text(Template(_PAGE, autoescape=True).render(report), encoding="utf-8")
