"""How each gate under a folder stands: its latest runs, and what is still open.

Only those runs are read, so a long history costs little more than its listing.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import pairwise
from statistics import median
from typing import Any

from shiftguard._core import files
from shiftguard._core.errors import ShiftguardError
from shiftguard._core.files import Location, shown
from shiftguard._monitoring import folders
from shiftguard._monitoring.events import (
    TRIES,
    Event,
    Listed,
    as_utc,
    is_event,
    list_events,
    read_events,
    run_key,
)
from shiftguard._monitoring.open_items import OpenItem, Outcome, open_items, outcomes_of
from shiftguard._monitoring.runs import Run, runs_of
from shiftguard._monitoring.versions import promotion_since

#: From the worst. A gate that cannot be read, or has stopped, may hide anything short of a block.
STATES = (
    *("block", "error", "waiting", "unreadable", "silent"),
    *("update", "reweight", "allowed", "pass"),
)
RECENT_RUNS = 14
#: Enough for a daily gate to have passed several weekends.
_RUNS_FOR_RHYTHM = 30
#: Runs started by hand can be seconds apart, and that is no schedule.
_LEAST_SILENCE = timedelta(hours=1)
#: One run shows no rhythm. A monthly gate is the slowest that is common.
_SILENCE_AFTER_ONE_RUN = timedelta(days=35)
_NO_RUN = run_key(None)


@dataclass(frozen=True)
class Gate:
    #: The folders that lead from the root to its history, without a last one named `history`.
    path: tuple[str, ...]
    history: Location
    #: Its latest runs, oldest first.
    runs: tuple[Run, ...] = ()
    #: How many runs its history holds.
    recorded: int = 0
    #: Whether its next run is well overdue.
    is_silent: bool = False
    #: A sentence on each file or folder that could not be read.
    problems: tuple[str, ...] = ()
    open: tuple[OpenItem, ...] = ()
    #: The events of that time that belong to no run: promotions, and errors.
    between_runs: tuple[Event, ...] = ()

    @property
    def name(self) -> str:
        tries = (*self.between_runs, *(run.last_try for run in self.runs))
        facts = next((each.about for each in reversed(tries) if each.about), {})
        # Airflow's name for a gate is unique. Any other may be shared, so the path is clearer.
        if facts.get("gate") and ("dag_id" in facts or not self.path):
            return facts["gate"]
        return "/".join(self.path) or shown(self.history)

    @property
    def state(self) -> str:
        """The worst that is true of it, among `STATES`. An action is that of its last run."""
        holds = {
            "error": any(item.run is None for item in self.open),
            "waiting": any(item.waiting for item in self.open),
            "unreadable": bool(self.problems),
            "silent": self.is_silent,
        }
        true = [state for state in holds if holds[state]]
        for run in self.runs[-1:]:
            true.append("allowed" if run.status == "allowed" else run.last_try.action or "error")
        nothing_judged = "error" if self.between_runs else "unreadable"
        return min(true, key=STATES.index, default=nothing_judged)

    @property
    def judged(self) -> list[Run]:
        """Those of its runs that have a verdict."""
        return [run for run in self.runs if run.verdict]

    @property
    def promotion(self) -> Event | None:
        """The latest promotion of its last run's batch, or of any batch since that run."""
        own = [event for run in self.runs[-1:] for event in run.events]
        checked = max((each.recorded for each in own if each.kind in TRIES), default=None)
        since = [each for each in self.between_runs if not checked or each.recorded >= checked]
        return next((each for each in reversed([*own, *since]) if each.kind == "promoted"), None)

    @property
    def needs_a_look(self) -> bool:
        return bool(self.open or self.problems or self.is_silent)


def worst_first(gates: Iterable[Gate]) -> list[Gate]:
    return sorted(gates, key=lambda g: (not g.needs_a_look, STATES.index(g.state), g.name))


def read_gates(
    root: Location,
    *,
    keep: Callable[[folders.Path], bool] | None = None,
    runs: int = RECENT_RUNS,
    now: datetime | None = None,
) -> list[Gate]:
    """The gates under `root`, worst first. One that cannot be read is listed with the cause.

    `keep` is asked about each folder's path below the root, before the folder is listed. Each
    gate has its latest `runs`, or with 0, all of them.
    """
    gates = []
    for folder in folders.walk(root, follow_links=True, keep=keep or (lambda path: True)):
        path = folder.path[:-1] if folder.path[-1:] == ("history",) else folder.path
        if folder.problem is not None:
            gates.append(Gate(path, folder.location, problems=(folder.problem,)))
        elif any(map(is_event, folder.files)):
            gates.append(read_gate(folder.location, path, runs=runs, names=folder.files, now=now))
        if {"history", "runs"} <= set(folder.subfolders):  # It has a folder for every report.
            folder.subfolders.remove("runs")
    return worst_first(gates)


def read_gate(
    history: Location,
    path: folders.Path = (),
    *,
    runs: int = RECENT_RUNS,
    names: Iterable[str] | None = None,
    now: datetime | None = None,
) -> Gate:
    try:
        listed = list_events(history, names)
        return replace(_gate(_Reader(history, listed), runs, now), path=path)
    except ShiftguardError as error:
        return Gate(path, history, problems=(str(error),))


