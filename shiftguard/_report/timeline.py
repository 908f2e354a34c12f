"""A replay or a gate's history, summarised as a report is, and as a page with its timeline."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any, Protocol

from shiftguard._core.phrases import counted, listed, percent, quoted, sentence
from shiftguard._core.results.backtest import Backtest
from shiftguard._core.results.labels import METRIC_NAMES
from shiftguard._core.results.verdict import Action, Estimate
from shiftguard._report.about import about, describe_promotion, promotions
from shiftguard._report.encoding import plain
from shiftguard._report.escaping import code, printable
from shiftguard._report.outline import Course, Entry, Links, Section, Summary, in_use
from shiftguard._report.page import render
from shiftguard._report.plain_text import plain_text
from shiftguard._report.report import Report
from shiftguard._report.sections.backtest import backtest_section, conclusion
from shiftguard._report.sections.features import changed_columns

FORMAT_VERSION = 1

_TRENDS = {
    "stable": "No lasting change",
    "sudden": "A sudden break",
    "gradual": "Gradual drift",
}
#: The reasons whose messages are too long for a table. Their first column says more in less.
_TOLD_BY_COLUMN = {
    "shift": "The data shifted, most in",
    "missing_support": "The reference lacks rows like some of these, in",
}
#: How each state ends a sentence about a run.
_STATES = {
    "pass": "passed",
    "reweight": "calls for weights",
    "update": "calls for a new model",
    "block": "was blocked",
    "error": "could not be checked",
    "waiting": "waits for an answer",
    "rejected": "was rejected",
    "timed out": "got no answer in time",
    "allowed": "was allowed",
    "promoted": "became the reference",
}
_TRIES = (*map(str, Action), "error")
_STOPPED = ("block", "error", "waiting", "rejected", "timed out")
_STRETCHES_ON_TOP = 2
_STRETCHES_LISTED = 10
_PERIODS_IN_TEXT = 30
_PERIODS_ON_PAGE = 500
_PERIODS_DRAWN = 1_000


class Periods(Protocol):
    """What is shown of a `Replay`."""

    @property
    def reports(self) -> Sequence[Report]: ...
    @property
    def periods(self) -> Sequence[str]: ...
    @property
    def trend(self) -> Any: ...
    @property
    def skipped(self) -> dict[str, str]: ...
    @property
    def backtest(self) -> Backtest | None: ...
    @property
    def window(self) -> str | None: ...
    @property
    def gate(self) -> str | None: ...


@dataclass(frozen=True)
class Timeline:
    """A gate's latest runs, in which no trend was looked for."""

    periods: Sequence[str]
    reports: Sequence[Report]
    gate: str
    skipped: dict[str, str]
    trend: None = None
    backtest: None = None
    window: None = None


def timeline_text(replay: Periods, *, values: bool = True) -> str:
    return plain_text(summarise_replay(replay, values=values))


def timeline_dict(replay: Periods, *, values: bool = True) -> dict[str, Any]:
    labels = _labels(replay, values)
    trend = plain(replay.trend)
    if trend is not None:
        trend.update(period=labels.get(trend["period"]), evidence=_evidence(replay, labels))
    backtest = plain(replay.backtest)
    if replay.backtest is not None:
        backtest.update(periods=list(labels.values()), totals=plain(replay.backtest.totals))
    return {
        "format_version": FORMAT_VERSION,
        "trend": trend,
        "skipped": plain(replay.skipped),
        "promotions": [labels[replay.periods[place]] for place in promotions(replay.reports)],
        "backtest": backtest,
        "periods": [
            {"period": labels[period], "report": _shown(report, values).to_dict()}
            for period, report in zip(replay.periods, replay.reports, strict=True)
        ],
    }


