"""Which sound rows are trained on, why the others are not, and that two units never mix."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from shiftguard._api import check_faults
from shiftguard._core.errors import InputError
from shiftguard._core.phrases import counted, listed, quoted
from shiftguard._core.results.verdict import Action, Reason
from shiftguard._gate.baseline import options_for
from shiftguard._gate.findings import Finding, blocking, unanswered
from shiftguard._gate.ledger import PART_OF_NEW_UNIT, Change, leaves_old_rows
from shiftguard._gate.live import EMPTIED, LivePeriod
from shiftguard._gate.notes import Notes
from shiftguard._gate.table import Stretch

#: A report lists this many of the latest periods, and as many earlier ones that are out.
_LISTED_PERIODS = 60


def rows_to_train_on(asked: LivePeriod) -> list[Stretch]:
    """As of a period that was checked. Only those of them that have a label are handed over."""
    for change in _mixing(asked):
        if change.answer.old_rows is None:
            raise InputError(_mixed_units(change, asked.at(change.period).name))
    rows = asked.table.showing_labels(asked.without_old_values(_by_period(asked), EMPTIED))
    if not asked.table.count(rows, labelled=True):
        raise InputError(
            f"As of {asked.name} no row is sound and has a final label. Wait for labels to mature, "
            "or allow the periods that are held back."
        )
    return rows


def in_and_out(asked: LivePeriod) -> list[dict[str, Any]]:
    """For each period: its rows, those of them that are trained on, and why others are not."""
    used, lines = _by_period(asked), []
    for each in asked.with_window:
        kept = asked.table.count(used.get(each, ()), labelled=True)
        why = _why_out(each, asked, is_used=each in used) if kept < each.rows else ""
        lines.append({"period": each.name, "rows": each.rows, "kept": kept, "why": why})
    earlier = [each for each in lines[:-_LISTED_PERIODS] if each["why"]]
    return earlier[-_LISTED_PERIODS:] + lines[-_LISTED_PERIODS:]


def say_mixed_units(asked: LivePeriod, said: Notes) -> None:
    for change in _mixing(asked):
        name = asked.at(change.period).name
        columns = change.finding.columns
        if change.is_undecided:
            message = _mixed_units(change, name)
            notice = Reason("mixed_units", message, action=Action.PASS, columns=columns)
            said.add(notice, change.period)
        else:
            said.warn(
                f"{listed(columns)} changed for good on {name}. As was answered, earlier rows are "
                "trained on as they are."
            )


def say_undated(asked: LivePeriod, said: Notes) -> None:
    """Rows with no time are a notice until someone has allowed about that many."""
    rows = asked.table.undated
    time = str(asked.table.options.time)
    if not rows:
        return
    message = (
        f"{counted(rows, 'row')} of the table have no time in {quoted(time)}. They are in no "
        "period, so they are neither checked nor trained on."
    )
    found = Finding("undated_rows", (time,), rows, effect="notice")
    if all(unanswered([found], each.allowed, "notice") for each in asked.ledger.periods.values()):
        said.add(replace(found.as_reason(), message=message, action=Action.PASS))
    else:
        said.warn(message)


def _by_period(asked: LivePeriod) -> dict[LivePeriod, list[Stretch]]:
    """The sound rows, but for those that were dropped with a lasting answer."""
    sound = asked.sound_window(asked.number) | {asked: asked.sound_rows(asked.number)}
    periods = asked.ledger.periods
    drops = [n for n in periods if n <= asked.number and periods[n].drops_old_rows]
    return {each: rows for each, rows in sound.items() if all(each.number >= n for n in drops)}


def _why_out(period: LivePeriod, asked: LivePeriod, *, is_used: bool) -> str:
    """In a few words that quote no data."""
    record = period.record
    if record.is_rejected:
        return "rejected"
    aside = unanswered(record.findings, record.allowed, "aside")
    found = {"held back": record.faults, "broken labels": record.label_faults, "set aside": aside}
    for what, findings in found.items():
        if findings:
            return f"{what}: {findings[0].summary}"
    if not is_used:
        return "from before a lasting change"
    if period.final(asked.number) != period.whole:
        return "labels not final"
    is_cut = period.whole.start < asked.schedule.window_start(asked.number)
    return "partly before the window" if is_cut else "no label"


def _mixing(asked: LivePeriod) -> list[Change]:
    """The lasting changes that have sound rows on both sides, in two units, types or codes."""
    return [
        each
        for each in asked.ledger.changes_until(asked.number)
        if leaves_old_rows(each.finding) or each.finding.code in PART_OF_NEW_UNIT
        if _has_old_rows(asked, each)
    ]


def _has_old_rows(asked: LivePeriod, change: Change) -> bool:
    table = asked.table
    sound = _by_period(asked)
    columns = change.finding.places
    old = [part for each in sound if each.number < change.period for part in sound[each]]
    new = [each for each in sound if each.number >= change.period and sound[each]]
    if not (old and new) or columns <= set(table.options.ignore):
        return False

    def faults_in(period: LivePeriod) -> list[Finding]:
        """What is found in those columns, against the old rows."""
        options = replace(options_for(period), since={}, episodes=())
        rows = sound[period]
        verdict = check_faults(table.select(old), table.select(rows), options, asked.policy)
        faults = [each for each in blocking(verdict.reasons) if columns.intersection(each.columns)]
        return [Finding(x.code, size=x.observed, rows=table.count(rows)) for x in faults]

    if leaves_old_rows(change.finding):
        # Old rows that were rewritten are converted if the first new ones now pass against them.
        return not change.is_touched or bool(faults_in(new[0]))
    # The change may have come within its period. The next one then shows all of it.
    return len(new) > 1 and any(map(leaves_old_rows, faults_in(new[1])))


def _mixed_units(change: Change, period: str) -> str:
    state = "They are trained on as they are" if change.answer.old_rows else "Nothing is trained on"
    return (
        f"{listed(change.finding.columns)} changed for good on {period}, and earlier rows are in "
        f"the old unit, type or code. {state} until you convert them in the table, or allow "
        f'{period} as lasting with old_rows="drop" or old_rows="keep".'
    )