class _Reader:
    """Reads each run once, and collects the damage that it meets."""

    def __init__(self, history: Location, listed: list[Listed]) -> None:
        self.history, self.listed = history, listed
        self.problems: list[str] = []
        self.by_run: dict[str, list[Listed]] = defaultdict(list)
        for each in listed:
            self.by_run[each.run_key].append(each)
        self._runs: dict[str, Run | None] = {}

    def events(self, listed: Sequence[Listed]) -> list[Event]:
        events, damage = read_events(self.history, listed) if listed else ([], [])
        self.problems += [each.message for each in damage]
        return events

    def runs(self, outcomes: Sequence[Outcome]) -> list[Run]:
        keys = [each.last_try.run_key for each in outcomes]
        if new := [key for key in dict.fromkeys(keys) if key not in self._runs]:
            found = runs_of(self.events([each for key in new for each in self.by_run[key]]))
            self._runs |= dict.fromkeys(new) | {run_key(run.run_id): run for run in found}
        return [run for key in keys if (run := self._runs[key])]


def _gate(reader: _Reader, count: int, now: datetime | None) -> Gate:
    outcomes = outcomes_of(each for each in reader.listed if each.run_key != _NO_RUN)
    reader.runs([each for each in outcomes if not each.last_try.stamp])  # To name their damage.
    outcomes = [each for each in outcomes if each.last_try.stamp]
    recent = sorted(reader.runs(outcomes[-count:]), key=lambda run: (run.time, run.run_id))
    standing = _without_repeats(_with_old_records(outcomes, recent), reader)
    since = outcomes[-count].last_try.stamp if 0 < count < len(outcomes) else ""
    between, since_last_verdict = _between_runs(reader, since)
    items = (*_failures_to_start(since_last_verdict), *open_items(standing, reader.runs))
    times = [time for each in outcomes[-_RUNS_FOR_RHYTHM:] if (time := each.last_try.time)]
    return Gate(
        path=(),
        history=reader.history,
        runs=tuple(recent),
        recorded=len(outcomes),
        is_silent=bool(times) and as_utc(now) - times[-1] > _longest_quiet(times),
        problems=tuple(reader.problems),
        open=items,
        between_runs=(*between, *_unrecorded_promotion(recent, between)),
    )


def _between_runs(reader: _Reader, since: str) -> tuple[list[Event], list[Event]]:
    """The recent events that belong to no run, and those of them that follow the last verdict."""
    verdicts = (each.sequence for each in reversed(reader.listed) if each.kind == "verdict")
    last_verdict, listed = next(verdicts, 0), reader.by_run[_NO_RUN]
    newest = {each.name for each in listed if each.sequence > last_verdict}
    events = reader.events([each for each in listed if each.name in newest or each.stamp >= since])
    return events, [each for each in events if each.name in newest]


def _unrecorded_promotion(runs: Sequence[Run], between: Sequence[Event]) -> list[Event]:
    """A promotion since the last verdict that was made without naming this gate's history."""
    verdicts = [run.verdict for run in runs if run.verdict]
    verdict = max(verdicts, key=lambda each: each.recorded, default=None)
    if verdict is None or verdict.reference is None:
        return []
    done = promotion_since(files.follow(verdict.history, verdict.reference), verdict.recorded)
    known = (*between, *(event for run in runs for event in run.events))
    if done is None or any(e.kind == "promoted" and e.reason == done.reason for e in known):
        return []
    time = max(as_utc(done.time), verdict.recorded)
    facts: dict[str, Any] = {"time": time, "recorded": time, "by": done.by, "reason": done.reason}
    return [Event(kind="promoted", run_id=None, **facts)]


def _with_old_records(outcomes: list[Outcome], recent: Sequence[Run]) -> list[Outcome]:
    """An earlier release had no way to close a block, so its blocks are open only until a pass."""
    stopped: dict[str, str | None] = {}
    for run in reversed(recent):
        if run.last_try.flag != "stopped":
            break
        stopped[run.last_try.name] = run.answer.kind if run.answer else None
    if not stopped:
        return outcomes
    return [
        Outcome(each.last_try._replace(flag="stopped", signature=name), stopped[name])
        if not each.last_try.sequence and (name := each.last_try.name) in stopped
        else each
        for each in outcomes
    ]


def _without_repeats(outcomes: list[Outcome], reader: _Reader) -> list[Outcome]:
    """In a gate on one table, a new verdict on a period replaces a run of another id."""
    latest = {each.last_try.stamp: each for each in outcomes if each.last_try.kind == "verdict"}

    def is_replaced(outcome: Outcome) -> bool:
        later = latest.get(outcome.last_try.stamp, outcome)
        if later.last_try.sequence <= outcome.last_try.sequence or outcome.answer == "waiting":
            return False
        return any(run.last_try.details for run in reader.runs([later]))

    if len(latest) == len(outcomes):
        return outcomes
    return [each for each in outcomes if not (each.is_open and is_replaced(each))]


def _failures_to_start(since_last_verdict: Sequence[Event]) -> list[OpenItem]:
    errors: list[Event] = []
    for event in since_last_verdict:
        if event.kind == "error":
            errors.append(event)
        elif event.kind == "rejected":
            errors.clear()
    if not errors:
        return []
    return [OpenItem("error", errors[0].time, len(errors), len(errors), errors[-1])]


def _longest_quiet(times: Sequence[datetime]) -> timedelta:
    """How long after the time of its last run a gate counts as silent."""
    gaps = sorted(later - earlier for earlier, later in pairwise(times) if later > earlier)
    if not gaps:
        return _SILENCE_AFTER_ONE_RUN
    # A long gap that recurs, such as a weekend, is ordinary. Two usual gaps are added, because a
    # run's time may be the start of its interval, and one late run is not yet silence.
    recurring = gaps[len(gaps) * 9 // 10]
    usual = timedelta(seconds=median(gap.total_seconds() for gap in gaps))
    return max(recurring + 2 * usual, _LEAST_SILENCE)
