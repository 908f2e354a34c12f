"""The lines of a timeline, and the parts of its summary that a replay and a gate share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from shiftguard._core.phrases import counted, quoted
from shiftguard._core.results.verdict import Action
from shiftguard._report.report import Report
from shiftguard._report.wording.about import describe_promotion, promotions
from shiftguard._report.wording.escaping import code, printable
from shiftguard._report.wording.outline import Section
from shiftguard._report.wording.sections.features import changed_columns

#: The reasons whose messages are too long for a table. Their first column says more in less.
_TOLD_BY_COLUMN = {
    "shift": "The data shifted, most in",
    "missing_support": "The reference lacks rows like some of these, in",
}
_STOPPED = ("block", "error", "waiting", "rejected", "timed out")
_LISTED = 10
#: How many of the latest lines a table has, in text and on a page.
_LINES_IN_TEXT, _LINES_ON_PAGE = 30, 500


@dataclass(frozen=True)
class Entry:
    """One line of a timeline: a try of a run, with what people answered."""

    period: str
    #: An action, or what has become of it.
    state: str
    text: str = ""
    link: str | None = None
    #: When it happened, where that is not the period's own time.
    time: str = ""
    #: Only a run's last try has one.
    report: Report | None = None


def cause(report: Report) -> str:
    """In a line, why a run did not simply pass, and who let it through."""
    verdict, reason = report.verdict, report.verdict.reasons[0]
    why = reason.message
    if verdict.action == Action.PASS:
        why = f"Notice: {verdict.notices[0].message}" if verdict.notices else ""
    elif reason.code in _TOLD_BY_COLUMN:
        for column in [c for c in changed_columns(report) if c.name in reason.columns][:1]:
            why = f"{_TOLD_BY_COLUMN[reason.code]} {quoted(column.name)}: {column.description}."
    return f"{why} {report.override or ''}".strip()


def tally(runs: Sequence[Entry]) -> str:
    """How the runs' last tries ended, and then what has become of some of them."""
    ended = [str(run.report.verdict.action) if run.report else "error" for run in runs]
    since = [run.state for run, action in zip(runs, ended, strict=True) if run.state != action]
    counts = (
        ", ".join(f"{count:,} {state}" for state, count in Counter(states).most_common())
        for states in (ended, since)
    )
    return f"{counted(len(runs), 'period')}: {'; '.join(filter(None, counts))}"


def stops(runs: Sequence[Entry]) -> list[str]:
    """A sentence on each unbroken series of runs that stopped the pipeline."""
    told = []
    for is_stopped, stretch in groupby(runs, lambda run: run.state in _STOPPED):
        first, *rest = stretch
        if is_stopped:
            until = f" to {rest[-1].period}, {len(rest) + 1} in a row" if rest else ""
            told.append(f"{first.period}{until}: {first.state}. {first.text}")
    return told


def promoted_at(runs: Sequence[Entry]) -> dict[int, Report]:
    """{position: report} for each run that was the first on a new reference."""
    judged = [(place, run.report) for place, run in enumerate(runs) if run.report]
    return dict(judged[each] for each in promotions([report for _, report in judged]))


def sections_of(
    runs: Sequence[Entry], lines: Sequence[Entry], *, is_page: bool, newest_first: bool
) -> Iterator[Section]:
    """The promotions, the stops where they are many, and a table of the latest lines."""
    promoted = [
        (code(runs[place].period, 40), ": ", describe_promotion(report))
        for place, report in promoted_at(runs).items()
    ]
    if promoted:
        said = "Figures before and after each of these are measured against different references."
        yield Section("promotions", "Promotions", [said], items=promoted[-_LISTED:])
    told = [(each,) for each in stops(runs)]
    if len(told) > 2:
        yield Section("stops", "The latest stops", items=told[-_LISTED:])

    most = _LINES_ON_PAGE if is_page else _LINES_IN_TEXT
    shown = lines[-most:][:: -1 if newest_first else 1]
    columns: dict[str, Sequence[str]] = {
        "Period": [code(each.period, 40) for each in shown],
        "State": [each.state for each in shown],
        "At": [each.time for each in shown],
        "Rows": [f"{each.report.incoming_rows:,}" if each.report else "" for each in shown],
        "AUC": [_auc(each.report) for each in shown],
        "Why": [printable(each.text, 1_000) for each in shown],
    }
    header = [name for name, cells in columns.items() if any(cells)]
    earlier = len(lines) - len(shown)
    yield Section(
        "periods",
        "Runs, the latest first" if newest_first else "Periods",
        header=header,
        numeric=[place for place, name in enumerate(header) if name in ("Rows", "AUC")],
        rows=list(zip(*(columns[name] for name in header), strict=True)),
        links=[each.link for each in shown],
        footnote=f"{counted(earlier, 'earlier line')} not listed." if earlier else "",
    )


def _auc(report: Report | None) -> str:
    return f"{report.shift.auc.value:.3f}" if report and report.shift else ""
