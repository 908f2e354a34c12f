"""The ledger: what one function makes of a gate's log.

For each run and each period it says what was judged, what was found and what people answered.
Checks, training, replay, approvals and pages all read it, and nothing else. It holds only what the
events say, so any process that reads the same log comes to the same ledger.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import TYPE_CHECKING

from shiftguard._core.errors import InputError
from shiftguard._core.files import Location, shown
from shiftguard._gate.findings import Finding, places_of, unanswered
from shiftguard._gate.log import (
    DECISIONS,
    TRIES,
    Event,
    Listed,
    as_utc,
    list_events,
    read_events,
    run_key,
)
from shiftguard._gate.memory import Digests, Figures, Judgement, changed_columns
from shiftguard._gate.migration import ASSUMED
from shiftguard._report.data import Override
from shiftguard._report.report import Report
from shiftguard._report.store.attachments import PAGE

if TYPE_CHECKING:
    from shiftguard._gate.calendar import Calendar

#: The key, among an answer's details, of the lost or damaged files that it goes on without.
LOST = "lost"
#: The keys that mark a verdict as made on the way to another run's, and say when a wait ends.
CAUGHT_UP, UNTIL = "caught_up", "until"
#: Findings about the table as a whole. Any answer to one is an answer for good.
_OF_THE_TABLE = ("missing_column", "rewritten_column")
#: These say nothing of the data that could be normal from now on.
_CANNOT_LAST = (
    *("rejected", "window_held_back", "not_checked"),
    *("held_back", "mixed_units", "undated_rows"),
)
#: After such a lasting change, a column's old values are in another unit, type or code.
_NEW_UNIT = (
    "other_units",
    "scale",
    "converted",
    "respelt",
    "type_changed",
    "changed_form",
    "swapped_columns",
    "labels_reversed",
)
#: So they are after one of these, if it is in over half of the rows.
_NEW_UNIT_IF_MOST = ("new_values", "moved_alone", "wild_labels")
#: A new unit that comes within a period is in only some of its rows, and shows as one of these.
PART_OF_NEW_UNIT = (*_NEW_UNIT_IF_MOST, "far")
#: A factor of 100 puts values at least so many of their old ranges out.
_RANGES_OF_NEW_UNIT = 49


@dataclass
class Standing:
    """How a period's rows stand, or its late labels."""

    #: The latest judgement, and the one that brought up its findings, with its event.
    judged: Judgement | None = None
    found: Judgement | None = None
    event: Event | None = None
    #: The columns in which it must be judged again, since what it was held against has changed.
    outdated: set[str] = field(default_factory=set)

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.judged.findings if self.judged else ()

    @property
    def digests(self) -> Digests:
        """Empty if it was never judged, or was judged by a release that kept none."""
        return self.judged.digests if self.judged else {}

    def unjudged(self, now: Digests) -> set[str]:
        """The columns in which content with these digests has not been judged."""
        return changed_columns(self.digests, now) | self.outdated


@dataclass
class Period:
    """One period of a growing table. Against a fixed reference, each run has one of its own."""

    rows: Standing = field(default_factory=Standing)
    labels: Standing = field(default_factory=Standing)
    #: Its latest run with a verdict.
    run: Run | None = None
    decisions: list[Event] = field(default_factory=list)
    #: The findings that people have allowed since it was last rejected.
    allowed: list[Finding] = field(default_factory=list)
    #: Findings in its labels that a later run was told to go on without.
    skipped: list[Finding] = field(default_factory=list)
    is_rejected: bool = False
    #: The judgement that was rejected, if it had found a fault that could be mended.
    rejected_for: Judgement | None = None
    #: Whether its lasting answer said to train on no earlier row.
    drops_old_rows: bool = False

    def standing(self, of_labels: bool) -> Standing:
        return self.labels if of_labels else self.rows

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.rows.findings + self.labels.findings

    @property
    def faults(self) -> list[Finding]:
        return unanswered(self.rows.findings, self.allowed)

    @property
    def label_faults(self) -> list[Finding]:
        return unanswered(self.labels.findings, self.allowed)

    @property
    def judged_rows(self) -> int:
        return self.rows.judged.rows if self.rows.judged else 0

    @property
    def is_held(self) -> bool:
        return self.is_rejected or bool(self.faults)

    @property
    def is_usable(self) -> bool:
        return self.judged_rows > 0 and not self.is_held

    def override_of(self, findings: Sequence[Finding]) -> Override | None:
        """Who allowed it, if their answer covers all of these findings that stop a run."""
        is_covered = unanswered(findings) and not unanswered(findings, self.allowed)
        return _as_override(self.decisions[-1]) if is_covered else None


