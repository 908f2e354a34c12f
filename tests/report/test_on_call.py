"""What the person on call sees in a browser, on a laptop and on a phone."""

import re
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import shiftguard as sg
from shiftguard._cli import demo
from shiftguard._core.results.evidence import Profile
from shiftguard._gate.recording import record_error, record_event
from shiftguard._monitoring.gate_status import read_gate
from shiftguard._monitoring.timelines import GateTimeline
from shiftguard._monitoring.trend import Trend
from tests.report import reports

SCREENS = {"laptop": {"width": 1280, "height": 720}, "phone": {"width": 390, "height": 844}}
GATE = "customer-churn.check_weekly[eu-west]"
WINTER = "2025-01-06"
AIR = {"time": "time", "target": "dust"}

#: Words that lie on two lines, and cells or chart labels that leave the screen or their chart.
LAYOUT_FAULTS = r"""() => {
    document.querySelectorAll('details').forEach(each => each.open = true);
    const faults = [], texts = document.createTreeWalker(document.querySelector('main'), 4);
    while (texts.nextNode()) {
        const node = texts.currentNode, isName = node.parentElement.closest('code, time');
        if (node.parentElement.closest('figure > div, pre')) continue;
        for (const word of node.data.matchAll(isName ? /[!-~]+/g : /\w+/g)) {
            const range = new Range();
            range.setStart(node, word.index);
            range.setEnd(node, word.index + word[0].length);
            if (range.getClientRects().length > 1 && word[0].length < 32) faults.push(word[0]);
        }
    }
    for (const each of document.querySelectorAll('td, th, figure span, pre')) {
        const box = each.getBoundingClientRect();
        const room = each.closest('figure, .scroll, .card').getBoundingClientRect();
        if (box.width && (box.left < room.left - 1 || box.right > room.right + 1))
            faults.push(each.textContent);
    }
    if (document.documentElement.scrollWidth > innerWidth) faults.push('the page is too wide');
    return faults;
}"""


@pytest.fixture(params=SCREENS)
def visit(request, open_page):
    """Opens a page, and holds every one to the rules of layout once the test has looked at it."""
    opened = []

    def check_layout():
        assert [fault for page in opened[-1:] for fault in page.evaluate(LAYOUT_FAULTS)] == []

    def visit(html):
        check_layout()
        opened.append(open_page(html, SCREENS[request.param]))
        return opened[-1]

    yield visit
    check_layout()


def on_first_screen(page, selector):
    return page.locator(selector).first.bounding_box()["y"] < page.viewport_size["height"]


@cache
def air():
    """A year of readings with a season, then one week of winter."""
    random = np.random.default_rng(0)
    time = pd.date_range("2024-01-08", "2025-01-13", freq="40min", inclusive="left")
    cold, rows = np.cos(2 * np.pi * time.day_of_year.to_numpy() / 365), len(time)
    table = pd.DataFrame(
        {
            "time": time,
            "station": random.choice(["north", "south"], rows),
            "temp": (12 - 14 * cold + random.normal(0, 3, rows)).round(1),
            "pressure": (1012 + 9 * cold + random.normal(0, 3, rows)).round(1),
            "so2": random.gamma(2, 6 + 3 * cold).round(1),
            "wind": random.gamma(3, 0.6, rows).round(1),
        }
    )
    table["dust"] = (40 + 2 * table["so2"] + random.normal(0, 5, rows)).round()
    return table[time < WINTER], table[time >= WINTER].reset_index(drop=True)


def sentinel(column, one_in):
    return {column: lambda rows: rows[column].mask(rows.index % one_in == 0, -9999)}


#: {fault: its column, what breaks it, and what its bar's label holds}
FAULTS = {
    "a quarter": ("so2", sentinel("so2", 4), "-9,?999"),
    "a few rows": ("wind", sentinel("wind", 16), "-9,?999"),
    "kelvin": ("temp", {"temp": lambda rows: rows["temp"] + 273.15}, r"\d"),
    "the target": ("dust", {"dust": lambda rows: rows["dust"] * 1000}, r"\d"),
}


