"""What the periods of a `Replay` show together, as a summary."""

from __future__ import annotations

from typing import Any

from shiftguard._core.phrases import listed, sentence
from shiftguard._report.timeline.backtest import backtest_section, conclusion
from shiftguard._report.timeline.page import PERIODS_DRAWN
from shiftguard._report.timeline.runs import Entry, cause, sections_of, stops, tally
from shiftguard._report.wording.about import sources
from shiftguard._report.wording.outline import Section, Summary

#: A `Replay`, which is defined a layer above.
Replayed = Any

_TRENDS = {"stable": "No lasting change", "sudden": "A sudden break", "gradual": "Gradual drift"}


def summarise_replay(replay: Replayed, *, is_page: bool) -> Summary:
    runs = entries_of(replay)
    backtest = replay.backtest
    periods = replay.periods
    headline, evidence = trend_of(replay)
    blocked = [run.period for run in runs if run.state == "block"]
    reasons = [evidence, *stops(runs)[:2]]
    if blocked and (replay.trend is None or replay.trend.kind == "stable"):
        verb = "was" if len(blocked) == 1 else "were"
        headline = f"{listed(blocked, most=2, show=str)} {verb} blocked"
        reasons.append(reasons.pop(0))
    sections = list(sections_of(runs, runs, is_page=is_page, newest_first=False))
    if backtest:
        sections.insert(0, backtest_section(backtest, runs[-PERIODS_DRAWN:]))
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


def entries_of(replay: Replayed) -> list[Entry]:
    return [
        Entry(period, "allowed" if x.override else str(x.verdict.action), cause(x), report=x)
        for period, x in zip(replay.periods, replay.reports, strict=True)
    ]


def trend_of(replay: Replayed) -> tuple[str, str]:
    """The trend in a few words, and a sentence with its evidence."""
    trend = replay.trend
    if trend is None:
        return "Too few periods to see a trend", ""
    since = f" from {trend.period}" if trend.period else ""
    return _TRENDS[trend.kind] + since, sentence(trend.evidence)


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