@dataclass
class Change:
    """A finding that is normal from its period on."""

    period: int
    finding: Finding
    answer: Event
    #: Whether its columns have been rewritten in an earlier period since, as by a conversion.
    is_touched: bool = False

    @property
    def is_undecided(self) -> bool:
        """Whether no person has said what becomes of the rows before it."""
        return self.answer.old_rows is None or ASSUMED in self.answer.details


@dataclass(eq=False)
class Run:
    run_id: str
    #: Its period, which all runs of that period share.
    subject: Period = field(default_factory=Period)
    #: In their order. The first is a try.
    events: list[Event] = field(default_factory=list)
    #: Its latest verdict or error, and its latest verdict.
    last_try: Event = field(init=False)
    verdict: Event | None = None
    #: How many decisions on its period came before its last try.
    decided_before: int = 0
    #: What last happened to that try alone: a wait, its end, or a rejection of just this run.
    happened: Event | None = None

    @property
    def time(self) -> datetime:
        return self.last_try.time

    @property
    def period(self) -> int | None:
        return self.verdict.period if self.verdict else None

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.last_try.findings or ()

    @property
    def answer(self) -> Event | None:
        """The decision that stands for its last try, or else its wait for one."""
        period, happened = self.subject, self.happened
        if self.last_try.kind == "error" or not period.decisions:
            return happened
        decision = period.decisions[-1]
        came_after_try = len(period.decisions) > self.decided_before
        if happened and (happened.kind == "rejected" or not came_after_try):
            return happened
        if decision.kind == "rejected":
            # Against a fixed reference, a new try is a new batch. A table's period stays rejected.
            stands = came_after_try or (period.is_rejected and self.period is not None)
        else:
            is_needed = came_after_try or self.last_try.flag == "stopped"
            stands = is_needed and not unanswered(self.findings, period.allowed)
        return decision if stands else happened

    @property
    def status(self) -> str:
        """The kind of its answer, or else "error" or its verdict's action."""
        return (self.answer or self.last_try).state

    @property
    def is_open(self) -> bool:
        """Whether it stopped its pipeline, and nobody has decided on it."""
        is_stopped = self.last_try.flag == "stopped" or self.answer is not None
        return is_stopped and self.status not in DECISIONS

    @property
    def is_superseded(self) -> bool:
        """Whether a later run has judged its period again."""
        return self.subject.run not in (self, None)

    @property
    def report(self) -> Report:
        """The report of its latest verdict, with the override of whoever allowed that."""
        if self.verdict is None:
            raise InputError(f"The run {self.run_id} has no report: {self.last_try.reason}")
        return replace(self.verdict.report, override=self.override)

    @property
    def override(self) -> Override | None:
        answer = self.answer
        return _as_override(answer) if answer and answer.kind == "allowed" else None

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


