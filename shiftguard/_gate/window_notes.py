"""What a run's report says of the other periods: since when a fault lasts, and what stays out."""

from __future__ import annotations

from shiftguard._core.results.verdict import Action, Reason
from shiftguard._gate.findings import in_a_row, places_of, subjects_of, unanswered
from shiftguard._gate.live import LivePeriod
from shiftguard._gate.notes import Notes, of_matured_labels

_AFTER_WINDOW = (
    "Look at the periods that the notices name. Mend them, reject them, or allow them, as lasting "
    "where a change is here to stay. Then run this check again."
)
_OF_THE_OLDEST = (
    " The table has no earlier period, so the later ones were taken as right. If it is they that "
    "are wrong, mend or reject them."
)


def say_since(period: LivePeriod, said: Notes, *, of_labels: bool = False) -> None:
    """Say when the fault began, if the periods before this one were held back for it too."""

    def places(number: int) -> set[str]:
        return places_of(unanswered(period.ledger[number].standing(of_labels).findings))

    first = period.number
    shared = places(first)
    while shared & places(first - 1):
        first -= 1
        shared &= places(first)
    if first < period.number:
        said.metadata["fault_since"] = since = period.at(first).name
        fault = "The fault in the labels" if of_labels else "This fault"
        count = period.number - first + 1
        said.warn(f"{fault} has been there since {since}: {count} periods in a row.")


def say_what_stays_out(asked: LivePeriod, said: Notes) -> None:
    """All of it is read from the ledger, so that a retry says the same."""
    _say_broken_labels(asked, said)
    window = asked.window
    if window != asked.usual_window:
        said.warn(
            "Too few periods of the window are sound, so the reference reaches back to "
            f"{window[0].name}."
        )
    _say_held_back(window, said)


def _say_broken_labels(asked: LivePeriod, said: Notes) -> None:
    """Block for the labels that this run found broken."""
    broken = []
    for each in asked.with_window:
        record, found = each.record, each.record.labels.found
        was_found_now = found and found.as_of == asked.number and not found.is_audit
        if not was_found_now or not record.label_faults or record.is_rejected:
            continue
        broken.append(each)
        step = (
            f"The labels of {each.name} stay out of training. Mend them upstream, or allow that "
            "period if they are right, or reject it. Then run this check again."
        )
        if each is not asked:
            step += " To go on without them, allow this run."
        told = [reason for reason, number in said.periods.items() if number == each.number]
        for reason in told or [
            of_matured_labels(fault.as_reason(), each.name) for fault in record.label_faults
        ]:
            said.add(reason, each.number, step)
    if broken:
        say_since(broken[-1], said, of_labels=True)


def _say_held_back(window: list[LivePeriod], said: Notes) -> None:
    """Tell of the periods that are held back and stopped no run. Too many of them block."""
    held, audited = {}, 0
    for each in window:
        record = each.record
        faults = record.faults or record.label_faults
        found = record.standing(of_labels=not record.faults).found
        if faults and found and not record.is_rejected:
            audited += found.is_audit
            was_caught_up = record.faults and found.as_of != each.number
            if found.is_audit or was_caught_up:
                held[each] = faults
    for periods in in_a_row(window, lambda each: subjects_of(held.get(each, ()))):
        first = periods[0]
        fault = held[periods[0]][0]
        count = len(periods)
        what = "rows" if fault.period is None else "labels"
        which = f"{count} periods {first.name} to" if count > 1 else "period"
        message = fault.as_reason(
            f"The {what} of the {which} {periods[-1].name} stay out of training until they are "
            "mended, allowed or rejected. "
        ).message
        if not first.ledger.has_judged_before(first.number):
            message += _OF_THE_OLDEST
        notice = Reason("held_back", message, count, action=Action.PASS, columns=fault.columns)
        said.add(notice, first.number)
    filled = sum(each.rows > 0 for each in window)
    if audited and audited > filled / 2:
        message = f"{audited} of the window's {filled} periods look faulty, so none can be trusted."
        said.add(Reason("window_held_back", message, audited / filled), next_step=_AFTER_WINDOW)
