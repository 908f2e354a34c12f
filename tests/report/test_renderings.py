import html
import io
import re
from dataclasses import replace

import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from rich.console import Console

from shiftguard import Action, Policy, Report
from shiftguard._core.results.findings import TableInfo
from shiftguard._core.results.labels import Pooled
from shiftguard._core.results.verdict import Reason, Verdict
from shiftguard._core.results.weights import WeightsRecord
from shiftguard._report.forms.terminal import show
from shiftguard._report.privacy import bare_sentence
from shiftguard._report.wording.escaping import printable
from shiftguard._report.wording.summary import summarise
from tests.reason_codes import reason_codes
from tests.report import reports

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
HOSTILE = [
    "<script>alert(1)</script>",
    "`<img src=x onerror=alert(1)>`",
    "a`b ![x](y) [link](z) **b** ~~s~~ &amp;",
    "a|b\\|c",
    "x\n# heading\n\n<b>",
    "[bold red]markup[/] [/oops] :smile:",
    "\x1b[2J\x1b]0;title\x07\u202e\ud800",
    "{{ 7 * 7 }} {% raw %}",
]
awkward = st.sampled_from(HOSTILE) | st.text("`\\|<>[]()*_#&! a\n", min_size=1, max_size=12)


def in_terminal(report, **options):
    console = Console(file=io.StringIO(), **{"width": 300, **options})
    show(summarise(report), console)
    return console.file.getvalue()


def visible(markup):
    return html.unescape(re.sub("<[^>]*>", "", markup))


RENDERINGS = {
    "text": Report.to_text,
    "terminal": in_terminal,
    "markdown": lambda report: visible(MARKDOWN.render(report.to_markdown())),
    "page": lambda report: visible(report.to_html()),
    "notebook": lambda report: visible(report._repr_html_()),
}


@pytest.mark.parametrize("render", RENDERINGS.values(), ids=RENDERINGS)
def test_every_rendering_gives_the_action_why_what_next_and_the_evidence(render):
    report = reports.report()
    shown = " ".join(render(report).replace("`", "").split())
    assert "block" in shown.lower()
    for text in (
        *(reason.message for reason in report.verdict.reasons),
        report.verdict.next_step,
        "0.650 to 0.750; limit 0.55",
        "age = 'Mobile'",
        "new value Mobile",
        "age_id: it identifies rows",
    ):
        assert text.replace("`", "") in shown
    allowed = render(report.allow("the new plan is expected", by="on-call"))
    assert "Allowed by on-call" in allowed and "Stop" not in allowed


def with_notice():
    base = reports.passing()
    notice = Reason("new_values", "`age` holds `S3CRET`.", 0.02, None, Action.PASS, ("age",))
    notices = (replace(notice, values=("S3CRET",), rule="age = 'S3CRET'"),)
    return replace(base, verdict=replace(base.verdict, notices=notices))


@pytest.mark.parametrize("render", RENDERINGS.values(), ids=RENDERINGS)
def test_a_notice_is_in_the_first_lines_and_keeps_its_values_private(render):
    report = with_notice()
    first_lines = render(report).replace("`", "").partition("Next")[0]
    assert "1 notice" in first_lines and "age holds S3CRET" in first_lines
    hidden = render(report.without_values()).replace("`", "")
    assert "S3CRET" not in hidden and "In age, it holds values that the reference lacks." in hidden


def test_notices_are_counted_stored_and_cut_to_fit_a_summary():
    report = with_notice()
    assert Report.from_dict(report.to_dict()).verdict.notices[0].values == ("S3CRET",)
    assert "S3CRET" not in str(report.without_values().to_dict(full=True))
    many = replace(report, verdict=replace(report.verdict, notices=report.verdict.notices * 2_000))
    summary = many.to_dict()
    assert len(str(summary)) < 48_000
    assert Report.from_dict(summary).metrics()["notices"] == 2_000