@dataclass(eq=False)
class Ledger:
    by_id: dict[str, Run] = field(default_factory=dict)
    #: The events that belong to no run, and the errors among them that are still open.
    others: list[Event] = field(default_factory=list)
    failures: list[Event] = field(default_factory=list)
    #: {a file's name: what is wrong with it}, and the names of those that were given up as lost.
    damage: dict[str, str] = field(default_factory=dict)
    lost: set[str] = field(default_factory=set)

    #: The rest is a growing table's. The first check fixes the column of times and the calendar.
    time: str | None = None
    calendar: Calendar | None = None
    is_provisional: bool = False
    #: The earliest period that the gate was asked to check, and the oldest of its latest window.
    first: int | None = None
    oldest: int | None = None
    periods: defaultdict[int, Period] = field(default_factory=lambda: defaultdict(Period))
    changes: list[Change] = field(default_factory=list)
    figures: dict[str, Figures] = field(default_factory=dict)
    altered: set[str] = field(default_factory=set)

    def __getitem__(self, number: int) -> Period:
        return self.periods[number]

    @property
    def runs(self) -> list[Run]:
        """Oldest first."""
        return sorted(self.by_id.values(), key=lambda run: (run.time, run.run_id))

    def changes_until(self, number: int) -> list[Change]:
        return [each for each in self.changes if each.period <= number]

    def has_judged_before(self, number: int) -> bool:
        return any(each < number and period.rows.judged for each, period in self.periods.items())

    def is_before_first(self, number: int) -> bool:
        """Whether the period lies before all that the gate was asked to check."""
        return self.first is not None and number < self.first

    def add(self, event: Event) -> None:
        run = self.by_id.get(event.run_id or "")
        if event.kind in TRIES and event.run_id is not None:
            run = self.by_id.setdefault(event.run_id, Run(event.run_id))
        (run.events if run else self.others).append(event)
        if event.kind == "verdict" or (event.kind == "rejected" and event.run_id is None):
            self.failures.clear()
        if LOST in event.details:  # Part of the log is gone for good, so nothing counts as judged.
            self.lost.update(event.details[LOST])
            self.failures.clear()
            self._doubt(self.periods)
        elif event.kind in DECISIONS:
            self._decide(event, run)
        elif run is None:
            if event.kind == "error":
                self.failures.append(event)
        elif event.kind in TRIES:
            self._try(event, run)
        elif event.kind != "promoted" and run.status != "rejected":
            # A wait that ended from outside, as when its run was deleted, leaves no event.
            is_over = as_utc(event.details.get(UNTIL, "9999-01-01")) < as_utc(None)
            run.happened = replace(event, kind="timed_out", link=None) if is_over else event

    def shown_by(self, number: int | None, run: Run | None, *, lasting: bool) -> list[Finding]:
        """What an answer to a period is about or, with no period, an answer to just that run."""
        found = list(run.verdict.findings or ()) if run and run.verdict else []
        period = Period() if number is None else self[number]
        found += period.findings
        # An answer is about what stopped something. Only if nothing did is it about a quarantine.
        if not lasting and (period.is_rejected or unanswered(found)):
            return [each for each in found if each.effect != "aside"]
        return found

    def answers_alone(self) -> Ledger:
        """A ledger that has judged nothing yet, but knows what people have answered."""
        fresh = Ledger(calendar=self.calendar, changes=list(self.changes))
        for number, period in self.periods.items():
            fresh.periods[number] = Period(allowed=period.allowed, is_rejected=period.is_rejected)
        return fresh

    def forget_periods(self) -> None:
        """Give up a provisional calendar. Its runs stay on record."""
        self.calendar = self.first = self.oldest = None
        self.periods.clear()

    def begin(self, number: int) -> None:
        """A backfill gives the periods that were only audited a past, so they are judged again."""
        if self.is_before_first(number):
            self._doubt(filter(self.is_before_first, self.periods))
        self.first = number if self.first is None else min(self.first, number)

    def watch(self, figures: Mapping[str, Figures], altered: Iterable[str]) -> None:
        """Once a rewritten column is mended or allowed, all that was held against it is void."""
        ended = self.altered.difference(altered)
        self.figures, self.altered = dict(figures), set(altered)
        self._outdate(ended)

    def learn(self, judged: Judgement, event: Event | None = None) -> None:
        period = self[judged.period]
        standing = period.standing(judged.of_labels)
        earlier = standing.judged
        is_news = bool(unanswered(judged.findings, standing.findings))
        if earlier and earlier.digests:
            self._compare_judgements(earlier, judged)
        elif earlier:  # An earlier release kept no sizes, so what it found is taken to be this.
            _carry_answers(period, earlier, judged)
            is_news &= not unanswered(earlier.findings)
        if is_news or not judged.is_audit:
            standing.found, standing.event = judged, event
        standing.judged = judged
        standing.outdated = set()
        if period.rejected_for and not judged.of_labels:
            _end_rejection_if_mended(period, period.rejected_for, judged)

    def _try(self, event: Event, run: Run) -> None:
        # A task goes on waiting for its answer while a later run judges its period again.
        if not (run.happened and run.status == "waiting" and CAUGHT_UP in event.details):
            run.happened = None
        run.last_try = event
        if event.kind == "verdict":
            run.verdict = event
            self._remember(event, run)
        run.decided_before = len(run.subject.decisions)

    def _remember(self, event: Event, run: Run) -> None:
        memory, number = event.memory, event.period
        if memory is None or number is None:
            return
        calendar = memory.calendar
        if self.is_provisional and self.calendar and calendar.grid != self.calendar.grid:
            self.forget_periods()
        if self.calendar is None:
            self.time, self.calendar, self.is_provisional = memory.time, calendar, True
        self.is_provisional &= memory.is_provisional
        if (memory.time, calendar.grid) != (self.time, self.calendar.grid):
            return  # It lost a race to be the first check. Its rows count as unchecked.
        self.begin(number)
        self.watch(memory.figures, memory.altered)
        for judged in memory.judgements:
            self.learn(judged, event)
        # An empty period may be a mistyped start, which must not move the window for good.
        if self[number].judged_rows and (self.oldest is None or (memory.oldest or 0) > self.oldest):
            self.oldest = memory.oldest
        run.subject, self[number].run = self[number], run

    def _decide(self, event: Event, run: Run | None) -> None:
        """An answer names a period of a table, or else a run."""
        number = event.period
        if number is not None:
            period, run = self[number], self[number].run
        elif run is not None:
            period, number = run.subject, run.period
        else:
            return
        findings = event.findings
        if findings is None:  # An earlier release did not record what an answer was shown.
            findings = tuple(self.shown_by(event.period, run, lasting=event.lasting))
        elsewhere = [each for each in findings if each.period not in (None, number)]
        for each in elsewhere:
            self[each.period or 0].skipped.append(each)
        self.is_provisional = False  # An answer is about a period of this calendar.
        if run is not None:
            run.happened = None
        if event.kind == "allowed":
            self._allow(number, period, event, findings)
            return
        if run and event.period is None and (elsewhere or run.last_try.kind == "error"):
            # The run was stopped by more than its rows. They are rejected only if at fault too.
            run.happened = event
            period.allowed = [each for each in period.allowed if each not in elsewhere]
            if run.last_try.kind == "error" or not period.faults:
                return
        self._reject(number, period, event)

    def _allow(
        self, number: int | None, period: Period, event: Event, findings: Sequence[Finding]
    ) -> None:
        period.decisions.append(event)
        period.allowed += findings
        period.is_rejected, period.rejected_for = False, None
        for name in places_of(each for each in findings if each.code in _OF_THE_TABLE):
            self.figures.pop(name, None)
        if not event.lasting or number is None:
            return
        period.drops_old_rows = event.old_rows == "drop"
        touched = [each.finding for each in self.changes if each.is_touched]
        earlier = self._withdraw_changes(number)
        lasting = dict.fromkeys([*earlier, *that_can_last(findings, number)])
        self.changes += [Change(number, each, event, each in touched) for each in lasting]
        self.changes.sort(key=lambda change: change.period)
        changed = places_of(lasting) - places_of(earlier)
        # The columns are still watched for their loss, but their earlier figures say nothing now.
        self.figures |= dict.fromkeys(changed & self.figures.keys(), Figures())
        self._outdate(changed, after=number)

    def _reject(self, number: int | None, period: Period, event: Event) -> None:
        period.decisions.append(event)
        period.allowed, period.is_rejected, period.drops_old_rows = [], True, False
        period.rejected_for = period.rows.judged if period.faults else None
        self._outdate(places_of(self._withdraw_changes(number)), after=number)

    def _withdraw_changes(self, number: int | None) -> list[Finding]:
        """Take back a period's lasting answer, and give what it had made normal."""
        withdrawn = [each.finding for each in self.changes if each.period == number]
        self.changes = [each for each in self.changes if each.period != number]
        return withdrawn

    def _doubt(self, numbers: Iterable[int]) -> None:
        """Have these periods judged again in every column."""
        for number in numbers:
            for standing in (self[number].rows, self[number].labels):
                standing.outdated.update(standing.digests)

    def _compare_judgements(self, earlier: Judgement, judged: Judgement) -> None:
        changed = changed_columns(earlier.digests, judged.digests)
        for change in self.changes:
            if judged.period < change.period and change.finding.places & changed:
                change.is_touched = True
        # The same rows had counted as sound, so their fault may have looked ordinary in later ones.
        if not unanswered(earlier.findings):
            refuted = places_of(unanswered(judged.findings)) - changed - self.altered
            self._outdate(refuted, after=judged.period)

    def _outdate(self, places: set[str], after: int | None = None) -> None:
        for number, period in self.periods.items() if places else ():
            if after is None or number > after:
                period.rows.outdated |= places
                period.labels.outdated |= places


