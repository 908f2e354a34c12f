"""What the periods of a `Replay` show together, as a summary, a page, text and JSON."""

from __future__ import annotations

from typing import Any

from shiftguard._core.phrases import listed, sentence
from shiftguard._report.forms.plain_text import plain_text
from shiftguard._report.store.encoding import plain
from shiftguard._report.timeline.backtest import backtest_section, conclusion
from shiftguard._report.timeline.page import PERIODS_DRAWN, PERIODS_LISTED, timeline_page
from shiftguard._report.timeline.runs import Entry, cause, sections_of, stops, tally
from shiftguard._report.wording.about import promotions, sources
from shiftguard._report.wording.outline import Section, Summary

#: A `Replay`, which is defined a layer above.
Replayed = Any

FORMAT_VERSION = 1
PERIODS_IN_TEXT = 30
_TRENDS = {"stable": "No lasting change", "sudden": "A sudden break", "gradual": "Gradual drift"}


def timeline_text(replay: Replayed, *, values: bool = True) -> str:
    return plain_text(summarise_replay(replay, values=values))


def timeline_html(replay: Replayed, *, values: bool = True, notebook: bool = False) -> str:
    summary = summarise_replay(replay, values=values, most=PERIODS_LISTED)
    return timeline_page(summary, entries_of(replay, values), notebook=notebook)


def timeline_dict(replay: Replayed, *, values: bool = True) -> dict[str, Any]:
    labels = _labels(replay, values)
    trend, backtest = plain(replay.trend), plain(replay.backtest)
    if trend is not None:
        trend.update(period=labels.get(trend["period"]), evidence=_evidence(replay, labels))
    if backtest is not None:
        backtest.update(periods=list(labels.values()), totals=plain(replay.backtest.totals))
    return {
        "format_version": FORMAT_VERSION,
        "trend": trend,
        "skipped": plain(replay.skipped),
        "promotions": [labels[replay.periods[place]] for place in promotions(replay.reports)],
        "backtest": backtest,
        "periods": [
            {"period": label, "report": (report if values else report.without_values()).to_dict()}
            for label, report in zip(labels.values(), replay.reports, strict=True)
        ],
    }


def summarise_replay(
    replay: Replayed, *, values: bool = True, most: int = PERIODS_IN_TEXT
) -> Summary:
    """With the latest `most` periods in its table."""
    runs, backtest = entries_of(replay, values), replay.backtest
    periods, states = [run.period for run in runs], [run.state for run in runs]
    headline, evidence = trend_of(replay, values)
    blocked = [run.period for run in runs if run.state == "block"]
    reasons = [evidence, *stops(runs)[:2]]
    if blocked and (replay.trend is None or replay.trend.kind == "stable"):
        verb = "was" if len(blocked) == 1 else "were"
        headline, reasons = f"{listed(blocked, most=2, show=str)} {verb} blocked", reasons[1:]
        reasons.append(evidence)
    sections = list(sections_of(runs, runs, most, newest_first=False))
    if backtest:
        drawn = periods[-PERIODS_DRAWN:], states[-PERIODS_DRAWN:]
        sections.insert(0, backtest_section(backtest, *drawn))
    if replay.skipped:
        notes = [(f"Skipped {what}: {why}",) for what, why in replay.skipped.items()]
        sections.append(Section("notes", "Notes", items=notes))
    return Summary(
        badge="replay",
        headline=headline,
        scope=tally(runs),
        reasons=list(filter(None, reasons)),
        notices=[("Backtest", conclusion(backtest, periods))] if backtest else [],
        next_step=_next_step(replay, has_blocks=bool(blocked)),
        sources=sources(replay.reports[-1])[:1] if runs else [],
        sections=sections,
    )


def entries_of(replay: Replayed, values: bool) -> list[Entry]:
    return [
        Entry(
            label,
            "allowed" if report.override else str(report.verdict.action),
            cause(report, values=values),
            report=report,
        )
        for label, report in zip(_labels(replay, values).values(), replay.reports, strict=True)
    ]


def trend_of(replay: Replayed, values: bool) -> tuple[str, str]:
    """The trend in a few words, and a sentence with its evidence."""
    trend, labels = replay.trend, _labels(replay, values)
    if trend is None:
        return "Too few periods to see a trend", ""
    since = "" if trend.period is None else f" from {labels[trend.period]}"
    return _TRENDS[trend.kind] + since, sentence(_evidence(replay, labels))


def _labels(replay: Replayed, values: bool) -> dict[str, str]:
    """A period's label is a value of the time column, so it too can be left out."""
    periods = enumerate(replay.periods, 1)
    return {period: period if values else f"period {place}" for place, period in periods}


def _evidence(replay: Replayed, labels: dict[str, str]) -> str:
    evidence, period = str(replay.trend.evidence), replay.trend.period
    return evidence if period is None else evidence.replace(period, labels[period])


def _next_step(replay: Replayed, *, has_blocks: bool) -> str:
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