@pytest.mark.parametrize("render", RENDERINGS.values(), ids=RENDERINGS)
def test_every_rendering_says_what_it_is_about_and_how_each_column_was_checked(render):
    tables = {"reference": TableInfo("lake/sales", "v41"), "incoming": TableInfo(None, None)}
    report = replace(reports.report(), tables=tables, checks={"age": "as numbers"}).with_metadata(
        gate="churn.check[eu]",
        interval=["2025-03-01T00:00:00+00:00", "2025-03-02T06:00:00+00:00"],
        incoming="postgresql://ana:hunter2@db/shop#orders",
    )
    shown = render(report).replace("`", "")
    for text in (
        "churn.check[eu]",
        "2025-03-01 to 2025-03-02T06:00:00 UTC",
        "lake/sales, version v41",
        "ana:***@db/shop#orders",
        "age: as numbers",
    ):
        assert text in shown


def test_metrics_are_numbers_under_names_that_quote_nothing():
    report = reports.report(names=("S3CRET", "b"), classes=("S3CRET", "z"))
    metrics = report.metrics()
    assert (metrics["severity"], metrics["auc"], metrics["observed_accuracy"]) == (3, 0.7, 0.7)
    assert all(re.fullmatch("[a-z_]+", name) for name in metrics)
    assert {type(value) for value in metrics.values()} == {int, float}
    assert metrics == Report.from_dict(report.without_values().to_dict()).metrics()
    assert "auc" not in reports.bad_batch().metrics()


@pytest.mark.parametrize(
    ("action", "code", "kind", "residual", "words"),
    [
        ("reweight", "shift", "covariate", 0.52, "weights can correct"),
        ("reweight", "shift", "mixed", 0.52, "only part"),
        ("reweight", "shift", "covariate", 0.68, "only part"),
        ("update", "concept_shift", "concept", 0.52, "depends on the features in another way"),
        ("update", "worse_model", "none", 0.52, "does worse"),
    ],
)
def test_the_headline_agrees_with_the_reasons(action, code, kind, residual, words):
    base = reports.report()
    verdict = Verdict(Action(action), (Reason(code, "Why.", action=Action(action)),), "Next.")
    weights = replace(base.weights, residual_auc=residual)
    assert words in summarise(replace(base, verdict=verdict, kind=kind, weights=weights)).headline


@given(awkward)
@example("a|b\\|c")
def test_names_and_values_stay_text_in_markdown(text):
    def elements(report):
        tags = re.findall(r"<(\w+)", MARKDOWN.render(report.to_markdown()))
        return [tag for tag in tags if tag != "code"]

    report = reports.report(names=(text, "b"), value=text, classes=(text, "z")).allow(f"so {text}")
    assert elements(report) == elements(reports.report(classes=("y", "z")).allow("so"))
    assert printable(text).strip() in RENDERINGS["markdown"](report)


def test_addresses_in_markdown_do_not_become_links_or_mentions():
    report = reports.bad_batch("It holds https://example.invalid/x, www.example.invalid and @all.")
    outside_code = re.sub("<code>.*?</code>", "", MARKDOWN.render(report.to_markdown()))
    assert "It holds" in outside_code
    assert not re.search("example|@", outside_code)


@pytest.mark.parametrize("text", HOSTILE, ids=range(len(HOSTILE)))
def test_names_and_values_cannot_steer_a_terminal_or_forge_a_log_line(text):
    report = reports.report(names=(text, "b"), value=text, classes=(text, "z"))
    for shown in (report.to_text(), in_terminal(report)):
        assert printable(text) in shown
        assert all(line.isprintable() for line in shown.split("\n"))
    assert report.to_text().count("\n") == reports.report().to_text().count("\n")


def test_a_narrow_terminal_keeps_a_rule_on_one_line():
    value = "a value with several words in it " * 3
    assert f"age = '{value}'" in in_terminal(reports.report(value=value), width=50)