def ledger_of(events: Iterable[Event], damage: Mapping[str, str] | None = None) -> Ledger:
    ledger = Ledger()
    for event in events:
        ledger.add(event)
    ledger.damage = {name: why for name, why in (damage or {}).items() if name not in ledger.lost}
    return ledger


def read_ledger(history: Location, listed: Sequence[Listed] | None = None) -> Ledger:
    """The ledger of a history, or of just some of its events."""
    return ledger_of(*read_events(history, listed))


def read_run(history: Location, run_id: str) -> Run | None:
    """One run, from its own events and those of other runs of its period."""
    listed, key = list_events(history), run_key(run_id)
    stamps = {each.stamp for each in listed if each.run_key == key}
    return read_ledger(history, [each for each in listed if each.stamp in stamps]).by_id.get(run_id)


def that_can_last(findings: Iterable[Finding], number: int | None) -> list[Finding]:
    """Those of a period's findings that a lasting answer makes normal. No rows is never normal."""
    return [
        each
        for each in findings
        if each.period in (None, number) and each.code not in _CANNOT_LAST
        if each.code != "too_few_rows" or each.size
    ]


def leaves_old_rows(finding: Finding) -> bool:
    """Whether, if it lasts, earlier rows are in another unit, type or code."""
    size = finding.size or 1
    if finding.code == "far":
        return size >= _RANGES_OF_NEW_UNIT
    share = size / max(finding.rows, 1) if finding.code == "wild_labels" else size
    return finding.code in _NEW_UNIT or (finding.code in _NEW_UNIT_IF_MOST and share > 0.5)