@cache
def winter(fault=None, **options):
    reference, batch = air()
    changes = FAULTS[fault][1] if fault else {}
    return sg.compare(reference, batch.assign(**changes), **AIR, **options)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_leads_with_a_labelled_bar_of_its_own_and_its_past_by_date(visit, fault):
    column, _, label = FAULTS[fault]
    stored = sg.Report.from_dict(winter(fault).to_dict(full=True))
    page = visit(stored.to_html())
    first = page.locator("main > section").first
    assert column in first.locator("h2").inner_text()
    assert on_first_screen(page, ".fault svg")
    bar = first.locator("rect.faulty").first
    assert re.search(label, bar.text_content().partition(":")[0])
    assert re.fullmatch(r"[\d.]+%", first.locator("span.faulty").first.text_content())
    assert re.search(r"2024-\d\d-\d\d", first.locator(".past-values .bottom").text_content())
    assert page.locator("figure:visible").count() == 2
    assert page.evaluate("document.body.scrollHeight") < 2200


def test_a_fault_shows_some_of_its_rows_and_the_rule_that_selects_them(visit):
    report = winter("a few rows")
    page = visit(report.to_html())
    cells = page.locator(".fault tbody td:first-child").all_inner_texts()
    assert cells and all(float(cell.replace(",", "")) == -9999 for cell in cells)
    assert report.verdict.reasons[0].rule in page.inner_text(".fault .condition")
    for text in (report.to_text(), report.to_markdown()):
        assert text.index("The fault in `wind`") < text.index("How each column was checked")


def test_rows_that_were_set_aside_are_counted_at_the_top_and_shown(visit):
    page = visit(winter("a few rows", policy=sg.Policy(max_faulty=0.1)).to_html())
    assert page.inner_text("h1").startswith("PASS")
    assert "16 faulty rows" in page.inner_text("dl")
    assert "wind" in page.inner_text(".fault .condition")


def test_an_ordinary_winter_week_is_told_in_plain_words_with_its_dates(visit):
    page = visit(winter().to_html())
    assert "no more than is ordinary" in page.inner_text("h1")
    assert "2025-01-06 to 2025-01-12" in page.inner_text("header")
    everything = " ".join(page.locator("header, .fold:not(.limits)").all_text_contents())
    jargon = r"limit (is )?(1\.?(?![.\d%])|100%)|\b0 needed|period \d|Pareto|\b[a-z]+_[a-z]+\b"
    assert not re.search(jargon, everything)


def test_a_pass_opens_on_its_figures_and_on_what_will_be_trained_on(visit):
    whys = {"2024-12-16": "blocked", "2024-12-23": "blocked", "2024-12-30": ""}
    training = [
        {"period": week, "rows": 252, "kept": 0 if why else 252, "why": why}
        for week, why in whys.items()
    ]
    report = winter().with_metadata(training=training)
    page = visit(report.to_html())
    assert page.locator(".past circle").count() == report.ordinary.periods + 1
    assert page.locator(".moved .left span").first.inner_text() == report.shift.columns[0].name
    assert page.locator(".shares .left span").all_inner_texts() == list(report.priors.reference)
    assert "Unsupported rows\n0%" in page.inner_text(".figures")
    assert "252 rows of 1 period" in page.inner_text(".training")
    assert "504 rows of 2024-12-16 to 2024-12-23, blocked" in page.inner_text(".training")
    if page.viewport_size["width"] > 1000:
        assert all(on_first_screen(page, f".{name} svg") for name in ("past", "shares", "training"))
    version = report.tables["reference"].version
    assert version in page.inner_text("footer") and version not in page.inner_text("header")


