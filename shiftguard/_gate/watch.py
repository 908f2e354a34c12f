"""Watch the table's columns as wholes. One that is dropped or rewritten changes the window too."""

from __future__ import annotations

from collections import defaultdict

import pandas as pd

from shiftguard._core.phrases import listed
from shiftguard._core.results.verdict import Reason
from shiftguard._gate import figures
from shiftguard._gate.live import LivePeriod
from shiftguard._gate.memory import changed_columns
from shiftguard._sources.names import folded


def take_figures(asked: LivePeriod) -> None:
    """Renew the ledger's figures from the sound rows, but for the columns that are altered."""
    options, ledger = asked.table.options, asked.ledger
    later = (each for number, each in ledger.periods.items() if number > asked.number)
    # An empty one may be a mistyped start.
    if any(each.run and each.judged_rows for each in later):
        return  # A backfill's window may lie in another season.
    sample = _sample(asked, _sound_periods(asked))
    names = [name for name in sample.columns if name not in (*options.ignore, options.time)]
    names.sort(key=lambda name: name != options.target)
    taken = figures.figures_of(sample, names) if len(sample) else ledger.figures
    ledger.figures = taken | {n: x for n, x in ledger.figures.items() if n in ledger.altered}


def altered_columns(asked: LivePeriod) -> list[Reason]:
    """A reason for the columns that are gone, and for each that was rewritten throughout."""
    table, known, problems = asked.table, asked.ledger.figures, []
    if not any(each.rows for each in asked.with_window):
        return []
    present = set(map(folded, (*table.columns, *table.options.ignore)))
    lost = tuple(name for name in known if folded(name) not in present)
    if lost:
        message = f"The table no longer has {listed(lost)}, which it had at an earlier check."
        problems.append(Reason("missing_column", message, len(lost), columns=lost))

    periods, altered = _sound_periods(asked), asked.ledger.altered
    changed = _mostly_changed(periods)
    suspects = altered.union(changed)
    names = sorted(suspects.intersection(known, table.columns).difference(table.options.ignore))
    if not (names and periods):
        return problems
    # A fault in a few periods moves the figures too, but not in both halves of those that changed.
    among = periods if altered else sorted(set().union(*changed.values()))
    middle = len(among) // 2

    def rewritten_in(half: list[LivePeriod]) -> dict[str, Reason]:
        found = figures.rewritten(known, _sample(asked, half), names, len(periods))
        return {each.columns[0]: each for each in found}

    older, newer = rewritten_in(among[: max(middle, 1)]), rewritten_in(among[middle:])
    # An audit cannot see what fills the older half, so there a known fault stands by itself.
    return problems + [older[name] for name in older if name in newer or name in altered]


def _mostly_changed(periods: list[LivePeriod]) -> dict[str, list[LivePeriod]]:
    """The columns whose cells or late labels changed in over half of the periods, and in which."""
    changes = defaultdict(list)
    labelled, relabelled = 0, []
    for each in periods:
        for name in changed_columns(each.record.rows.digests, each.digests):
            changes[name].append(each)
        if labels := each.record.labels.judged:
            labelled += 1
            now = each.label_digests(labels.as_of)
            if each.table.target in changed_columns(labels.digests, now):
                relabelled.append(each)
    changed = {name: own for name, own in changes.items() if len(own) > len(periods) / 2}
    if len(relabelled) > labelled / 2:
        changed[periods[0].table.target] = relabelled
    return changed


def _sound_periods(asked: LivePeriod) -> list[LivePeriod]:
    return [each for each in asked.with_window if asked.table.count(each.sound_rows(asked.number))]


def _sample(asked: LivePeriod, periods: list[LivePeriod]) -> pd.DataFrame:
    """Each column is blank before its last lasting change, since those rows may be converted."""
    codes = [each.finding.code for each in asked.ledger.changes]
    sound = {each: each.sound_rows(asked.number) for each in periods}
    return asked.table.sample(asked.without_old_values(sound, codes), figures.SAMPLE_ROWS)
