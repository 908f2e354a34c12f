"""The top of a timeline: a gate's last run, or what a replay's periods show together."""

from __future__ import annotations

from collections.abc import Sequence

from shiftguard._core.phrases import listed, sentence
from shiftguard._report.timeline.backtest import conclusion
from shiftguard._report.timeline.periods import (
    Periods,
    trend_evidence,
)
from shiftguard._report.timeline.runs import (
    STATES,
    STOPPED,
    stretches_of,
    told,
)
from shiftguard._report.wording.escaping import printable
from shiftguard._report.wording.outline import Entry, Summary

_TRENDS = {
    "stable": "No lasting change",
    "sudden": "A sudden break",
    "gradual": "Gradual drift",
}
STRETCHES_ON_TOP = 2


def gate_heading(
    name: str, runs: Sequence[Entry], replay: Periods, labels: dict[str, str]
) -> Summary:
    last, stretches = runs[-1], stretches_of(runs)
    reasons = [last.text] if last.text else []
    current = stretches.pop() if last.state in STOPPED else []
    if len(current) > 1:
        reasons.append(
            f"That makes {len(current):,} stopped runs in a row, since {current[0].period}."
        )
    reasons += [f"Earlier, {told(each)}" for each in stretches[-1:]]
    if replay.trend is not None and replay.trend.kind != "stable":
        reasons.append(f"{_trend(replay, labels)}. {sentence(trend_evidence(replay, labels))}")
    reports = dict(zip(labels.values(), replay.reports, strict=True))
    said = f"run of {printable(last.period, 40)} {STATES[last.state]}"
    is_unanswered = last.state in ("block", "update", "waiting") and last.period in reports
    return Summary(
        badge=last.state,
        headline=f"{name}: the {said}" if name else f"The {said}",
        scope="",
        reasons=reasons,
        next_step=reports[last.period].verdict.next_step if is_unanswered else "",
    )


def replay_heading(replay: Periods, labels: dict[str, str], runs: Sequence[Entry]) -> Summary:
    stretches = stretches_of(runs)
    stopped = [printable(run.period, 40) for stretch in stretches for run in stretch]
    headline, backtest = _trend(replay, labels), replay.backtest
    on_trend = [] if replay.trend is None else [sentence(trend_evidence(replay, labels))]
    on_stops = [told(each) for each in stretches[:STRETCHES_ON_TOP]]
    if stopped and (replay.trend is None or replay.trend.kind == "stable"):
        verb = "was" if len(stopped) == 1 else "were"
        headline = f"{listed(stopped, most=2, show=str)} {verb} blocked"
        reasons = on_stops + on_trend
    else:
        reasons = on_trend + on_stops
    return Summary(
        badge="replay",
        headline=headline,
        scope="",
        reasons=reasons,
        notices=[("Backtest", conclusion(backtest, list(labels.values())))] if backtest else [],
        next_step=_next_step(replay, has_blocks=bool(stopped)),
    )


def _trend(replay: Periods, labels: dict[str, str]) -> str:
    if (trend := replay.trend) is None:
        return "Too few periods to see a trend"
    since = "" if trend.period is None else f" from {printable(labels[trend.period], 40)}"
    return _TRENDS[trend.kind] + since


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
