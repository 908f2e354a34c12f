"""How each gate under a folder stands: its latest runs, and what is still open.

Runs that simply passed are left unread, so a long history costs little more than its listing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import pairwise
from statistics import median

from shiftguard._core import files
from shiftguard._core.errors import InputError, ShiftguardError, SourceError
from shiftguard._core.files import Location, shown
from shiftguard._gate.items import RECENT_RUNS as _RUNS_FOR_ITEMS
from shiftguard._gate.items import OpenItem, open_items
from shiftguard._gate.ledger import Ledger, Run, read_ledger
from shiftguard._gate.log import TRIES, Event, Listed, as_utc, list_events, parse_name, run_key
from shiftguard._gate.markers import FOLDER
from shiftguard._gate.status import state_of
from shiftguard._monitoring import folders
from shiftguard._monitoring.versions import latest_promotion

NO_RUNS = "no runs yet"
#: From the worst. A gate that cannot be read, or has stopped, may hide anything short of a block.
STATES = (
    *("block", "error", "waiting", "unreadable", "silent"),
    *("update", "reweight", "allowed", "pass", NO_RUNS),
)
RECENT_RUNS = 14
_NO_RUN = run_key(None)
#: Enough for a daily gate to have passed several weekends.
_RUNS_FOR_RHYTHM = 30
#: Runs started by hand can be seconds apart, and that is no schedule.
_LEAST_SILENCE = timedelta(hours=1)
#: One run shows no rhythm. A monthly gate is the slowest that is common.
_SILENCE_AFTER_ONE_RUN = timedelta(days=35)


@dataclass(frozen=True)
class GateStatus:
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
    #: The gravest first.
    open: tuple[OpenItem, ...] = ()
    #: The events of that time that belong to no run: promotions, errors, and some answers.
    between_runs: tuple[Event, ...] = ()
    #: Of those runs and of all eventful ones.
    ledger: Ledger = field(default_factory=Ledger, repr=False)

    @property
    def name(self) -> str:
        tries = (*self.between_runs, *(run.last_try for run in self.runs))
        facts = next((each.about for each in reversed(tries) if each.about), {})
        # Airflow's name for a gate is unique. Any other may be shared, so the path is clearer.
        if facts.get("gate") and ("dag_id" in facts or not self.path):
            return facts["gate"]
        # One with no history is a task that Airflow knows of, and is named as it will be.
        return ("/" if self.history else ".").join(self.path) or shown(self.history)

    @property
    def state(self) -> str:
        """The worst that is true of it, among `STATES`. An action is that of its last run."""
        true = self._troubles + [item.state for item in self.open if item.state == "waiting"]
        if any(item.latest.run is None for item in self.open):
            true.append("error")
        for run in self.runs[-1:]:
            true.append("allowed" if run.status == "allowed" else run.last_try.action or "error")
        return min(true, key=STATES.index, default="error" if self.between_runs else NO_RUNS)

    @property
    def standing(self) -> str:
        """The one word that every page gives it: what most needs a person, or else its last run."""
        notices = [item.state for item in self.open]
        last = [state_of(run, ()) for run in self.runs[-1:]]
        return [*self._needs, *notices, *last, NO_RUNS][0]

    @property
    def judged(self) -> list[Run]:
        """Those of its runs that have a verdict."""
        return [run for run in self.runs if run.verdict]

    @property
    def needs_a_look(self) -> bool:
        """A notice is listed, but asks for nothing."""
        return bool(self._needs)

    @property
    def _needs(self) -> list[str]:
        return [item.state for item in self.open if item.state != "notice"] + self._troubles

    @property
    def _troubles(self) -> list[str]:
        return ["unreadable"] * bool(self.problems) + ["silent"] * self.is_silent


def worst_first(gates: Iterable[GateStatus]) -> list[GateStatus]:
    return sorted(gates, key=lambda g: (not g.needs_a_look, STATES.index(g.state), g.name))


def read_gates(
    root: Location,
    *,
    keep: Callable[[folders.Path], bool] | None = None,
    runs: int = RECENT_RUNS,
    now: datetime | None = None,
) -> list[GateStatus]:
    """The gates under `root`, worst first. One that cannot be read is listed with the cause.

    `keep` is asked about each folder's path below the root, before the folder is listed. Each
    gate has its latest `runs`, or with 0, all of them.
    """
    gates = []
    for folder in folders.walk(root, follow_links=True, keep=keep):
        path = folder.path[:-1] if folder.path[-1:] == ("history",) else folder.path
        if folder.problem is not None:
            gates.append(GateStatus(path, folder.location, problems=(folder.problem,)))
        elif any(map(parse_name, folder.files)):
            gates.append(read_gate(folder.location, path, runs=runs, names=folder.files, now=now))
        if "history" in folder.subfolders:  # Neither of these holds a gate, and both are long.
            folder.subfolders[:] = [x for x in folder.subfolders if x not in ("runs", FOLDER)]
    return worst_first(gates)


def read_gate(
    history: Location,
    path: folders.Path = (),
    *,
    runs: int = RECENT_RUNS,
    names: Iterable[str] | None = None,
    now: datetime | None = None,
) -> GateStatus:
    try:
        listed = list_events(history, names)
        tries = {x.run_key: x for x in listed if x.kind in TRIES and x.run_key != _NO_RUN}
        last_tries = sorted(tries.values(), key=lambda each: (each.stamp, each.sequence))
        ledger = read_ledger(history, _eventful(listed, last_tries, runs) if runs else listed)
    except ShiftguardError as error:
        return GateStatus(path, history, problems=(str(error),))
    recent = ledger.runs[-runs:]
    is_cut = 0 < runs < len(last_tries) and bool(recent)
    between = [
        each
        for each in ledger.others
        if not is_cut or each.time >= recent[0].time or each in ledger.failures
    ]
    times = [as_utc(each.stamp) for each in last_tries[-_RUNS_FOR_RHYTHM:] if each.stamp]
    return GateStatus(
        path=path,
        history=history,
        runs=tuple(recent),
        recorded=len(last_tries),
        is_silent=bool(times) and as_utc(now) - times[-1] > _longest_quiet(times),
        problems=tuple(ledger.damage.values()),
        open=tuple(open_items(ledger)),
        between_runs=(*between, *_unrecorded_promotion(recent, between)),
        ledger=ledger,
    )


def read_whole_gate(history: Location) -> GateStatus:
    """With all its runs. A history that is empty, damaged or out of reach is an error."""
    gate = read_gate(history, runs=0)
    if gate.problems:
        raise (InputError if gate.ledger.damage else SourceError)(gate.problems[0])
    if not (gate.runs or gate.between_runs):
        raise SourceError(f"No run is recorded in {shown(history)}.")
    return gate


def _eventful(listed: list[Listed], last_tries: list[Listed], runs: int) -> list[Listed]:
    """The events of the latest runs, and all that an open item could rest on."""
    stamps = {each.stamp for each in listed if each.flag or each.kind != "verdict"} | {""}
    stamps.update(each.stamp for each in last_tries[-max(runs, _RUNS_FOR_ITEMS) :])
    stamps.update([each.stamp for each in listed if each.kind == "verdict"][-1:])
    for place, each in enumerate(last_tries):
        if each.flag:  # The runs after it tell whether its fault went on.
            after = 1 if each.flag == "stopped" else _RUNS_FOR_ITEMS
            stamps.update(later.stamp for later in last_tries[place : place + after + 1])
    keys = {each.run_key for each in listed if each.stamp in stamps}
    return [each for each in listed if each.run_key in keys]


def _unrecorded_promotion(runs: Sequence[Run], between: Sequence[Event]) -> list[Event]:
    """A promotion since the last verdict that was made without naming this gate's history."""
    verdicts = [run.verdict for run in runs if run.verdict]
    verdict = max(verdicts, key=lambda each: each.recorded, default=None)
    if verdict is None or verdict.reference is None:
        return []
    reference = files.follow(verdict.history, verdict.reference)
    done = None
    with suppress(ShiftguardError, KeyError, TypeError):  # It only adds a line to the pages.
        done = latest_promotion(reference, since=verdict.recorded.isoformat())
    known = (*between, *(event for run in runs for event in run.events))
    if done is None or any(e.kind == "promoted" and e.reason == done.reason for e in known):
        return []
    time = max(as_utc(done.time), verdict.recorded)
    return [
        Event(
            kind="promoted", run_id=None, time=time, recorded=time, by=done.by, reason=done.reason
        )
    ]


def _longest_quiet(times: Sequence[datetime]) -> timedelta:
    """How long after the time of its last run a gate counts as silent."""
    gaps = sorted(later - earlier for earlier, later in pairwise(times) if later > earlier)
    if not gaps:
        return _SILENCE_AFTER_ONE_RUN
    # A long gap that recurs, such as a weekend, is ordinary. Two usual gaps are added, because a
    # run's time may be the start of its interval, and one late run is not yet silence.
    recurring = gaps[len(gaps) * 9 // 10]
    usual = median(gaps)  # type: ignore[type-var]
    return max(recurring + 2 * usual, _LEAST_SILENCE)