@cache
def demonstrated():
    return {c.name: sg.compare(c.reference, c.incoming, **demo.OPTIONS) for c in demo.cases()}


def test_the_chart_of_uncovered_rows_marks_the_share_that_the_sentence_gives(visit):
    page = visit(demonstrated()["block"].to_html())
    [marked] = page.locator("span.faulty:visible").all_inner_texts()
    assert f"{marked} of the incoming rows" in page.inner_text("dl")
    assert page.locator("main > section").count() == 1
    assert "promote" not in page.inner_text("header")  # The batch has no labels.


def test_weights_come_with_each_shifted_column_before_and_after(visit):
    report = demonstrated()["reweight"]
    page, worst = visit(report.to_html()), report.weights.balance[0]
    cells = page.locator(".weights tbody tr").first.locator("td").all_inner_texts()
    assert cells == [worst.column, f"{worst.before:.2f}", f"{worst.after:.2f}"]
    before, after = (
        page.locator(f".weights g.{name} rect").first.bounding_box()["width"]
        for name in ("reference", "incoming")
    )
    assert after / before == pytest.approx(abs(worst.after / worst.before), abs=0.02)


def test_without_time_a_sentinel_has_a_bar_with_its_value(visit):
    table = air()[0].drop(columns="time")
    batch = table[::2].reset_index(drop=True).assign(**sentinel("so2", 4))
    page = visit(sg.compare(table[1::2], batch).to_html())
    assert re.match("-9,?999: 25%", page.locator(".fault rect.faulty").text_content())


def test_an_allowed_report_no_longer_says_stop(visit):
    page = visit(winter("a quarter").allow("a known outage", by="ana").to_html())
    top = page.inner_text("header")
    assert top.startswith("ALLOWED") and "Allowed by ana" in top
    assert not re.search("Stop|allow it|shiftguard allow", top)


def test_without_values_a_cause_is_still_a_sentence(visit):
    report = winter("a few rows", policy=sg.Policy(max_faulty=0.1))
    top = visit(report.to_html(values=False)).inner_text("dl")
    assert "In wind, one value far outside" in top and "999" not in top


def test_a_broken_segment_has_its_own_chart_and_next_step(visit):
    page = visit(broken_segment().to_html())
    assert re.search(r"so2.*station.*south", page.inner_text(".fault h2"))
    shares = page.locator(".fault span.faulty").all_text_contents()
    assert sum(float(share[:-1]) for share in shares) > 90
    assert "report.segments" not in page.inner_text("header")


@cache
def broken_segment():
    reference, batch = air()
    batch = batch.assign(so2=batch["so2"].mask(batch["station"] == "south", -9999))
    return sg.compare(reference, batch, time="time", ignore="dust", segment="station")


def test_an_empty_batch_is_offered_nothing_that_would_be_refused(visit):
    reference, batch = air()
    page = visit(sg.compare(reference, batch.head(0)).to_html())
    assert "upstream" in page.locator("dd").last.inner_text()
    assert "promote" not in page.text_content("main")


