"""What a person on call sees in a real browser, on a laptop and on a phone."""

import re
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

import shiftguard as sg
from shiftguard._cli import main
from shiftguard._gate.recording import record_answer, record_error, record_event
from shiftguard._monitoring.gate_status import GateStatus, read_gates
from shiftguard._monitoring.overview import overview_html
from shiftguard._monitoring.timelines import GateTimeline
from tests.gate import weeks
from tests.monitoring.gates import BLOCK, PASS, add_gate, days_ago, quarantined, save_run
from tests.report import reports
from tests.report.conftest import OFFLINE
from tests.report.test_page import HOSTILE

FORM = "https://airflow.example/required_actions"
#: The text of each cell that reaches past the screen.
OFF_SCREEN = """() => [...document.querySelectorAll("td, .cause, pre")]
    .filter(cell => cell.getBoundingClientRect().right > innerWidth).map(cell => cell.innerText)"""


def shiftguard(line, *more):
    return main([*line.split(), *more])


def compare(gate, batch, more=""):
    outputs = f"--history {gate}/history --out {gate}/runs/monday --run-id monday"
    return shiftguard(f"compare {gate}.csv {batch}.csv {outputs} {more}")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """One gate for each thing that can happen, and the overview of them all."""
    root = tmp_path_factory.mktemp("gates")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        _through_the_command_line()
        _through_python()
        assert shiftguard("overview . --out site") == 0
    return root / "site"


def _through_the_command_line():
    random = np.random.default_rng(0)
    for name in ("lost-file", "misspelt", "mended", "changed", "promoted", "sound"):
        rows = pd.DataFrame(random.normal(size=(200, 2)), columns=["age", "spend"])
        rows.to_csv(f"{name}.csv", index=False)
    rows[["spend"]].to_csv("no-age.csv", index=False)
    rows[["age"]].to_csv("no-spend.csv", index=False)

    add_gate(".", "lost-file", PASS, days_ago=1)
    assert compare("lost-file", "absent") == compare("misspelt", "sound", "--target chrun") == 2
    assert (compare("mended", "no-age"), compare("mended", "sound")) == (3, 0)
    compare("changed", "no-age")
    shiftguard("allow changed/runs/monday --by ana --reason retired")
    assert compare("changed", "no-spend") == 3
    compare("promoted", "no-age")
    shiftguard("allow promoted/runs/monday --by ana --reason retired")
    shiftguard("promote no-age.csv --to promoted.csv --by ben --reason leaner")


def _through_python():
    for gate in ("rejected", "timed-out"):
        record_event(add_gate(".", gate, BLOCK, save=True), "waiting", run_id="0", link=FORM)
    record_answer("rejected/history", "rejected", run_id="0", by="ana", reason="half a file")
    record_event("timed-out/history", "timed_out", run_id="0")
    catch_up = add_gate(".", "catch-up", PASS, BLOCK, PASS, save=True)
    record_event(catch_up, "waiting", run_id="1", link=FORM)
    add_gate(".", "earlier-block", BLOCK, PASS)
    late = weeks.gate_in("late-labels", target="returned", label_delay="14D")
    for week in (8, 9, 10):
        late.check(weeks.inverted(weeks.orders(11), [8]), weeks.start(week))
    add_gate(".", "overdue", PASS, PASS, days_ago=9)
    add_gate(".", "set-aside", quarantined("age"), quarantined("age"))
    add_gate(".", "a-gate-with-a-long-path/" * 4 + "end", BLOCK)
    record_error("retried/history", OSError("No table."), run_id=None)
    add_gate(".", "retried", PASS, days_ago=1)
    add_gate(".", "lasting", PASS, *[BLOCK] * 10)

    update = sg.Report.from_findings(reports.findings(), sg.Policy(max_unsupported=1))
    assert update.verdict.action == "update"
    save_run("strict/history", update.with_metadata(fail_on="update"), "strict/runs/0", run_id="0")
    save_run("lenient/history", update, "lenient/runs/0", run_id="0")

    BLOCK.save("by-hand")
    sg.record_run("python", BLOCK, run_id="0", folder="by-hand")
    shiftguard("allow by-hand --by ana --reason known")
    add_gate(".", "pruned", BLOCK, PASS, save=True)
    shiftguard("prune pruned --older-than 0")


@pytest.fixture(scope="module")
def browser(chromium_path):
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium_path, args=OFFLINE)


