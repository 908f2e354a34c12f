"""A history read as runs: each with its tries, and what became of the last one."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from shiftguard._core.errors import InputError, SourceError
from shiftguard._core.files import Location, shown
from shiftguard._monitoring.events import TRIES, Event, as_utc, list_events, read_events, stamp
from shiftguard._report.data import Override
from shiftguard._report.report import Report
from shiftguard._report.store.attachments import PAGE

#: The answers that close a run.
DECISIONS = ("allowed", "rejected")
KEPT_PAGE = re.compile(r"report-try-[0-9a-f]{8}\.html")


@dataclass(frozen=True)
class Run:
    run_id: str
    #: In their order, and never empty.
    events: tuple[Event, ...]

    @cached_property
    def last_try(self) -> Event:
        """Its latest verdict or error."""
        return next((each for each in reversed(self.events) if each.kind in TRIES), self.events[0])

    @cached_property
    def verdict(self) -> Event | None:
        """Its latest verdict. None if every try ended in an error."""
        return next((each for each in reversed(self.events) if each.kind == "verdict"), None)

    @cached_property
    def answer(self) -> Event | None:
        """What last happened to its last try: waiting, timed out, rejected or allowed."""
        return self._answer_to(self.last_try)

    @property
    def time(self) -> datetime:
        return self.last_try.time

    @property
    def status(self) -> str:
        """The kind of its answer, or else "error" or its verdict's action."""
        return (self.answer or self.last_try).state

    @cached_property
    def report(self) -> Report:
        """The report of its latest verdict, with the override of whoever allowed that."""
        return self._with_override(lambda verdict: verdict.report)

    @property
    def brief(self) -> Report:
        """What a timeline draws of that report."""
        return self._with_override(lambda verdict: verdict.brief)

    @property
    def folder(self) -> str | None:
        """Where that report was saved, if that is known. It may have been pruned since."""
        folder = self.verdict and self.verdict.folder
        return shown(folder) if folder else None

    def page(self, verdict: Event) -> str:
        """The name of a try's page in its folder, where a later try may have been saved too."""
        later = self.events[self.events.index(verdict) + 1 :]
        is_replaced = any(each.saved_in == verdict.saved_in for each in later)
        return kept_page(verdict) if is_replaced else PAGE

    def _with_override(self, report_of: Callable[[Event], Report]) -> Report:
        if self.verdict is None:
            raise InputError(f"The run {self.run_id} has no report: {self.last_try.reason}")
        answer = self._answer_to(self.verdict)
        override = as_override(answer) if answer and answer.kind == "allowed" else None
        return replace(report_of(self.verdict), override=override)

    def _answer_to(self, tried: Event) -> Event | None:
        answer = None
        for event in self.events[self.events.index(tried) + 1 :]:
            if event.kind in TRIES:
                break
            if settles(event.kind, answer.kind if answer else None):
                answer = event
        return answer


def settles(kind: str, earlier: str | None) -> bool:
    """Whether an event of this kind takes the place of an earlier answer to the same try."""
    # A person may answer on the command line while Airflow still waits, and then times out.
    return kind in DECISIONS or (kind in ("waiting", "timed_out") and earlier not in DECISIONS)


def as_override(allowed: Event) -> Override:
    return Override(allowed.reason, allowed.by, allowed.recorded.isoformat(timespec="seconds"))


def kept_page(verdict: Event) -> str:
    """The name under which a try's page is kept once a later try is saved to its folder."""
    return f"report-try-{verdict.name.removesuffix('.json')[-8:]}.html"


def runs_of(events: Iterable[Event]) -> list[Run]:
    """The runs that these events belong to, oldest first."""
    by_run = defaultdict(list)
    for event in events:
        if event.run_id is not None:
            by_run[event.run_id].append(event)
    runs = [Run(run_id, tuple(own)) for run_id, own in by_run.items()]
    return sorted(runs, key=lambda run: (run.time, run.run_id))


def read_history(history: Location) -> list[Run]:
    """Every run that has a verdict, oldest first. A damaged record is an error."""
    events, damage = read_events(history)
    if damage:
        raise InputError(damage[0].message)
    if runs := [run for run in runs_of(events) if run.verdict]:
        return runs
    failed = [each.reason for each in events if each.kind == "error"]
    ending = f" with a verdict. The last try failed: {failed[-1]}" if failed else "."
    raise SourceError(f"No run is recorded in {shown(history)}{ending}")


def read_run(history: Location, run_id: str) -> Run | None:
    """One run, as far as its records can be read."""
    events, _ = read_events(history, [each for each in list_events(history) if each.is_of(run_id)])
    return next(iter(runs_of(events)), None)


def previous_run(history: Location, *, before: datetime | str | None, run_id: str) -> Run | None:
    """The latest run but this one that is no later than `before`, and has a readable verdict."""
    moment, listed = as_utc(before), list_events(history)
    stamps = {each.run_key: each.stamp for each in listed if each.kind == "verdict"}
    others = {each.run_key for each in listed if not each.is_of(run_id)} & stamps.keys()
    latest = max((stamps[key] for key in others if stamps[key] <= stamp(moment)), default=None)
    # A name gives only the second, so each run of the last one is read.
    wanted = [each for each in listed if each.run_key in others and stamps[each.run_key] == latest]
    runs = runs_of(read_events(history, wanted)[0])
    return next((run for run in reversed(runs) if run.verdict and run.time <= moment), None)


def labels(runs: Sequence[Run]) -> list[str]:
    """Each run's name on a timeline: its time, and its id where runs share a minute."""
    times = [short_time(run.time) for run in runs]
    shared = {time for time, count in Counter(times).items() if count > 1}
    return [f"{t} {run.run_id}" if t in shared else t for run, t in zip(runs, times, strict=True)]


def short_time(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M}".removesuffix(" 00:00")