def test_a_terminal_wraps_sentences_and_colours_the_action():
    lines = in_terminal(reports.passing(), width=50).splitlines()
    assert max(len(line) for line in lines if "  " not in line.strip()) <= 50
    coloured = in_terminal(reports.report(), force_terminal=True, color_system="256")
    assert coloured.startswith("\x1b[1;7;31mBLOCK")


def test_without_values_nothing_shown_or_stored_quotes_the_data(tmp_path):
    secret = "S3CRET"
    index = pd.Index([f"{secret}{row}" for row in range(200)])
    full = reports.with_rows(reports.report(value=secret, classes=(secret, "b")), index=index)
    for report in (full, reports.bad_batch(f"`age` holds text such as `{secret}`.")):
        assert secret in report.to_html()
        report.save(tmp_path, values=False)
        shown = [
            report.to_html(values=False),
            report.to_markdown(values=False),
            report.to_text(values=False),
            *(file.read_bytes().decode("latin-1") for file in tmp_path.iterdir()),
            *(pd.read_parquet(file).to_csv() for file in tmp_path.glob("*.parquet")),
        ]
        assert not [text for text in shown if secret in text]
        assert all("age" in text for text in shown[:3])
        loaded = Report.load(tmp_path)
        assert loaded.policy.decide(loaded).action == report.verdict.action


def test_without_values_a_lasting_loss_names_no_date():
    pooled = Pooled(4, "2031-05-06", 800, before=0.9, observed=0.6, p_value=1e-6)
    found = reports.findings()
    found = replace(found, performance=replace(found.performance, pooled=pooled))
    report = Report.from_findings(found, Policy())
    assert "2031-05-06" in report.to_text()
    assert "over the 4 periods" in report.to_text(values=False)
    assert "2031-05-06" not in str(report.without_values().to_dict(full=True))


def test_the_page_stays_under_a_megabyte_at_the_widest_table():
    names = tuple(f"{place}" + "<&>'\"" * 60 for place in range(5_000))
    report = reports.report(names=names, value="<'>" * 10_000, classes=names[:1_000])
    assert len(report.to_html().encode()) < 1_000_000


@pytest.mark.parametrize("render", RENDERINGS.values(), ids=RENDERINGS)
def test_advice_on_weights_comes_with_its_record_and_promises_no_more_than_that(render):
    base, said = reports.report(), "Weights helped in 1 of 9 past periods."
    verdict = Verdict(Action.REWEIGHT, (Reason("shift", "Why.", action=Action.REWEIGHT),), "Go on.")
    record = {"record": WeightsRecord(9, 1, -0.02), "training_reason": said}
    weights = replace(base.weights, training_strength=0.0, **record)
    top = render(replace(base, verdict=verdict, weights=weights)).partition("Go on.")[0]
    assert said in top and "not expected to help" in top


def test_late_labels_that_call_for_an_update_lead_with_their_observed_metric():
    row = {"period": "2025-01-06", "rows": 90, "action": "update", "metric": "accuracy"}
    row |= {"observed": 0.567, "expected": 0.917, "low": 0.9, "high": 0.93}
    verdict = Verdict(Action.UPDATE, (Reason("relation_loss", "Why.", action=Action.UPDATE),), "")
    report = replace(reports.report(), verdict=verdict)
    figures = summarise(report.with_metadata(matured_labels=[row])).figures
    (figure,) = [each for each in figures if each.decisive]
    assert (figure.label, figure.value) == ("Observed accuracy of 2025-01-06", "0.567")
    for own in (7, "soon", [{"period": 1}]):
        assert str(report.with_metadata(matured_labels=own, training=own)) == str(report)


def test_every_reason_that_asks_for_something_has_a_sentence_without_values():
    passes = {
        "no_shift",
        "small_shift",
        "harmless_shift",
        "model_holds_up",
        "no_fault",
        "not_judged",
    }
    assert [code for code in reason_codes() - passes if "`" in bare_sentence(code, ())] == []