@cache
def churn(days=34):
    random, rows = np.random.default_rng(0), 200 * days
    spend, tenure = random.normal(size=(2, rows))
    return pd.DataFrame(
        {
            "day": pd.Timestamp("2025-01-01") + pd.to_timedelta(np.arange(rows) // 200, "D"),
            "spend": (50 + 9 * spend).round(2),
            "tenure": tenure,
            "left": 2 * spend + tenure + random.normal(size=rows) > 0,
        }
    )


def test_an_update_leads_with_the_observed_metric(visit):
    table = churn().drop(columns="day")
    batch = table[2000:3000].assign(left=lambda rows: rows["tenure"] > 0)
    report = sg.compare(table[:2000], batch, target="left")
    page = visit(report.to_html())
    assert page.inner_text("h1").startswith("UPDATE")
    assert page.locator(".decisive b").all_inner_texts() == [f"{report.performance.observed:.3g}"]
    assert on_first_screen(page, ".decisive b")


@pytest.fixture(scope="module")
def gate(tmp_path_factory):
    """A sound day, then two broken ones."""
    table, folder = churn(), tmp_path_factory.mktemp("gates") / "customer-churn_eu-west"
    is_broken = (table["day"] >= "2025-01-13") & (table.index % 3 == 0)
    table = table.assign(spend=table["spend"].mask(is_broken, -9999))
    gate = sg.Gate(folder, time="day", every="1D", window="11D", label_delay="2D", target="left")
    return folder, [gate.check(table, f"2025-01-{day}") for day in (12, 13, 14)]


def test_a_gate_s_report_says_since_when_and_how_the_late_labels_came_out(visit, gate):
    last = gate[1][-1]
    top = visit(last.to_html()).inner_text("header")
    assert "since 2025-01-13" in top and "promote" not in top
    observed = last.metadata["matured_labels"][-1]["observed"]
    assert re.search(rf"2025-01-12 are now final. The accuracy is {observed:.3g}, where 0\.", top)


def test_the_overview_a_timeline_and_a_report_lead_to_each_other(visit, gate, tmp_path):
    from shiftguard._cli import main

    main(["overview", str(gate[0].parent), "--out", str(tmp_path / "site")])
    page = visit("<main></main>")
    page.goto((tmp_path / "site" / "index.html").as_uri())
    for link, heading in [
        (gate[0].name, "has 1 open item"),
        ("Latest report", "Stop"),
        ("Timeline", gate[0].name),
        ("Overview", "needs a look"),
    ]:
        assert page.evaluate(LAYOUT_FAULTS) == []
        page.get_by_role("link", name=link).first.click()
        assert heading in page.inner_text("h1")


def test_a_report_links_only_to_pages(visit):
    links = {"Timeline": "../t.html", "DAG": "/dags/churn", "Trap": "javascript:alert(1)", "No": 1}
    page = visit(reports.passing().with_metadata(links=links).to_html())
    assert page.locator("nav a").all_inner_texts() == ["Timeline", "DAG"]


def test_a_gate_s_timeline_leads_with_its_name_its_block_and_the_cause(visit, tmp_path):
    for day, report in enumerate([reports.passing(), reports.bad_batch(), reports.bad_batch()], 1):
        named = report.with_metadata(gate=GATE)
        sg.record_run(tmp_path / "history", named, run_id=str(day), time=f"2025-01-0{day}")
    page = visit(sg.Replay.from_history(tmp_path / "history").to_html())
    assert page.inner_text("h1") == f"BLOCK {GATE} has 1 open item"
    assert "age is missing" in page.inner_text("dl")
    assert "2025-01-02 to 2025-01-03" in page.inner_text(".open")


def test_a_timeline_shows_errors_and_answers(visit, tmp_path):
    history = tmp_path / "history"
    sg.record_run(history, reports.bad_batch("It lacks `age`."), run_id="1", time="2025-01-01")
    record_event(history, "timed_out", run_id="1")
    sg.record_run(history, reports.passing(), run_id="2", time="2025-01-02")
    record_error(history, OSError("There is no such file."), run_id="3", time="2025-01-03")
    page = visit(GateTimeline(read_gate(history)).html())
    assert page.inner_text("h1").startswith("ERROR")
    assert "It lacks age. The wait for approval ended" in page.inner_text(".open")
    assert page.locator(".periods .state").all_inner_texts() == ["error", "pass", "timed out"]


def test_a_gate_s_timeline_tells_of_no_promotion_that_never_happened(visit, gate):
    assert "romot" not in visit(sg.Replay.from_history(gate[0] / "history").to_html()).inner_text(
        "main"
    )


def test_a_timeline_tells_of_no_break_in_a_column_that_is_now_ignored(visit, tmp_path):
    for day in (1, 2):
        sg.record_run(
            tmp_path / "history", reports.passing(), run_id=str(day), time=f"2025-01-0{day}"
        )
    replay = sg.Replay.from_history(tmp_path / "history")
    for column, is_told in (("age", True), ("ignored", False)):
        broken = replace(replay, trend=Trend("sudden", "2025-01-02", (column,), "It rose."))
        assert ("A sudden break" in visit(broken.to_html()).inner_text("header")) == is_told


@cache
def replayed():
    table = churn(days=24)
    is_broken = (table["day"] == "2025-01-15") & (table.index % 3 == 0)
    table = table.assign(spend=table["spend"].mask(is_broken, -9999))
    options = {"time": "day", "every": "1D", "window": "12D", "target": "left"}
    return sg.replay(table[:2400], table[2400:], **options, model=LogisticRegression())


def test_a_replay_names_its_broken_day_and_does_not_tell_it_by_colour_alone(visit):
    page = visit(replayed().to_html())
    assert "2025-01-15 was blocked" in page.inner_text("h1")
    assert page.locator(".dates span").all_inner_texts() == ["2025-01-13", "2025-01-24"]
    size = "bar => getComputedStyle(bar).backgroundSize"
    passed, blocked = (page.locator(f".strip .{name}").first for name in ("pass", "block"))
    assert passed.evaluate(size) != blocked.evaluate(size)


def test_a_backtest_is_scored_on_sound_periods_and_ends_in_a_conclusion(visit):
    top = visit(replayed().to_html()).inner_text("dl")
    assert re.search(r"\d+% better than always retraining.* 11 sound periods", top)


def test_a_backtest_s_gain_that_one_period_made_is_given_with_that_period(visit):
    gate, always = (145.0,) * 12, (145.0,) * 11 + (3097.0,)
    losses = {"never": gate, "always": always, "gate": gate}
    backtest = replace(replayed().backtest, losses=losses, sound=())
    page = visit(replace(replayed(), backtest=backtest).to_html())
    assert {"145", "391"} <= set(page.locator(".backtest .number").all_inner_texts())
    assert re.search("63% better than always.*one period made.*01-24", page.inner_text("dl"))


def test_only_a_fixed_reference_is_said_to_grow_stale(visit):
    drifting = replace(replayed(), trend=Trend("gradual", "2025-01-14", (), "It rose."))
    assert "romote" not in visit(drifting.to_html()).text_content("main")
    assert "Promote a recent" in visit(replace(drifting, window=None).to_html()).inner_text("dl")


def test_each_run_is_drawn_against_its_own_limit_and_none_against_one_that_is_off(visit):
    runs = [
        sg.Report.from_findings(reports.findings(), sg.Policy(max_auc=x)) for x in (0.6, 0.8, 1)
    ]
    chart = visit(sg.Replay(tuple("abc"), tuple(runs), None, {}).to_html()).locator("svg").first
    steps = re.findall(r"M\d+,([\d.]+)H", chart.locator(".limit").get_attribute("d"))
    auc = float(chart.locator("circle").first.get_attribute("cy").rstrip("%"))
    assert len(steps) == 2 and float(steps[0]) > auc > float(steps[1])


def test_wide_labels_and_the_table_of_words_stay_on_the_screen(visit):
    cities = Profile(
        "age", False, ("北京市朝阳区建国门外大街甲六号", "W" * 30), (0.5, 0.5), (0.2, 0.8)
    )
    page = visit(replace(reports.report(), profiles=(cities,)).to_html())
    assert "北京市朝阳区" in page.locator(".columns .left").first.text_content()
    texts = [
        f"please {verb} my subscription today, number {n}" for n in range(300) for verb in "ab"
    ]
    changed = [text.replace(" a ", " internationalisation ") for text in texts]
    report = sg.compare(pd.DataFrame({"note": texts}), pd.DataFrame({"note": changed}), text="note")
    assert "internationalisation" in visit(report.to_html()).text_content(".text table")
