"""The pages in a real browser."""

import re
from dataclasses import replace

import pytest

import shiftguard as sg
from shiftguard._cli import demo
from shiftguard._core.results.backtest import Backtest
from shiftguard._core.results.features import Profile
from shiftguard._monitoring.trend import Trend
from tests.report import reports

HOSTILE = "\"'></title></style></svg><img src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}"
PHONE = {"width": 375, "height": 740}
LAPTOP = {"width": 1280, "height": 720}


def replay_of(*period_reports, period="2025-01-0"):
    periods = [f"{period}{day + 1}" for day in range(len(period_reports))]
    trend = Trend("sudden", periods[1], (), f"At {periods[1]}, the AUC rose.")
    return sg.Replay(tuple(periods), period_reports, trend, {})


def test_the_first_screen_gives_the_action_why_and_what_next(open_page):
    real = [sg.compare(c.reference, c.incoming, **demo.OPTIONS) for c in demo.cases()]
    wide = reports.report(names=tuple(f"a_long_column_name_{place}" * 3 for place in range(500)))
    for report in (*real, reports.bad_batch(), wide):
        for viewport in (LAPTOP, PHONE):
            page = open_page(report.to_html(), viewport)
            assert page.inner_text("h1").lower().startswith(report.verdict.action)
            next_step = page.locator("dd").last
            assert next_step.inner_text() == report.verdict.next_step.replace("`", "")
            assert next_step.bounding_box()["y"] < viewport["height"] - 20
            assert page.evaluate("document.documentElement.scrollWidth") == viewport["width"]


def test_the_page_follows_the_reader_s_colour_scheme(open_page):
    page = open_page(reports.report().to_html())
    brightness = "+getComputedStyle(document.querySelector('h1')).color.match(/\\d+/)[0]"
    assert page.evaluate(brightness) < 60
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(brightness) > 200


def test_hostile_names_and_values_stay_text(open_page):
    report = reports.report(names=(HOSTILE, "b"), value=HOSTILE, classes=(HOSTILE, "z"))
    report = report.allow(HOSTILE, by=HOSTILE)
    timeline = replay_of(report, reports.bad_batch(HOSTILE), period=HOSTILE).to_html()
    # The notebook cell has no content security policy to fall back on.
    for html in (report.to_html(), "<meta charset=utf-8>" + report._repr_html_(), timeline):
        page = open_page(html)
        assert page.locator("img, script, [onerror]").count() == 0
        assert page.locator("svg").count() >= 2
        assert HOSTILE in page.text_content("main")


def test_a_notebook_cell_leaves_the_notebook_s_own_styles_alone(open_page):
    notebook = "<!doctype html><meta charset=utf-8><h1>Notebook</h1><table><td>1</table>"
    styles = """[...document.querySelectorAll('body, body > h1, body > table td')].map(each => {
        const style = getComputedStyle(each);
        return [style.font, style.color, style.margin, style.padding, style.background];
    })"""
    before = open_page(notebook).evaluate(styles)
    assert open_page(notebook + reports.report()._repr_html_()).evaluate(styles) == before


def test_a_timeline_marks_every_period_even_those_that_could_not_be_compared(open_page):
    replay = replay_of(reports.report(), reports.bad_batch(), reports.report())
    page = open_page(replay.to_html(), PHONE)
    assert "sudden break from 2025-01-02" in page.inner_text("h1")
    assert page.locator(".strip i").count() == 3
    assert page.locator("svg").first.locator("circle").count() == 2
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


def test_a_timeline_without_values_names_neither_periods_nor_values():
    replay = replay_of(reports.report(value="S3CRET"), reports.bad_batch("S3CRET"), period="S3CRET")
    for render in (sg.Replay.to_html, sg.Replay.to_dict):
        assert "S3CRET" in str(render(replay))
        assert "S3CRET" not in str(render(replay, values=False))


OVERLAPS = """[...document.querySelectorAll('figure')].flatMap(chart => {
    const labels = [...chart.querySelectorAll('span')].filter(each => each.textContent);
    return labels.flatMap((one, place) => labels.slice(place + 1).filter(other => {
        const a = one.getBoundingClientRect(), b = other.getBoundingClientRect();
        return a.left < b.right && b.left < a.right && a.top < b.bottom - 1 && b.top < a.bottom - 1;
    }).map(other => [one.textContent, other.textContent]));
})"""


@pytest.mark.parametrize(
    "label", ["2025-03-01 06:0", "1,000,000 to 2,00", "WWWWWWWWWWWWWWWW", "東京" * 8]
)
def test_no_two_labels_of_a_chart_overlap(open_page, label):
    def profile(name, count, ordered):
        shares = (1 / count,) * count
        return Profile(name, ordered, (*[label] * (count - 1), "null"), shares, shares, shares)

    cells = [(5, True), (6, True), (7, True), (20, True), (4, True), (20, False)]
    profiles = tuple(profile(name, *form) for name, form in zip("abcdef", cells, strict=True))
    report = replace(reports.report(names=tuple("abcdef")), profiles=profiles)
    timelines = [replay_of(*[report] * count, period=label).to_html() for count in (2, 4, 6)]
    for html in (report.to_html(), *timelines):
        for viewport in (LAPTOP, PHONE):
            page = open_page(html, viewport)
            assert page.locator("svg").count() >= 4
            assert page.evaluate(OVERLAPS) == []


@pytest.mark.parametrize("count", [8, 17])
def test_the_middle_label_stands_under_its_own_bar(open_page, count):
    cells, shares = (*map(str, range(count - 1)), "1,000 and over"), (1 / count,) * count
    profiles = (Profile("a", True, cells, shares, shares, shares),)
    page = open_page(replace(reports.report(names=("a",)), profiles=profiles).to_html())
    label = page.locator(".bars .bottom span").nth(1).bounding_box()
    bar = page.locator(".bars .plot .incoming rect").nth(count // 2).bounding_box()
    assert bar["x"] < label["x"] + label["width"] / 2 < bar["x"] + bar["width"]


def test_a_timeline_shows_who_allowed_a_run_and_who_promoted_its_batch(open_page):
    promotion = {"by": "ben", "time": "2025-01-02T09:00:00+00:00", "reason": "new market"}
    old = reports.report().with_metadata(reference_fingerprint="old")
    new = old.with_metadata(reference_fingerprint="new", promotion=promotion)
    page = open_page(replay_of(old, old.allow("expected", by="ana"), new, new).to_html())
    assert "Allowed by ana" in page.inner_text(".periods")
    assert "2025-01-03: A new reference, promoted by ben" in page.inner_text(".promotions")
    assert page.locator(".strip > :nth-child(3).promotion").count() == 1


def test_a_timeline_shows_its_backtest_in_every_form():
    replay = replay_of(reports.report(), reports.bad_batch(), period="S3CRET")
    losses = {"never": (0.5, None), "always": (0.75, None), "gate": (0.25, 0.1)}
    replay = replace(replay, backtest=Backtest("MAE", replay.periods, (10, 10), losses, 2))
    assert re.search(r"Obeying the gate +0.25", str(replay))
    assert "S3CRET1: 0.5, block" in replay.to_html().partition("against always")[2]
    hidden = replay.to_dict(values=False)
    assert hidden["backtest"]["totals"]["always"] == 0.75
    assert "S3CRET" not in str(hidden) + replay.to_html(values=False)


def test_a_reference_that_changes_with_every_run_is_not_called_promoted():
    rolling = [reports.report().with_metadata(reference_fingerprint=str(day)) for day in range(6)]
    assert replay_of(*rolling).to_dict()["promotions"] == []
