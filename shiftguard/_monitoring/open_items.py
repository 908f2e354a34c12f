"""What at a gate still needs a person, with a fault that lasts as one item.

It is worked out from the names of the events, so that only a few files of a long history are read.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from typing import NamedTuple

from shiftguard._monitoring.events import TRIES, Event, Listed
from shiftguard._monitoring.runs import DECISIONS, Run, settles

#: A quarantine recurs if it is in two of this many latest runs. So one in every other run counts,
#: and one that was mended leaves the list within a month of weekly runs.
_RUNS_FOR_RECURRENCE = 4


class Outcome(NamedTuple):
    """How a run stands, as far as the names of its events tell."""

    last_try: Listed
    #: The kind of the answer to that try, if it has one.
    answer: str | None = None

    @property
    def is_open(self) -> bool:
        is_stopped = self.last_try.flag == "stopped" or self.answer is not None
        return is_stopped and self.answer not in DECISIONS


@dataclass(frozen=True)
class OpenItem:
    #: "error", "waiting", "timed out", "quarantine", or the action that stopped the pipeline.
    state: str
    #: The time of the first run that had this fault, answered or not.
    since: datetime
    #: How many runs had it, and how many of them are unanswered.
    runs: int
    unanswered: int
    #: The latest unanswered try.
    event: Event
    #: That try's run. None for an error that came before its run was known.
    run: Run | None = None
    #: The runs that wait for approval.
    waiting: tuple[Run, ...] = ()


#: Gives the runs of these outcomes, leaving out any that cannot be read.
ReadRuns = Callable[[Sequence[Outcome]], list[Run]]


def outcomes_of(listed: Iterable[Listed]) -> list[Outcome]:
    """One for each run that was tried, oldest first."""
    by_run: dict[str, Outcome] = {}
    for each in listed:
        if each.kind in TRIES:
            by_run[each.run_key] = Outcome(each)
        elif (known := by_run.get(each.run_key)) and settles(each.kind, known.answer):
            by_run[each.run_key] = Outcome(known.last_try, each.kind)
    return sorted(by_run.values(), key=lambda each: (each.last_try.stamp, each.last_try.sequence))


def open_items(outcomes: Sequence[Outcome], read: ReadRuns) -> list[OpenItem]:
    """The latest first."""
    judged = [each for each in outcomes if each.last_try.kind != "error"]
    # A run that fails with an error says nothing of a fault in the data, and so does not end it.
    stretches = [
        *_stretches(judged, lambda each: each.last_try.flag == "stopped" or each.is_open),
        *_stretches(outcomes, lambda each: each.last_try.kind == "error"),
    ]
    # An object store fetches many files in the time of one, so most are asked for together.
    read([group[-1] for stretch in stretches for group in _alike(stretch)])
    faults = [fault for stretch in stretches for fault in _faults(stretch, read)]
    items = [*(_item(fault, read) for fault in faults), _recurring_quarantine(judged, read)]
    return sorted(filter(None, items), key=lambda item: item.event.time, reverse=True)


def _stretches(
    outcomes: Sequence[Outcome], is_stopped: Callable[[Outcome], bool]
) -> Iterator[list[Outcome]]:
    """Each unbroken series of stopped runs in which one is still open."""
    for stopped, group in groupby(outcomes, is_stopped):
        stretch = list(group)
        if stopped and any(each.is_open for each in stretch):
            yield stretch


def _alike(stretch: Sequence[Outcome]) -> list[list[Outcome]]:
    """The series in groups of runs with equal findings."""
    return [list(group) for _, group in groupby(stretch, lambda each: each.last_try.signature)]


def _faults(stretch: Sequence[Outcome], read: ReadRuns) -> list[list[Outcome]]:
    """The series, cut wherever a run has no finding in common with all those before it."""
    faults: list[list[Outcome]] = []
    shared: set[str] = set()
    for group in _alike(stretch):
        findings = {finding for run in read(group[-1:]) for finding in run.last_try.findings}
        if shared & findings:
            faults[-1] += group
            shared &= findings
        else:
            faults.append(group)
            shared = findings
    return faults


def _item(fault: Sequence[Outcome], read: ReadRuns) -> OpenItem | None:
    unanswered = [each for each in fault if each.is_open]
    waiting = read([each for each in unanswered if each.answer == "waiting"])
    if not (latest := read(unanswered[-1:])):
        return None
    [run] = latest
    return OpenItem(
        state="waiting" if waiting else run.status,
        since=fault[0].last_try.time or run.time,
        runs=len(fault),
        unanswered=len(unanswered),
        event=run.last_try,
        run=run,
        waiting=tuple(waiting),
    )


def _recurring_quarantine(judged: Sequence[Outcome], read: ReadRuns) -> OpenItem | None:
    """Rows set aside again and again may be a real change. An answer starts a new count."""
    series: list[Outcome] = []
    gap = 0
    for each in reversed(judged):
        is_quarantined = each.last_try.flag == "quarantine"
        gap = 0 if is_quarantined else gap + 1
        if gap >= _RUNS_FOR_RECURRENCE - 1 or (is_quarantined and each.answer in DECISIONS):
            break
        if is_quarantined:
            series.append(each)
    if len(series) < 2:
        return None
    runs = read(series[::-1])
    for run in reversed(runs[-2:]):
        same = [each for each in runs if set(each.last_try.findings) & set(run.last_try.findings)]
        if len(same) > 1:
            return OpenItem("quarantine", same[0].time, len(same), len(same), run.last_try, run)
    return None