@pytest.fixture(scope="module", params=[1280, 390])
def tab(request, browser):
    return browser.new_page(viewport={"width": request.param, "height": 800})


@pytest.fixture
def page(tab, site):
    tab.goto((site / "index.html").as_uri())
    return tab


def row(page, section, gate):
    """A gate's open item, or its line in the table."""
    name = page.locator("code:first-child", has_text=re.compile(f"^{gate}$"))
    if section == "open":
        return page.locator(
            "article", has=page.locator("h3 > code", has_text=re.compile(f"^{gate}$"))
        )
    return page.locator("section.gates tr", has=page.locator("td:first-child", has=name))


def timeline(page, gate):
    row(page, "gates", gate).get_by_role("link", name=gate, exact=True).click()
    page.wait_for_url("**/timeline-*")
    return page.locator(".periods tbody tr")


@pytest.mark.parametrize(("gate", "cause"), [("lost-file", "absent.csv"), ("misspelt", "chrun")])
def test_a_run_that_failed_is_an_open_error(page, gate, cause):
    for section in ("open", "gates"):
        assert row(page, section, gate).locator(".state").inner_text() == "error"
    assert cause in row(page, "open", gate).inner_text()
    assert cause not in row(page, "gates", gate).inner_text()
    timeline(page, gate)
    assert cause in page.inner_text("header")


def test_a_rejection_closes_a_block_and_a_time_out_does_not(page):
    assert re.search("Rejected by ana .*half a file", row(page, "gates", "rejected").inner_text())
    assert row(page, "gates", "rejected").locator(".state").inner_text() == "rejected"
    assert row(page, "open", "rejected").count() == 0
    assert row(page, "open", "timed-out").locator(".state").inner_text() == "timed out"
    assert row(page, "open", "timed-out").get_by_role("link", name="Answer").count() == 0


def test_each_try_leads_to_its_own_report(page):
    tries = timeline(page, "mended")
    assert tries.locator(".state").all_inner_texts() == ["pass", "block"]
    for place, action in enumerate(["PASS", "SUPERSEDED"]):
        tries.nth(place).get_by_role("link").click()
        page.wait_for_url("**/report*")
        assert page.inner_text(".badge") == action
        assert ("earlier try" in page.inner_text("h1")) == bool(place)
        page.go_back()


def test_who_allowed_an_earlier_try_is_kept(page):
    assert row(page, "open", "changed").count() == 1
    assert re.search("Allowed by ana .*retired", timeline(page, "changed").nth(1).inner_text())


def test_a_later_pass_does_not_hide_a_run_that_waits(page):
    assert row(page, "gates", "catch-up").locator(".state").inner_text() == "waiting"
    answer = row(page, "open", "catch-up").get_by_role("link", name="Answer")
    assert answer.get_attribute("href") == FORM


def test_an_update_is_open_only_where_it_stopped_the_pipeline(page):
    assert row(page, "open", "strict").locator(".state").inner_text() == "update"
    assert row(page, "open", "lenient").count() == 0


def test_a_lasting_fault_is_one_line_with_its_first_day(page):
    [line] = row(page, "open", "lasting").all()
    assert f"{days_ago(9):%Y-%m-%d} to {days_ago(0):%Y-%m-%d}, 10 runs" in line.inner_text()


def test_allowing_a_report_that_python_recorded_shows(page):
    assert row(page, "gates", "python").locator(".state").inner_text() == "allowed"


def test_an_answered_run_shows_its_cause_and_a_promotion_shows_at_once(page):
    told = row(page, "gates", "promoted").inner_text()
    assert re.search("age.*Allowed by ana.*retired.*promoted by ben.*leaner", told)
    assert "promoted by ben" in timeline(page, "promoted").first.inner_text()


def test_a_pruned_report_has_a_word_and_no_link(page):
    line = row(page, "open", "pruned")
    assert "has been pruned" in line.inner_text()
    assert line.get_by_role("link").count() == 0
    first = timeline(page, "pruned").last
    assert ("has been pruned" in first.inner_text(), first.get_by_role("link").count()) == (True, 0)


def test_the_overview_says_when_it_was_written(page, site):
    written = datetime.fromisoformat(re.search("Written (.*) UTC", page.inner_text("header"))[1])
    assert (
        abs(written.replace(tzinfo=UTC).timestamp() - (site / "index.html").stat().st_mtime) < 120
    )


