"""report.html in a real browser. The `visit` fixture also fails a test on any request or logged error."""

import csv
import math

from gemmcheck.report.html import write_html
from tests.report.made_up import HOSTILE, TIMED, failed, hostile_report, missing, report, row, worst_case

MIXED = [
    row("p10", k=1024, error_over_limit=0.0),
    row("p9", k=128, kernel="other", origin="host", error_over_limit=0.5),
    missing("p3"),
    failed("p2", "scale", kernel="other", error_over_limit=9.0),
    failed("p1", error_over_limit=math.inf),
]


def problems(page):
    return page.locator(".row td:nth-child(2)").all_text_contents()


def drawn(page, within):
    """The traces of the first chart there, once it has been scrolled to and drawn."""
    chart = page.locator(f"{within} .chart").first
    chart.scroll_into_view_if_needed()
    chart.locator(".main-svg").first.wait_for()
    return chart.evaluate("chart => JSON.parse(JSON.stringify(chart.data))")


def test_the_first_line_needs_no_script(browser, tmp_path):
    write_html(report([row(origin="host", model_assumed=True)], stand_in=True), tmp_path / "report.html")
    with browser.new_context(java_script_enabled=False, offline=True) as context:
        page = context.new_page()
        page.goto((tmp_path / "report.html").as_uri())
        text = page.inner_text("body")
    assert text.startswith("No gfx950 output was checked: the host CPU stood in")
    assert "assume the loosest known unit" in text


def test_the_table_sorts_and_filters(visit):
    page = visit(report(MIXED))
    assert problems(page) == ["p1", "p2", "p3", "p9", "p10"]
    for title, order in [
        ("Error / limit", ["p1", "p2", "p9", "p10", "p3"]),
        ("Error / limit", ["p10", "p9", "p2", "p1", "p3"]),
        ("Problem", ["p1", "p2", "p3", "p9", "p10"]),
        ("Problem", ["p10", "p9", "p3", "p2", "p1"]),
    ]:
        page.locator("#rows > thead").get_by_text(title).click()
        assert problems(page) == order
    page.select_option("#filter-kernel", "other")
    assert problems(page) == ["p9", "p2"]
    page.fill("#search", "SCALE fault")
    assert problems(page) == ["p2"]
    page.fill("#search", "nothing like it")
    assert page.inner_text("#range") == "No output matches"
    page.get_by_text("missing: 1 supplied output").click()
    assert problems(page) == ["p3"]


def test_a_failure_shows_where_and_how_to_reproduce_it_in_a_narrow_window(visit):
    page = visit(report(MIXED), width=380)
    (heat,) = drawn(page, ".detail")
    assert [(i, j) for i, line in enumerate(heat["z"]) for j, level in enumerate(line) if level] == [(7, 2)]
    text = page.locator(".detail").first.inner_text()
    assert "a fault of kind k_range" in text
    assert "d[7, 2]\t1.5\t1\t0.01\t50" in text
    assert "gemmcheck check inputs.safetensors" in text

    traces = {trace["name"]: trace for trace in drawn(page, "#errors")}
    assert traces["limit"]["y"] == [1, 1]
    assert traces["likely_bug"]["marker"]["symbol"] == ["triangle-up", "x"]
    assert traces["expected"]["x"] == [1024]  # the host's row has a chart of its own
    assert page.evaluate("document.documentElement.scrollWidth") <= 380

    page.locator("#errors .point").first.click(force=True)
    assert "p10" in page.locator(".row.open").last.inner_text()


def test_a_speed_is_beside_its_verdict_and_flagged_above_the_peak(visit):
    page = visit(report(TIMED))
    assert (
        "likely_bug 1.1 ms, 2000 TFLOP/s; of a peak of 2500, 80%"
        in page.locator(".detail").first.inner_text()
    )
    assert page.locator(".row .flag").all_text_contents() == ["200%, too fast"]


def test_names_stay_text_in_the_page_its_charts_and_its_csv(visit):
    page = visit(hostile_report())
    assert {name for name in HOSTILE if name.isprintable()} < set(problems(page))
    assert all(name.isprintable() for name in problems(page))
    drawn(page, "#trends")
    assert HOSTILE[1] in page.locator("#trends .xtick").all_text_contents()
    assert page.locator("#injected, img, svg a").count() == 0

    with page.expect_download() as saved:
        page.click("#export")
    with saved.value.path().open(encoding="utf-8-sig", newline="") as file:
        names = [record["kernel"] for record in csv.DictReader(file)]
    assert names == [f"'{name}" if name[0] in "=@" else name for name in HOSTILE]


def test_five_thousand_failures_fit_in_ten_megabytes_and_each_has_its_details(tmp_path, request):
    write_html(made := worst_case(5000), path := tmp_path / "report.html")
    assert path.stat().st_size < 10**7
    page = request.getfixturevalue("visit")(path)
    page.click("#next")
    assert page.inner_text("#range") == "26–50 of 5,000"
    page.fill("#search", made.rows[-1].problem)
    page.click(".row button")
    assert len(drawn(page, ".detail")[0]["z"]) == 16
    assert page.locator(".worst tr").count() == 1 + 4
