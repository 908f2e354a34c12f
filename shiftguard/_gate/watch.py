"""Watch the table's columns as wholes. One that is dropped or rewritten changes the window too."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import pandas as pd

from shiftguard._core.results.verdict import Reason
from shiftguard._gate import figures, notes
from shiftguard._gate.memory import changed_columns
from shiftguard._gate.sound import SoundRows
from shiftguard._sources.names import folded


def take_figures(sound: SoundRows, number: int) -> None:
    """Renew the ledger's figures from the sound rows, but for the columns that are altered."""
    options, ledger = sound.table.options, sound.ledger
    if any(later > number and period.run for later, period in ledger.periods.items()):
        return  # A backfill's window may lie in another season.
    sample = _sample(sound, _sound_periods(sound, number), number)
    names = [name for name in sample.columns if name not in (*options.ignore, options.time)]
    names.sort(key=lambda name: name != options.target)
    taken = figures.figures_of(sample, names) if len(sample) else ledger.figures
    ledger.figures = taken | {n: x for n, x in ledger.figures.items() if n in ledger.altered}


def altered_columns(sound: SoundRows, number: int) -> list[Reason]:
    table, known = sound.table, sound.ledger.figures
    if not any(map(sound.rows_in, (*sound.window(number), number))):
        return []
    present = set(map(folded, (*table.columns, *table.options.ignore)))
    lost = [name for name in known if folded(name) not in present]
    problems = [notes.lost_columns(lost)] if lost else []

    periods = _sound_periods(sound, number)
    suspects = _mostly_changed(sound, periods) | sound.ledger.altered
    names = sorted(suspects.intersection(known, table.columns).difference(table.options.ignore))
    if not (names and periods):
        return problems
    # A fault in a few periods moves the figures too, but not in both halves of the window.
    middle = len(periods) // 2
    older, newer = (
        list(figures.rewritten(known, _sample(sound, half, number), names, len(periods)))
        for half in (periods[: max(middle, 1)], periods[middle:])
    )
    return problems + [each for each in older if any(x.columns == each.columns for x in newer)]


def _mostly_changed(sound: SoundRows, periods: Sequence[int]) -> set[str]:
    """The columns whose cells, or whose late labels, have changed in over half of the periods."""
    changes: Counter[str] = Counter()
    relabelled, target = [], str(sound.table.options.target)
    for each in periods:
        rows, labels = sound.ledger[each].rows.judged, sound.ledger[each].labels.judged
        changes.update(changed_columns(rows.digests, sound.digests(each)) if rows else ())
        if labels is not None:
            now = sound.digests(each, labels.as_of)
            relabelled.append(target in changed_columns(labels.digests, now))
    changed = {name for name in changes if changes[name] > len(periods) / 2}
    return changed | ({target} if sum(relabelled) > len(relabelled) / 2 else set())


def _sound_periods(sound: SoundRows, number: int) -> list[int]:
    periods = (*sound.window(number), number)
    return [each for each in periods if sound.table.count(sound.stretches(each, number))]


def _sample(sound: SoundRows, periods: Sequence[int], number: int) -> pd.DataFrame:
    """Each column is blank before its last lasting change, since those rows may be converted."""
    codes = tuple(each.finding.code for each in sound.ledger.changes)
    stretches = [
        part
        for each in periods
        for part in sound.without_old_values(each, sound.stretches(each, number), number, codes)
    ]
    return sound.table.sample(stretches, figures.SAMPLE_ROWS)