def test_the_pages_lead_on_and_back(page):
    row(page, "open", "catch-up").get_by_role("link", name="Report").click()
    for label, address in (("Timeline", "**/timeline-catch*"), ("Overview", "**/index.html")):
        page.locator("nav").get_by_role("link", name=label).click()
        page.wait_for_url(address)
    assert "need a look" in page.inner_text("h1")


def test_broken_late_labels_are_shown_and_answered_in_their_own_period(page):
    at_fault, item = f"{weeks.start(8):%Y-%m-%d}", row(page, "open", "late-labels")
    item.locator("details").evaluate("answers => answers.open = true")
    assert re.search(f"reject .*late-labels --period {at_fault} ", item.inner_text())
    states = timeline(page, "late-labels").locator(".state").all_inner_texts()
    assert states == ["block", "pass", "broken labels"]


def test_the_overview_opens_with_counts_by_state(page):
    counted = dict(
        each.split("\n")[::-1] for each in page.locator(".counts > div").all_inner_texts()
    )
    states = page.locator(".gates .state").all_inner_texts()
    assert counted == {state: str(states.count(state)) for state in states}
    assert page.locator(".counts").bounding_box()["y"] < 300


def test_an_error_looks_unlike_a_block_and_a_legend_tells_which_is_which(page):
    look = "bar => getComputedStyle(bar).backgroundImage"
    error, block = (page.locator(f".legend i.{name}") for name in ("error", "block"))
    assert error.evaluate(look) != block.evaluate(look)
    assert error.evaluate(look) == page.locator(".strip i.error").first.evaluate(look)


def test_each_timeline_has_the_state_that_the_overview_gives_its_gate(page):
    names, states = (page.locator(f".gates {x}").all_inner_texts() for x in (".name", ".state"))
    shown = dict(zip(names, states, strict=True))
    assert (shown["earlier-block"], shown["overdue"], shown["retried"]) == (
        "block",
        "silent",
        "pass",
    )
    assert shown["set-aside"] == "quarantine"
    for name, state in shown.items():
        timeline(page, name)
        assert page.inner_text(".badge").lower() == state
        page.go_back()


@pytest.mark.parametrize(
    ("gate", "badge", "words"),
    [("rejected", "REJECTED", "by ana.*half a file"), ("python", "ALLOWED", "by ana.*known")],
)
def test_an_answered_report_says_so_in_the_site_and_where_it_was_saved(
    page, site, gate, badge, words
):
    row(page, "gates", gate).locator(".time a").click()
    page.wait_for_url("**/report*")
    saved = site.parent / ("by-hand" if gate == "python" else "rejected/runs/day 0:00")
    for address in (page.url, (saved / "report.html").as_uri()):
        page.goto(address)
        assert page.inner_text(".badge") == badge
        assert re.search(words, page.inner_text("header"))
        assert not re.search("Stop|shiftguard allow", page.inner_text("main"))


def test_showing_a_rejected_report_says_so_too(site, capsys):
    shiftguard("show", str(site.parent / "rejected/runs/day 0:00"))
    assert capsys.readouterr().out.startswith("REJECTED")


def test_without_values_an_open_item_s_cause_is_a_sentence(tab, site, tmp_path):
    shiftguard("overview --no-values --out", str(tmp_path), str(site.parent / "set-aside"))
    tab.goto((tmp_path / "index.html").as_uri())
    assert tab.inner_text(".cause").startswith("In age, one value far outside")


def test_every_cause_is_on_the_screen(page):
    assert page.evaluate(OFF_SCREEN) == []
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.parametrize(
    "link", ["javascript:alert(1)", " JavaScript:x", "java\tscript:x", "data:,"]
)
def test_users_text_stays_text_and_links_lead_only_to_pages(tab, tmp_path, link):
    sg.record_run(tmp_path, reports.bad_batch(HOSTILE).with_metadata(gate=HOSTILE), run_id=HOSTILE)
    record_event(tmp_path, "waiting", run_id=HOSTILE, by=HOSTILE, reason=HOSTILE, link=link)
    record_error(tmp_path, OSError(HOSTILE), run_id="next", link=link)
    gates = [*read_gates(tmp_path), GateStatus(("lost",), "history", problems=(HOSTILE,))]
    timelines = [GateTimeline(gate, lambda *_: link) for gate in gates]
    tab.set_content(overview_html(timelines, lambda _: "t.html"))
    assert tab.locator("img, script, [onerror]").count() == 0
    assert {each.get_attribute("href") for each in tab.locator("a").all()} == {"t.html"}
    assert tab.evaluate("document.documentElement.scrollWidth <= innerWidth")