def timeline_html(
    replay: Periods,
    *,
    values: bool = True,
    notebook: bool = False,
    links: Sequence[str | None] = (),
    gate: str | None = None,
    events: Sequence[Entry] = (),
    nav: Links | None = None,
) -> str:
    """The page. It takes what `summarise_replay` does, and `nav`, the links at its top."""
    labels = _labels(replay, values)
    events = events or _entries(replay, labels, values, links)
    summary = summarise_replay(
        replay, values=values, entries=_PERIODS_ON_PAGE, gate=gate, events=events
    )
    runs = _latest(events)[-_PERIODS_DRAWN:]
    promoted = {labels[replay.periods[place]] for place in promotions(replay.reports)}
    ends = dict.fromkeys(printable(run.period, 40) for run in (*runs[:1], *runs[-1:]))
    measures = Section("measures", "Measures", courses=list(_measures(replay, labels)))
    sections = list(summary.sections)
    if measures.courses:  # Before the table of periods, which may be hundreds of lines long.
        sections.insert([each.name for each in sections].index("periods"), measures)
    return render(
        "timeline.html.jinja",
        notebook=notebook,
        summary=replace(summary, nav=nav or {}, sections=sections),
        runs=[(printable(run.period, 40), run.state, run.link) for run in runs],
        dates=list(ends),
        breaks=[place for place, run in enumerate(runs) if run.period in promoted],
    )


def summarise_replay(
    replay: Periods,
    *,
    values: bool = True,
    entries: int = _PERIODS_IN_TEXT,
    links: Sequence[str | None] = (),
    gate: str | None = None,
    events: Sequence[Entry] = (),
) -> Summary:
    """A gate's history leads with its last run, and a replay with what its periods show together.

    Args:
        entries: The most lines in the table of periods.
        links: The address of each period's report, or None.
        gate: The name of the gate whose history this is.
        events: Every try and answer, oldest first. By default, one for each report.
    """
    labels = _labels(replay, values)
    events = events or _entries(replay, labels, values, links)
    runs = _latest(events)
    facts = dict(fact for report in replay.reports[-1:] for fact in about(report))
    gate = gate or replay.gate
    name = quoted(gate, 120) if gate else facts.get("Gate", "")
    is_history = bool(name) or gate is not None
    if is_history and runs:
        summary = _of_gate(name, runs, replay, labels)
    else:
        summary = _of_replay(replay, labels, runs)
    notes = [
        (f"Skipped {what}: {why}",)
        for what, why in replay.skipped.items()
        if not (is_history and what in ("trend", "policy"))  # They ask nothing of a gate's owner.
    ]
    known = {"Gate": name, "Reference": facts.get("Reference")}
    return replace(
        summary,
        scope=_scope(events, replay, labels),
        about=[(label, text) for label, text in known.items() if text],
        sections=[
            *_backtest(replay, labels),
            *_promotions(replay, labels),
            *([_stops(runs)] if len(_stretches(runs)) > _STRETCHES_ON_TOP else []),
            _periods(replay, labels, events, entries, newest_first=is_history),
            *([Section("notes", "Notes", items=notes)] if notes else []),
        ],
    )


def _scope(events: Sequence[Entry], replay: Periods, labels: dict[str, str]) -> str:
    """How each period's last try ended, and then how those that were stopped were answered."""
    pairs = zip(labels.values(), replay.reports, strict=True)
    tries = {period: str(report.verdict.action) for period, report in pairs}
    tries |= {event.period: event.state for event in events if event.state in _TRIES}
    runs = _latest(events)
    tallies = Counter(tries.values()), Counter(r.state for r in runs if r.state not in _TRIES)
    counts = (
        ", ".join(f"{tally[state]:,} {state}" for state in _STATES if tally[state])
        for tally in tallies
    )
    return f"{counted(len(runs), 'period')}: {'; '.join(filter(None, counts))}"


def _of_gate(name: str, runs: Sequence[Entry], replay: Periods, labels: dict[str, str]) -> Summary:
    last, stretches = runs[-1], _stretches(runs)
    reasons = [last.text] if last.text else []
    current = stretches.pop() if last.state in _STOPPED else []
    if len(current) > 1:
        reasons.append(f"That makes {len(current):,} runs in a row, since {current[0].period}.")
    reasons += [f"Earlier, {_told(each)}" for each in stretches[-1:]]
    if replay.trend is not None and replay.trend.kind != "stable":
        reasons.append(f"{_trend(replay, labels)}. {sentence(_evidence(replay, labels))}")
    reports = dict(zip(labels.values(), replay.reports, strict=True))
    said = f"run of {printable(last.period, 40)} {_STATES[last.state]}"
    is_unanswered = last.state in ("block", "update", "waiting") and last.period in reports
    return Summary(
        badge=last.state,
        headline=f"{name}: the {said}" if name else f"The {said}",
        scope="",
        reasons=reasons,
        next_step=reports[last.period].verdict.next_step if is_unanswered else "",
    )


