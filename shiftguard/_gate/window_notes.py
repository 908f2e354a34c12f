"""What a run's report says of the other periods: since when a fault lasts, and what stays out."""

from __future__ import annotations

from typing import Any

from shiftguard._gate import notes
from shiftguard._gate.findings import Finding, places_of, unanswered
from shiftguard._gate.ledger import Ledger
from shiftguard._gate.notes import Notes
from shiftguard._gate.sound import SoundRows

#: A report lists this many of the latest periods, and as many earlier ones that are out.
_LISTED_PERIODS = 60


def say_since(sound: SoundRows, number: int, said: Notes, *, of_labels: bool = False) -> None:
    """Say when the fault began, if the periods before this one were held back for it too."""

    def places(each: int) -> set[str]:
        period = sound.ledger[each]
        return places_of(unanswered((period.labels if of_labels else period.rows).findings))

    shared, first = places(number), number
    while shared & places(first - 1):
        first -= 1
        shared &= places(first)
    if first < number:
        said.metadata["fault_since"] = since = sound.schedule.name(first)
        said.warnings.append(notes.lasted(since, number - first + 1, labels=of_labels))


def say_broken_labels(sound: SoundRows, number: int, said: Notes) -> None:
    """Block for the labels that this run found broken. By the ledger, so that a retry does too."""
    periods = (*sound.window(number), number)
    broken = [each for each in periods if _were_found_by(sound.ledger, each, number)]
    for each in broken:
        name, faults = sound.schedule.name(each), sound.ledger[each].label_faults
        told = [reason for reason, period in said.periods.items() if period == each]
        for reason in told or [notes.of_matured_labels(notes.as_reason(x), name) for x in faults]:
            said.add(reason, each, notes.labels_next_step(name, is_own=each == number))
    for each in broken[-1:]:
        say_since(sound, each, said, of_labels=True)


def say_held_back(sound: SoundRows, number: int, said: Notes) -> None:
    """Tell of the periods that are held back and stopped no run. Too many of them block."""
    window, name = sound.window(number), sound.schedule.name
    if window and window[0] < sound.schedule.first_in_window(number):
        said.warnings.append(notes.reached_back(name(window[0])))
    held: dict[int, Finding] = {}
    audited = 0
    for each in window:
        period = sound.ledger[each]
        found = (period.rows if period.faults else period.labels).found
        faults = period.faults or period.label_faults
        if not faults or found is None or period.is_rejected:
            continue
        audited += found.is_audit
        if found.is_audit or (period.faults and found.as_of != each):
            held[each] = faults[0]
    for first, last in _in_a_row(held):
        said.add(notes.held_back(name(first), name(last), last - first + 1, held[first]), first)
    filled = sum(sound.rows_in(each) > 0 for each in window) if audited else 0
    if audited > filled / 2:
        said.add(notes.window_held_back(audited, filled), next_step=notes.WINDOW_NEXT_STEP)


def in_and_out(sound: SoundRows, number: int) -> list[dict[str, Any]]:
    """For each period: its rows, those of them that are trained on, and why others are not."""
    training, schedule, listed = sound.training(number, number), sound.schedule, []
    for each in (*sound.window(number), number):
        rows, why = sound.rows_in(each), ""
        kept = sound.table.count(training.get(each, ()), labelled=True)
        if kept < rows:
            is_final = sound.final(each, number) == sound.whole(each)
            is_cut = schedule.start(each) < schedule.window_start(number)
            why = notes.why_out(sound.ledger[each], each in training, is_final, is_cut)
        listed.append({"period": schedule.name(each), "rows": rows, "kept": kept, "why": why})
    earlier = [each for each in listed[:-_LISTED_PERIODS] if each["why"]]
    return earlier[-_LISTED_PERIODS:] + listed[-_LISTED_PERIODS:]


def _were_found_by(ledger: Ledger, number: int, run: int) -> bool:
    period, found = ledger[number], ledger[number].labels.found
    is_ours = found is not None and found.as_of == run and not found.is_audit
    return is_ours and bool(period.label_faults) and not period.is_rejected


def _in_a_row(held: dict[int, Finding]) -> list[tuple[int, int]]:
    """The first and the last of each run of periods whose faults are in the same columns."""
    runs: list[tuple[int, int]] = []
    for each, finding in held.items():
        continues = each - 1 in held and finding.places & held[each - 1].places
        runs.append((runs.pop()[0] if continues else each, each))
    return runs
