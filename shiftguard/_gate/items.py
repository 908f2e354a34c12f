"""What at a gate still needs a person, read from its ledger. A fault that lasts is one item."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from shiftguard._gate.findings import Effect, Finding, unanswered
from shiftguard._gate.ledger import Ledger, Run, leaves_old_rows, that_can_last
from shiftguard._gate.log import Event, as_utc
from shiftguard._report.privacy import bare_sentence

#: A notice is listed while it is in one of this many latest runs, and a quarantine while it is in
#: two. So one in every other run counts, and one that ended leaves within a month of weekly runs.
RECENT_RUNS = 4


@dataclass(frozen=True)
class Case:
    """One run or period with something found in it."""

    state: str
    time: datetime
    findings: Sequence[Finding]
    is_open: bool
    #: The try that found it, and that try's run.
    event: Event
    run: Run | None
    #: The period at fault, in a gate on one table.
    period: int | None
    #: What `--period` takes to answer it: that period's start, or else the run's id.
    name: str | None


@dataclass(frozen=True)
class OpenItem:
    """Runs or periods in a row that have one fault, of which some are unanswered."""

    #: Oldest first, answered or not.
    cases: tuple[Case, ...]

    @cached_property
    def open(self) -> list[Case]:
        return [each for each in self.cases if each.is_open]

    @cached_property
    def state(self) -> str:
        """ "error", "waiting", "timed out", or the action that stopped a pipeline.

        Or, where nothing need have stopped: "broken labels", "held back", "quarantine", "notice".
        """
        return "waiting" if self.waiting else self.open[-1].state

    @property
    def since(self) -> datetime:
        return self.cases[0].time

    @property
    def event(self) -> Event:
        return self.open[-1].event

    @property
    def run(self) -> Run | None:
        """None for an error that came before its run was known."""
        return self.open[-1].run

    @property
    def waiting(self) -> list[Run]:
        return [each.run for each in self.open if each.run and each.state == "waiting"]

    @property
    def answers(self) -> list[str]:
        """Those that close it. A "lasting" one, with "old_rows" if named, is for its first case."""
        first = self.open[0]
        if first.state == "error":
            return ["reject"]
        if any(each.code == "mixed_units" for each in first.findings):
            return ["lasting", "old_rows"]
        lasting = [] if first.period is None else that_can_last(first.findings, first.period)
        needs_old_rows = any(map(leaves_old_rows, lasting))
        return ["allow", "reject", *["lasting"] * bool(lasting), *["old_rows"] * needs_old_rows]

    def cause(self, *, values: bool) -> str:
        case = self.open[-1]
        if case.state == "error" or not case.findings:
            return case.event.reason if values else case.event.reason_without_values or ""
        first = case.findings[0]
        return (values and first.message) or bare_sentence(first.code, first.columns)


def open_items(ledger: Ledger) -> list[OpenItem]:
    """The latest first."""
    runs = ledger.runs
    # A run that fails with an error says nothing of a fault in the data, and so does not end it.
    judged = [run for run in runs if run.last_try.kind == "verdict"]
    standing = [run for run in judged if run.subject.run in (run, None) or run.status == "waiting"]
    failures = [Case("error", x.time, (), True, x, None, None, None) for x in ledger.failures]
    items = [
        *([OpenItem(tuple(failures))] if failures else []),
        *_in_a_row([_error(ledger, run) for run in runs]),
        *_in_a_row([_stop(ledger, run) for run in standing]),
        *_in_a_row(_held_back(ledger, of_labels=False)),
        *_in_a_row(_held_back(ledger, of_labels=True)),
        *_recurring(ledger, standing, "aside", least=2),
        *_recurring(ledger, standing, "notice", least=1),
    ]
    return sorted(items, key=lambda item: item.open[-1].time, reverse=True)


def _case(ledger: Ledger, run: Run, state: str, found: Sequence[Finding], is_open: bool) -> Case:
    period = next((each.period for each in found[:1] if each.period is not None), run.period)
    name = run.run_id
    if ledger.calendar is not None and period is not None and state != "error":
        name = ledger.calendar.name(period)
    return Case(state, run.time, found, is_open, run.last_try, run, period, name)


def _error(ledger: Ledger, run: Run) -> Case | None:
    if run.last_try.kind != "error":
        return None
    # In a gate on one table, a later verdict on the period closes a run of any id.
    calendar, error = ledger.calendar, run.last_try
    later = calendar and ledger[calendar.period_at(error.time)].run
    is_replaced = later and later.verdict and later.verdict.recorded > error.recorded
    return _case(ledger, run, "error", run.findings, run.is_open and not is_replaced)


def _stop(ledger: Ledger, run: Run) -> Case | None:
    if run.last_try.flag != "stopped" and not run.is_open:
        return None
    found = unanswered(run.findings)
    if run.status == "waiting":
        return _case(ledger, run, "waiting", found, True)
    # Late labels are an item of their own period, and a lasting answer releases later periods.
    own = [x for x in found if x.period is None and not x.places & run.subject.rows.outdated]
    return _case(ledger, run, run.status, own, run.is_open) if own else None


def _held_back(ledger: Ledger, *, of_labels: bool) -> list[Case | None]:
    """The periods whose late labels are broken, or that failed with no run of their own."""
    cases: list[Case | None] = []
    for number, period in sorted(ledger.periods.items()):
        standing = period.labels if of_labels else period.rows
        found = [each for each in standing.findings if not each.places & standing.outdated]
        faults, found_by, event = unanswered(found), standing.found, standing.event
        notices = unanswered(found, effect="notice") if of_labels else []
        if not (faults or notices) or not (found_by and event and ledger.calendar):
            cases.append(None)
            continue
        answered = [*period.allowed, *period.skipped]
        is_open = bool(unanswered(faults, answered) or unanswered(notices, answered, "notice"))
        has_stopped = bool(faults) and not found_by.is_audit
        # Only what stopped a run stays open after its period has left the window.
        is_open &= of_labels if has_stopped else number >= (ledger.oldest or number)
        is_open &= not period.is_rejected
        state = "notice" if not faults else "broken labels" if of_labels else "held back"
        time, run = as_utc(ledger.calendar.start(number)), ledger.by_id[str(event.run_id)]
        where = (event, run, number, ledger.calendar.name(number))
        cases.append(Case(state, time, faults or notices, is_open, *where))
    return cases


def _in_a_row(cases: Sequence[Case | None]) -> list[OpenItem]:
    """The cases, cut at each gap and wherever one has nothing in common with all before it."""
    faults: list[list[Case]] = []
    shared: set[str] = set()
    for case in cases:
        subjects = _subjects(case.findings) if case else set()
        if case and shared & subjects:
            faults[-1].append(case)
            subjects &= shared
        elif case:
            faults.append([case])
        shared = subjects
    return [item for item in (OpenItem(tuple(each)) for each in faults) if item.open]


def _recurring(
    ledger: Ledger, runs: Sequence[Run], effect: Effect, least: int
) -> Iterator[OpenItem]:
    """What the latest runs keep setting aside, or telling of. An answer starts a new count."""
    found = {
        run: [each for each in run.findings if each.effect == effect and _is_own(ledger, each)]
        for run in runs
    }
    for run in runs[:-1]:  # Each run tells anew whether the old rows are still there.
        found[run] = [each for each in found[run] if each.code != "mixed_units"]
    listed: set[str] = set()
    for finding in [each for run in reversed(runs[-RECENT_RUNS:]) for each in found[run]]:
        subjects, state = _subjects([finding]), "quarantine" if effect == "aside" else "notice"
        if subjects & listed:
            continue
        listed |= subjects
        cases: list[Case] = []
        gap = 0
        for run in reversed(runs):
            same = [each for each in found[run] if _subjects([each]) & subjects]
            gap = 0 if same else gap + 1
            is_answered = run.subject.is_rejected or not unanswered(
                same, run.subject.allowed, effect
            )
            if gap > RECENT_RUNS - least or (same and is_answered):
                break
            cases += [_case(ledger, run, state, same, True)] if same else []
        if len(cases) >= least:
            yield OpenItem(tuple(reversed(cases)))


def _is_own(ledger: Ledger, finding: Finding) -> bool:
    """Whether it is listed with its run. Most findings on another period are listed with that."""
    if finding.code != "mixed_units":
        return finding.period is None
    answers = [each.answer for each in ledger.changes if each.period == finding.period]
    return any(each.old_rows is None or each.details for each in answers)


def _subjects(findings: Sequence[Finding]) -> set[str]:
    return {subject for each in findings for subject in each.columns or (f"({each.code})",)}
