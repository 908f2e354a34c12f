"""What at a gate still needs a person, read from its ledger. A fault that lasts is one item."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from shiftguard._gate.findings import Effect, Finding, in_a_row, subjects_of, unanswered
from shiftguard._gate.ledger import Ledger, Run
from shiftguard._gate.log import Event, as_utc
from shiftguard._report.privacy import bare_sentence

#: A notice is listed while it is in one of this many latest runs, and a quarantine while it is in
#: two. So one in every other run counts, and one that ended leaves within a month of weekly runs.
RECENT_RUNS = 4
#: The states of items that stop no pipeline, the gravest first.
QUIET = ("held back", "quarantine", "notice")


@dataclass(frozen=True)
class Case:
    """One run or period with something found in it."""

    state: str
    time: datetime
    findings: Sequence[Finding]
    is_open: bool
    #: The try that found it, and that try's run. An error may come before its run is known.
    event: Event
    run: Run | None = None
    #: The period at fault, in a gate on one table.
    period: int | None = None
    #: What `--period` takes to answer it: that period's start, or else the run's id.
    name: str | None = None

    def cause(self, *, values: bool) -> str:
        if self.state == "error" or not self.findings:
            return self.event.why(values=values)
        first = self.findings[0]
        return (values and first.message) or bare_sentence(first.code, first.columns)


class OpenItem:
    """Runs or periods in a row that have one fault, of which some are unanswered."""

    def __init__(self, cases: Sequence[Case]) -> None:
        #: Oldest first, answered or not.
        self.cases = cases
        self.open = [each for each in cases if each.is_open]
        self.latest = self.open[-1]
        self.waiting = [each.run for each in self.open if each.run and each.state == "waiting"]
        #: "error", "waiting", "timed out", "broken labels", the action that stopped a pipeline,
        #: or one of `QUIET`.
        self.state = "waiting" if self.waiting else self.latest.state


def open_items(ledger: Ledger) -> list[OpenItem]:
    """The gravest first, and among those the latest."""
    runs = ledger.runs
    # A run that fails with an error says nothing of a fault in the data, and so does not end it.
    judged = [run for run in runs if run.last_try is run.verdict]
    standing = [run for run in judged if not run.is_superseded or run.status == "waiting"]
    periods = sorted(ledger.periods)
    faults = [
        [Case("error", each.time, (), True, each) for each in ledger.failures],
        *_in_a_row(_error(ledger, run) for run in runs),
        *_in_a_row(_stop(ledger, run) for run in standing),
        *_in_a_row(_held_back(ledger, each, of_labels=False) for each in periods),
        *_in_a_row(_held_back(ledger, each, of_labels=True) for each in periods),
        *_recurring(ledger, standing, "aside", "quarantine", least=2),
        *_recurring(ledger, standing, "notice", "notice", least=1),
    ]
    items = [OpenItem(cases) for cases in faults if any(each.is_open for each in cases)]
    items.sort(key=lambda item: item.latest.time, reverse=True)
    return sorted(items, key=lambda item: QUIET.index(item.state) if item.state in QUIET else -1)


def _in_a_row(cases: Iterable[Any]) -> list[list[Case]]:
    """Among the cases, None stands for a run or a period without such a fault."""

    def subjects(case: Case | None) -> set[str]:
        # A run may still wait though nothing is found in it now. It is an item by itself.
        return subjects_of(case.findings) or {f"(run {case.name})"} if case else set()

    return in_a_row(cases, subjects)


def _case(ledger: Ledger, run: Run, state: str, found: Sequence[Finding], is_open: bool) -> Case:
    period = found[0].period if found and found[0].period is not None else run.period
    name = run.run_id
    if ledger.calendar is not None and period is not None and state != "error":
        name = ledger.calendar.name(period)
    return Case(state, run.time, found, is_open, run.last_try, run, period, name)


def _error(ledger: Ledger, run: Run) -> Case | None:
    if run.last_try.kind != "error":
        return None
    # In a gate on one table, a later verdict on the period closes a run of any id.
    later = ledger.calendar and ledger[ledger.calendar.period_at(run.time)].run
    is_replaced = later and later.verdict and later.verdict.recorded > run.last_try.recorded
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


def _held_back(ledger: Ledger, number: int, *, of_labels: bool) -> Case | None:
    """A period whose late labels have a finding, or whose rows failed with no run of their own."""
    period = ledger[number]
    standing = period.standing(of_labels)
    current = [each for each in standing.findings if not each.places & standing.outdated]
    faults = unanswered(current)
    notices = unanswered(current, effect="notice") if of_labels else []
    if not ((faults or notices) and standing.found and standing.event and ledger.calendar):
        return None
    answered = period.allowed + period.skipped
    is_open = bool(unanswered(faults, answered) or unanswered(notices, answered, "notice"))
    if faults and not standing.found.is_audit:
        # It stopped a run, and stays open however old. Faulty rows are listed with that run.
        is_listed = of_labels
    else:
        is_listed = number >= (ledger.oldest or number)
    state = "broken labels" if of_labels else "held back"
    return Case(
        state=state if faults else "notice",
        time=as_utc(ledger.calendar.start(number)),
        findings=faults or notices,
        is_open=is_open and is_listed and not period.is_rejected,
        event=standing.event,
        run=ledger.by_id[str(standing.event.run_id)],
        period=number,
        name=ledger.calendar.name(number),
    )


def _recurring(
    ledger: Ledger, runs: Sequence[Run], effect: Effect, state: str, least: int
) -> Iterator[list[Case]]:
    """What the latest runs keep setting aside, or telling of. An answer starts a new count."""

    def found_in(run: Run) -> list[Finding]:
        found = unanswered(run.findings, effect=effect)
        return [each for each in found if _is_listed(ledger, each, is_latest=run is runs[-1])]

    listed: set[str] = set()
    for finding in [each for run in reversed(runs[-RECENT_RUNS:]) for each in found_in(run)]:
        subjects = subjects_of([finding])
        if subjects & listed:
            continue
        listed |= subjects
        cases: list[Case] = []
        runs_without = 0
        for run in reversed(runs):
            same = [each for each in found_in(run) if subjects_of([each]) & subjects]
            if not same:
                runs_without += 1
                if runs_without > RECENT_RUNS - least:
                    break
            elif run.subject.is_rejected or not unanswered(same, run.subject.allowed, effect):
                break
            else:
                runs_without = 0
                cases.insert(0, _case(ledger, run, state, same, True))
        if len(cases) >= least:
            yield cases


def _is_listed(ledger: Ledger, finding: Finding, *, is_latest: bool) -> bool:
    """Whether it is listed with its run. Most findings on another period are listed with that."""
    if finding.code != "mixed_units":
        return finding.period is None
    # Each run tells anew whether the old rows are still there.
    return is_latest and any(x.is_undecided for x in ledger.changes if x.period == finding.period)
