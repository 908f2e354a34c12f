"""What earlier answers have taught, as the options with which a period is judged."""

from __future__ import annotations

from dataclasses import replace

from shiftguard._compare.policy.notices import ended_episodes
from shiftguard._core.options import Options
from shiftguard._core.results.verdict import Reason
from shiftguard._gate.findings import unanswered
from shiftguard._gate.ledger import Period
from shiftguard._gate.live import LivePeriod


def options_for(period: LivePeriod) -> Options:
    """With its span, where each column's baseline begins, and the alarms that were false."""
    options = period.table.options
    span = period.schedule.span(period.number)
    if span is None:
        return options
    since = {
        column: period.schedule.calendar.bound(change.period)
        for change in period.ledger.changes_until(period.number - 1)
        for column in change.finding.columns or (str(options.time),)
        if column in period.table.columns
    }
    return replace(options, span=span, since=since, episodes=_episodes(period))


def _episodes(period: LivePeriod) -> tuple[Reason, ...] | None:
    """The largest finding of each run of periods that was allowed, or came before the gate.

    None if no earlier period was judged, so that the checks count the reference's own.
    """
    ledger = period.ledger
    if not ledger.has_judged_before(period.number):
        return None
    false_alarms = []
    for number in range(min(ledger.periods), period.number):
        record = ledger.periods.get(number, Period())
        found = unanswered(record.rows.findings)
        if record.is_rejected or not ledger.is_before_first(number):
            found = [each for each in found if each not in record.faults]
        false_alarms.append([each.as_reason() for each in found])
    return ended_episodes([*false_alarms, []])
