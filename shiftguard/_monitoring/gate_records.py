"""A gate's memory, written into the events of its history and read back from them.

Each verdict carries the gate's calendar and what was learned on the way to it, so one atomic
write records a whole check. Answers are the history's own `allowed` and `rejected` events.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from typing import Any

from shiftguard._core.errors import InputError
from shiftguard._core.files import Location, join, shown
from shiftguard._gate.calendar import Calendar
from shiftguard._gate.memory import Check, Judgement, LabelCheck, Memory
from shiftguard._monitoring.events import Event, read_events
from shiftguard._monitoring.runs import as_override
from shiftguard._report.data import Override
from shiftguard._report.store.encoding import plain, require_version
from shiftguard._table.time.periods import Grid

FORMAT_VERSION = 1
#: The key of an event's details under which a gate keeps its own.
_KEY = "memory"


@dataclass(frozen=True)
class _Stored:
    """What one event adds. An answer has no judgements, and a `first` of None."""

    time: str
    step: tuple[int, str]
    origin: str
    zone: str | None
    column_zone: str | None
    period: int
    first: int | None = None
    checks: tuple[Check, ...] = ()
    labels: tuple[LabelCheck, ...] = ()

    @property
    def calendar(self) -> Calendar:
        return Calendar(Grid.starting_at(self.step, self.origin), self.zone, self.column_zone)


@dataclass
class Records:
    """All that a history says of its gate."""

    memory: Memory = field(default_factory=Memory)
    #: Set by the first check.
    time: str | None = None
    calendar: Calendar | None = None
    #: {period: its latest verdict}, and {period: the `allowed` that last answered it}
    verdicts: dict[int, Event] = field(default_factory=dict)
    allowed: dict[int, Event] = field(default_factory=dict)
    #: {period: when it was first checked}
    first_recorded: dict[int, datetime] = field(default_factory=dict)
    #: A sentence on each record that cannot be read.
    damage: list[str] = field(default_factory=list)

    def override(self, period: int) -> Override | None:
        """Who allowed the period, if that answer still covers its latest check."""
        return as_override(self.allowed[period]) if self.memory[period].allowed else None


def details(
    time: str,
    calendar: Calendar,
    period: int,
    first: int | None = None,
    judgements: Sequence[Judgement] = (),
) -> dict[str, Any]:
    """For an event about this period."""
    stored = _Stored(
        time=time,
        step=calendar.grid.step,
        origin=calendar.grid.start(0).isoformat(),
        zone=calendar.zone,
        column_zone=calendar.column_zone,
        period=period,
        first=first,
        checks=tuple(each for each in judgements if isinstance(each, Check)),
        labels=tuple(each for each in judgements if isinstance(each, LabelCheck)),
    )
    content = plain(stored)
    for name in ("checks", "labels"):  # Most fields of most judgements are empty.
        content[name] = [
            {
                key: value
                for key, value in each.items()
                if value not in ("", []) and value is not False
            }
            for each in content[name]
        ]
    return {_KEY: {"format_version": FORMAT_VERSION, **content}}


def read_records(history: Location) -> Records:
    events, damage = read_events(history)
    records = Records(damage=[each.message for each in damage])
    #: {run id: its period, and the check of its latest try}
    runs: dict[str | None, tuple[int, Check | None]] = {}
    answered: set[tuple[str, datetime, int]] = set()
    for event in events:
        try:
            stored = _decoded(event)
        except InputError as error:
            records.damage.append(f"Cannot read {shown(join(history, event.name))}. {error}")
            continue
        if stored is not None and records.calendar is None:
            records.time, records.calendar = stored.time, stored.calendar
        if stored is not None and not _is_same_gate(records, stored):
            continue  # It lost a race to be the first check. Its rows count as unchecked.
        if stored is not None and stored.first is not None:
            records.memory.begin(stored.first)
            records.memory.learn([*stored.checks, *stored.labels])
            records.verdicts[stored.period] = event
            records.first_recorded.setdefault(stored.period, event.recorded)
            runs[event.run_id] = stored.period, records.memory[stored.period].check
        elif event.kind in ("allowed", "rejected") and (stored or event.run_id in runs):
            period, seen = (stored.period, None) if stored else runs[event.run_id]
            # A retry that keeps an override repeats its event, and that is no new answer.
            signature = (event.reason, event.recorded.replace(microsecond=0), period)
            if signature not in answered or stored or event.recorded.microsecond:
                _answer(records, event, period, seen)
            answered.add(signature)
    return records


def _answer(records: Records, event: Event, period: int, seen: Check | None) -> None:
    """`seen` is given where the answer names a run, and not a period."""
    if event.kind == "rejected":
        # Whoever rejects a run that found another period's labels broken does not mean its rows.
        if seen is None or not seen.is_blocked_only_for_labels:
            records.memory.reject(period)
        records.memory[period].allowed = None
    else:
        records.memory.allow(period, seen, lasting=event.lasting)
        records.allowed[period] = event


def _is_same_gate(records: Records, stored: _Stored) -> bool:
    assert records.calendar is not None
    return stored.time == records.time and stored.calendar.grid == records.calendar.grid


def _decoded(event: Event) -> _Stored | None:
    if (content := event.details.get(_KEY)) is None:
        return None
    require_version(content, FORMAT_VERSION, "gate's record")
    try:
        return _adapter().validate_python(content)
    except ValueError:
        raise InputError("It is not a whole record of a gate.") from None


@cache
def _adapter() -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(_Stored)