def _as_override(allowed: Event) -> Override:
    return Override(allowed.reason, allowed.by, allowed.recorded.isoformat(timespec="seconds"))


def kept_page(verdict: Event) -> str:
    """The name under which a try's page is kept once a later try is saved to its folder."""
    return f"report-try-{verdict.name.removesuffix('.json')[-8:]}.html"


def _carry_answers(period: Period, earlier: Judgement, judged: Judgement) -> None:
    """An earlier release kept no sizes, and its checks had other names for some faults.

    So its answers pass to what is first found in the same columns, unless rows have come since.
    """
    answered = [old for old in earlier.findings if any(x.covers(old) for x in period.allowed)]
    if judged.rows <= earlier.rows:
        period.allowed += [each for each in judged.findings if each.places & places_of(answered)]


def _end_rejection_if_mended(period: Period, rejected: Judgement, judged: Judgement) -> None:
    if not rejected.digests:  # An earlier release kept none, so these are the rejected rows.
        period.rejected_for = replace(rejected, digests=judged.digests)
        return
    # A column that is now ignored has not been mended.
    mended = changed_columns(rejected.digests, judged.digests) & judged.digests.keys()
    is_mended = all(each.places & mended for each in unanswered(rejected.findings))
    if is_mended and not period.faults:
        period.is_rejected, period.rejected_for = False, None