def _of_replay(replay: Periods, labels: dict[str, str], runs: Sequence[Entry]) -> Summary:
    stretches = _stretches(runs)
    stopped = [printable(run.period, 40) for stretch in stretches for run in stretch]
    reasons = [] if replay.backtest is None else [conclusion(replay.backtest)]
    headline = _trend(replay, labels)
    on_trend = [] if replay.trend is None else [sentence(_evidence(replay, labels))]
    on_stops = [_told(each) for each in stretches[:_STRETCHES_ON_TOP]]
    if stopped and (replay.trend is None or replay.trend.kind == "stable"):
        verb = "was" if len(stopped) == 1 else "were"
        headline = f"{listed(stopped, most=2, show=str)} {verb} blocked"
        reasons += on_stops + on_trend
    else:
        reasons += on_trend + on_stops
    return Summary("replay", headline, "", reasons, _next_step(replay, has_blocks=bool(stopped)))


def _entries(
    replay: Periods, labels: dict[str, str], values: bool, links: Sequence[str | None]
) -> list[Entry]:
    periods = zip(replay.periods, replay.reports, links or [None] * len(labels), strict=True)
    return [
        Entry(labels[period], outcome(report), cause(report, values=values), link)
        for period, report, link in periods
    ]


def _latest(events: Sequence[Entry]) -> list[Entry]:
    """Where each period stands. An answer with no link of its own leads to the try before it."""
    latest: dict[str, Entry] = {}
    for event in events:
        if event.link is None and event.period in latest and event.state not in _TRIES:
            latest[event.period] = replace(event, link=latest[event.period].link)
        else:
            latest[event.period] = event
    return list(latest.values())


def _stretches(runs: Sequence[Entry]) -> list[list[Entry]]:
    """Each unbroken series of runs that stopped the pipeline."""
    grouped = groupby(runs, lambda run: run.state in _STOPPED)
    return [list(stretch) for is_stopped, stretch in grouped if is_stopped]


def _told(stretch: Sequence[Entry]) -> str:
    first, last = (printable(run.period, 40) for run in (stretch[0], stretch[-1]))
    if len(stretch) == 1:
        return f"{first} {_STATES[stretch[0].state]}. {stretch[0].text}"
    return f"{len(stretch):,} in a row were stopped, from {first} to {last}. {stretch[0].text}"


def _stops(runs: Sequence[Entry]) -> Section:
    stretches = _stretches(runs)
    shown = stretches[-_STRETCHES_LISTED:]
    rest = len(stretches) - len(shown)
    return Section(
        "stops",
        "What stopped the pipeline",
        items=[(_told(each),) for each in shown],
        footnote=f"And {rest:,} earlier." if rest else "",
    )


def _trend(replay: Periods, labels: dict[str, str]) -> str:
    if (trend := replay.trend) is None:
        return "Too few periods to see a trend"
    since = "" if trend.period is None else f" from {printable(labels[trend.period], 40)}"
    return _TRENDS[trend.kind] + since


def _labels(replay: Periods, values: bool) -> dict[str, str]:
    """A period's label is a value of the time column, so it too can be left out."""
    return {
        period: period if values else f"period {place}"
        for place, period in enumerate(replay.periods, 1)
    }


def _evidence(replay: Periods, labels: dict[str, str]) -> str:
    evidence, period = str(replay.trend.evidence), replay.trend.period
    return evidence if period is None else evidence.replace(period, labels[period])


def _shown(report: Report, values: bool) -> Report:
    return report if values else report.without_values()


def _next_step(replay: Periods, *, has_blocks: bool) -> str:
    kind = None if replay.trend is None else replay.trend.kind
    is_rolling = replay.window is not None
    if kind == "sudden":
        remedy = "allow it as a lasting change" if is_rolling else "promote a later batch"
        return f"Find what changed in that period. If it is meant to stay, {remedy}."
    if kind == "gradual" and not is_rolling:
        return "The reference is growing stale. Promote a recent batch, and do so regularly."
    if has_blocks:
        return "Find out whether the blocked periods were broken. A gate would stop on each."
    if is_rolling:
        return "Run the gate with this window."
    if "policy" in replay.skipped:
        return "Add more periods, so that limits can be suggested from them."
    return "Set the gate's limits from these periods, with `--save-policy`."


