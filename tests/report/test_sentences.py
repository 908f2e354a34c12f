"""Every sentence of a report follows from the figures beside it, on made-up and on real tables."""

import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shiftguard as sg
from benchmarks import streams
from benchmarks.stream_tables import STREAMS
from shiftguard._core.results.evidence import PastValues
from shiftguard._core.results.faults import Ordinary
from shiftguard._report.wording.outline import Bars
from shiftguard._report.wording.summary import summarise
from tests.report import reports
from tests.tables import real_table

#: {a figure: the reason that it must have if it is beyond the limit beside it}
REASONS = {"Shift (AUC)": "shift", "Unsupported rows": "missing_support"}
#: A sentence rounds its share, and may count it on other rows than the chart's sample.
SLACK = 0.02


def contradictions(report):
    summary = summarise(report, entries=10)
    findings = (*report.verdict.reasons, *report.verdict.notices)
    for figure in summary.figures:
        limit, value = figure.gauge.mark, figure.gauge.estimate.value
        is_beyond = figure.label in REASONS and limit is not None and value > limit
        if is_beyond and REASONS[figure.label] not in [each.code for each in findings]:
            yield f"{figure.label} is {figure.value} beside a limit that was not applied"

    pasts = report.ordinary.past if report.ordinary else ()
    highest = max((max(each.periods) for each in pasts if each.measure == "auc"), default=0)
    for text in (summary.headline, *summary.reasons):
        if re.search("no more than (past|is ordinary)", text) and report.shift.auc.value > highest:
            yield f"{text} The AUC is {report.shift.auc.value}, and its past at most {highest}"

    drawn = {
        (x.evidence.profile.column, x.evidence.profile.cells): x for x in findings if is_drawn(x)
    }
    uncovered = next((each for each in findings if each.code == "missing_support"), None)
    for section in summary.sections:
        for chart in section.charts:
            if isinstance(chart, Bars) and chart.faulty:
                reason = (
                    uncovered if section.name == "support" else drawn[chart.title, chart.labels]
                )
                said = [float(each) / 100 for each in re.findall(r"([\d.]+)%", reason.message)]
                marked = [chart.series["Incoming"][place] for place in chart.faulty]
                gaps = [abs(bar - share) for bar in (*marked, sum(marked)) for share in said]
                if min(gaps, default=0) > SLACK:
                    yield f"{chart.title} marks {sum(marked):.1%}, under: {reason.message}"


def is_drawn(reason):
    return reason.evidence is not None and reason.evidence.profile is not None


shares, aucs = st.floats(0, 1), st.floats(0.5, 1)


@settings(max_examples=150)
@given(aucs, aucs, aucs, shares, st.sampled_from([1e-6, 0.5]), st.booleans())
def test_no_figures_make_a_report_contradict_itself(auc, past, limit, unsupported, p, is_seasonal):
    found = reports.findings()
    region = replace(found.support.regions[0], incoming_rows=round(200 * unsupported))
    fraction = sg.Estimate(unsupported, unsupported, unsupported)
    found = replace(
        found,
        shift=replace(found.shift, auc=sg.Estimate(auc, auc, auc), p_value=p),
        support=replace(found.support, unsupported_fraction=fraction, regions=(region,)),
        ordinary=Ordinary(
            periods=8,
            every="1 week",
            limits={"max_auc": max(past, limit)},
            past=(PastValues("auc", None, (past,) * 8, auc),),
            seasonal=("age",) * is_seasonal,
        ),
        priors=None,
        performance=None,
        concept=None,
    )
    assert list(contradictions(sg.Report.from_findings(found, sg.Policy()))) == []


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bike_hourly", "minneapolis_stops"])
def test_no_report_of_the_streams_benchmark_contradicts_itself(name):
    real_table(name)
    [stream] = [each for each in STREAMS if each.name == name]
    cases = list(streams.cases(stream, untouched=4, of_each_fault=1))
    found = [streams.compare(case, dated=place % 4 > 0) for place, case in enumerate(cases)]
    assert {"pass", "block"} <= {report.verdict.action for report in found}
    assert [fault for report in found for fault in contradictions(report)] == []
