"""A timeline's summary, as text and as JSON."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from shiftguard._core.phrases import counted, quoted
from shiftguard._report.forms.plain_text import plain_text
from shiftguard._report.store.encoding import plain
from shiftguard._report.timeline.backtest import backtest_section
from shiftguard._report.timeline.heading import STRETCHES_ON_TOP, gate_heading, replay_heading
from shiftguard._report.timeline.periods import (
    PERIODS_DRAWN,
    Periods,
    labels_of,
    trend_evidence,
    with_or_without_values,
)
from shiftguard._report.timeline.runs import (
    STATES,
    TRIES,
    entries_of,
    outcome,
    standing,
    stretches_of,
    told,
)
from shiftguard._report.wording.about import about, describe_promotion, promotions, sources
from shiftguard._report.wording.escaping import code, printable
from shiftguard._report.wording.outline import Entry, Section, Summary

FORMAT_VERSION = 1
_STRETCHES_LISTED = 10
_PERIODS_IN_TEXT = 30


def timeline_text(replay: Periods, *, values: bool = True) -> str:
    return plain_text(summarise_replay(replay, values=values))


def timeline_dict(replay: Periods, *, values: bool = True) -> dict[str, Any]:
    labels = labels_of(replay, values)
    trend = plain(replay.trend)
    if trend is not None:
        trend.update(period=labels.get(trend["period"]), evidence=trend_evidence(replay, labels))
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
            {"period": labels[period], "report": with_or_without_values(report, values).to_dict()}
            for period, report in zip(replay.periods, replay.reports, strict=True)
        ],
    }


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
    labels = labels_of(replay, values)
    events = events or entries_of(replay, labels, values, links)
    runs = standing(events)
    facts = dict(fact for report in replay.reports[-1:] for fact in about(report))
    gate = gate or replay.gate
    name = quoted(gate, 120) if gate else facts.get("Gate", "")
    is_history = bool(name) or gate is not None
    if is_history and runs:
        summary = gate_heading(name, runs, replay, labels)
    else:
        summary = replay_heading(replay, labels, runs)
    notes = [
        (f"Skipped {what}: {why}",)
        for what, why in replay.skipped.items()
        if not (is_history and what in ("trend", "policy"))  # They ask nothing of a gate's owner.
    ]
    return replace(
        summary,
        scope=_scope(events, replay, labels),
        about=[("Gate", name)] if name else [],
        sources=sources(replay.reports[-1])[:1] if replay.reports else [],
        sections=[
            *_backtest(replay, labels),
            *_promotions(replay, labels),
            *([_stops(runs)] if len(stretches_of(runs)) > STRETCHES_ON_TOP else []),
            _periods(replay, labels, events, entries, newest_first=is_history),
            *([Section("notes", "Notes", items=notes)] if notes else []),
        ],
    )


def _scope(events: Sequence[Entry], replay: Periods, labels: dict[str, str]) -> str:
    """How each period's last try ended, and then how those that were stopped were answered."""
    pairs = zip(labels.values(), replay.reports, strict=True)
    tries = {period: str(report.verdict.action) for period, report in pairs}
    tries |= {event.period: event.state for event in events if event.state in TRIES}
    runs = standing(events)
    tallies = Counter(tries.values()), Counter(r.state for r in runs if r.state not in TRIES)
    counts = (
        ", ".join(f"{tally[state]:,} {state}" for state in STATES if tally[state])
        for tally in tallies
    )
    return f"{counted(len(runs), 'period')}: {'; '.join(filter(None, counts))}"


def _stops(runs: Sequence[Entry]) -> Section:
    stretches = stretches_of(runs)
    shown = stretches[-_STRETCHES_LISTED:]
    rest = len(stretches) - len(shown)
    return Section(
        "stops",
        "What stopped the pipeline",
        items=[(told(each),) for each in shown],
        footnote=f"And {rest:,} earlier." if rest else "",
    )


def _backtest(replay: Periods, labels: dict[str, str]) -> list[Section]:
    if replay.backtest is None:
        return []
    actions = [outcome(report) for report in replay.reports[-PERIODS_DRAWN:]]
    return [backtest_section(replay.backtest, list(labels.values())[-PERIODS_DRAWN:], actions)]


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
    last_tries = {event.period: event for event in events if event.state in TRIES}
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