def _backtest(replay: Periods, labels: dict[str, str]) -> list[Section]:
    if replay.backtest is None:
        return []
    actions = [outcome(report) for report in replay.reports[-_PERIODS_DRAWN:]]
    return [backtest_section(replay.backtest, list(labels.values())[-_PERIODS_DRAWN:], actions)]


def _promotions(replay: Periods, labels: dict[str, str]) -> list[Section]:
    items = [
        (code(labels[replay.periods[place]], 40), ": ", describe_promotion(replay.reports[place]))
        for place in promotions(replay.reports)[-_PERIODS_IN_TEXT:]
    ]
    said = "Figures before and after each of these are measured against different references."
    return [Section("promotions", "Promotions", [said], items=items)] if items else []


def _periods(
    replay: Periods,
    labels: dict[str, str],
    events: Sequence[Entry],
    entries: int,
    *,
    newest_first: bool,
) -> Section:
    reports = dict(zip(labels.values(), replay.reports, strict=True))
    # Only a period's last try has its report here.
    last_tries = {event.period: event for event in events if event.state in _TRIES}
    shown = list(events[-entries:])[:: -1 if newest_first else 1]
    rows = []
    for event in shown:
        report = reports.get(event.period) if last_tries.get(event.period, event) is event else None
        if event.state == "error":
            report = None
        rows.append(
            (
                code(event.period, 40),
                event.state,
                event.time,
                f"{report.incoming_rows:,}" if report else "",
                f"{report.shift.auc.value:.3f}" if report and report.shift else "",
                printable(event.text, 600),
            )
        )
    header = ("Period", "State", "At", "Rows", "AUC", "Why")
    kept = [place for place in range(len(header)) if any(row[place] for row in rows)]
    earlier = len(events) - len(rows)
    return Section(
        "periods",
        "Runs, the latest first" if newest_first else "Periods",
        header=[header[place] for place in kept],
        numeric=[at for at, place in enumerate(kept) if header[place] in ("Rows", "AUC")],
        rows=[[row[place] for place in kept] for row in rows],
        links=[event.link for event in shown],
        footnote=f"{counted(earlier, 'earlier line')} not listed." if earlier else "",
    )


def outcome(report: Report) -> str:
    """The action, or "allowed" where a person let the run through."""
    return "allowed" if report.override is not None else str(report.verdict.action)


def cause(report: Report, *, values: bool) -> str:
    """In a line, why a run did not simply pass, and who let it through."""
    allowed = "" if report.override is None else str(report.override)
    if report.verdict.action == Action.PASS:
        return allowed
    report = _shown(report, values)
    reason = report.verdict.reasons[0]
    why = reason.message
    if reason.code in _TOLD_BY_COLUMN:
        for column in [c for c in changed_columns(report) if c.name in reason.columns][:1]:
            why = f"{_TOLD_BY_COLUMN[reason.code]} {quoted(column.name)}: {column.description}."
    return f"{why} {allowed}".rstrip()


def _measures(replay: Periods, labels: dict[str, str]) -> Iterator[Course]:
    """Each measure that some period has, against the limit or the reference of its own run."""
    reports = replay.reports[-_PERIODS_DRAWN:]
    periods = [printable(labels[period], 40) for period in replay.periods[-_PERIODS_DRAWN:]]
    course = partial(
        Course,
        periods=periods,
        actions=[outcome(report) for report in reports],
        breaks=promotions(reports),
    )
    policies = [report.policy.in_force(report) for report in reports]
    if any(aucs := [each.shift.auc if each.shift else None for each in reports]):
        yield course("Shift (AUC)", estimates=aucs, limits=[in_use(p.max_auc) for p in policies])
    shares = [each.support.unsupported_fraction if each.support else None for each in reports]
    if any(share and share.value for share in shares):
        limits = [in_use(policy.max_unsupported) for policy in policies]
        yield course("Unsupported rows", estimates=shares, limits=limits, form=percent)
    costs = [each.performance for each in reports]
    if latest := next(filter(None, reversed(costs)), None):
        costs = [each if each and each.metric == latest.metric else None for each in costs]
        metric = METRIC_NAMES[latest.metric]
        before = [each.reference if each else None for each in costs]
        expected = [each.expected if each else None for each in costs]
        yield course(f"Expected {metric}", estimates=expected, limits=before)
        seen = [each.observed if each else None for each in costs]
        points = [None if value is None else Estimate(value, value, value) for value in seen]
        yield course(f"Observed {metric}", estimates=points, limits=before)
