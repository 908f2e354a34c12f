"""What a gate knows of each period: its checks, and what people answered.

The memory is built by telling it these facts in the order in which they were recorded. It holds
nothing else, so any process that reads the same history comes to the same memory.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, TypeVar

from shiftguard._core.results.evidence import Selector
from shiftguard._core.results.verdict import Reason

#: A reason's code and its columns. Two periods with the same one have the same fault.
Finding = tuple[str, tuple[str, ...]]
#: "assumed" is for what was there before the gate's first check, and "unjudged" for what had too
#: few rows to judge. Both count as sound.
Outcome = Literal["sound", "held", "unjudged", "assumed"]

#: These reasons say that a period could not be judged, and not that it is broken.
UNJUDGED = frozenset({"too_few_rows", "too_few_groups", "not_checked"})


@dataclass(frozen=True, kw_only=True)
class Judgement:
    period: int
    outcome: Outcome
    #: How many rows were judged, and a digest of them.
    rows: int
    digest: str = ""
    findings: tuple[Finding, ...] = ()
    #: Why some rows were set aside. They are found again by selectors, or by hashes of their
    #: keys. With neither, the whole period stays out.
    quarantined: tuple[Finding, ...] = ()
    selectors: tuple[Selector, ...] = ()
    keys: tuple[str, ...] = ()
    #: Whether a lasting change that was allowed afterwards may explain its findings.
    is_outdated: bool = False

    @property
    def all_findings(self) -> tuple[Finding, ...]:
        return (*self.findings, *self.quarantined)

    def covers(self, later: Judgement) -> bool:
        """Whether an answer to this judgement also answers a later one of the same period."""
        is_known = set(later.all_findings) <= set(self.all_findings)
        return is_known and (later.digest == self.digest or later.rows > self.rows)


@dataclass(frozen=True, kw_only=True)
class Check(Judgement):
    """The outcome of comparing a period with its window."""

    #: Whether the run was blocked. It may be so for another period's labels.
    blocked: bool = False
    #: The periods whose labels this run found broken.
    broken_labels: tuple[int, ...] = ()
    columns: tuple[str, ...] = ()

    @property
    def is_blocked_only_for_labels(self) -> bool:
        """Whether its run was blocked with nothing wrong in its own rows."""
        return bool(self.broken_labels) and self.outcome != "held"

    def covers(self, later: Judgement) -> bool:
        assert isinstance(later, Check)
        return super().covers(later) and set(later.broken_labels) <= set(self.broken_labels)


@dataclass(frozen=True, kw_only=True)
class LabelCheck(Judgement):
    """The outcome of judging a period's final labels."""

    #: The period whose run judged them. Its end decides which labels were final.
    as_of: int


AnyJudgement = TypeVar("AnyJudgement", bound=Judgement)


@dataclass(frozen=True)
class Answer:
    """A person's `allow`, with the judgement that they saw."""

    judgement: Judgement
    #: Whether it also lets in the rows that were set aside.
    ends_quarantine: bool


@dataclass
class Period:
    check: Check | None = None
    labels: LabelCheck | None = None
    allowed: Answer | None = None
    labels_allowed: Answer | None = None
    is_rejected: bool = False
    #: The digest of the rows that were rejected, once a check has seen them.
    rejected_digest: str | None = None
    #: The findings that are normal from this period on.
    lasting: tuple[Finding, ...] = ()
    #: Earlier periods that counted as sound when this one's rows, or its labels, were judged, and
    #: that have turned out faulty since. Their fault may have looked ordinary.
    misled_by: set[int] = field(default_factory=set)
    labels_misled_by: set[int] = field(default_factory=set)

    @property
    def is_held(self) -> bool:
        is_blocked = self.check is not None and self.check.outcome == "held"
        return self.is_rejected or (is_blocked and self.allowed is None)

    @property
    def are_labels_held(self) -> bool:
        is_broken = self.labels is not None and self.labels.outcome == "held"
        return is_broken and self.labels_allowed is None

    @property
    def findings_that_can_last(self) -> list[Finding]:
        found = [*(self.labels.all_findings if self.labels else ())]
        if self.check is not None and self.check.rows and not self.check.is_blocked_only_for_labels:
            found += self.check.all_findings
        return [(code, columns) for code, columns in found if code not in UNJUDGED]


@dataclass
class Memory:
    #: The earliest period that the gate was asked to check. Earlier ones count as sound.
    first: int | None = None
    periods: defaultdict[int, Period] = field(default_factory=lambda: defaultdict(Period))

    def __getitem__(self, number: int) -> Period:
        return self.periods[number]

    def begin(self, number: int) -> None:
        self.first = number if self.first is None else min(self.first, number)

    def learn(self, judgements: Iterable[Judgement]) -> None:
        for judgement in judgements:
            period = self[judgement.period]
            if isinstance(judgement, Check):
                if _refutes(judgement, period.check):
                    for later in self._after(judgement.period):
                        later.misled_by.add(judgement.period)
                _learn_check(period, judgement)
            elif isinstance(judgement, LabelCheck):
                if _refutes(judgement, period.labels):
                    for later in self._after(judgement.period):
                        later.labels_misled_by.add(judgement.period)
                _learn_labels(period, judgement)

    def allow(self, number: int, seen: Check | None, *, lasting: bool) -> None:
        """`seen` is the check of the run that was answered, which may not be the period's last."""
        period = self[number]
        check, labels = period.check, period.labels
        if seen is not None and check is not None and not seen.covers(check):
            return
        # An answer is about what stopped something. Only if nothing did is it about a quarantine.
        has_stopped = period.are_labels_held or period.is_rejected or bool(check and check.blocked)
        ends_quarantine = lasting or not has_stopped
        # Whoever lets a run go on without another period's labels has not looked at its own.
        is_about_others = (
            seen is not None
            and period.allowed is None
            and seen.is_blocked_only_for_labels
            and number not in seen.broken_labels
        )
        if check is not None:
            period.allowed = _answer(check, period.allowed, ends_quarantine)
        if labels is not None and not is_about_others:
            period.labels_allowed = _answer(labels, period.labels_allowed, ends_quarantine)
        period.is_rejected, period.rejected_digest = False, None
        if lasting:
            period.lasting = tuple(dict.fromkeys([*period.lasting, *period.findings_that_can_last]))
            self._outdate_after(number)

    def reject(self, number: int) -> None:
        period = self[number]
        period.is_rejected = True
        period.rejected_digest = (period.check and period.check.digest) or None
        period.allowed = period.labels_allowed = None
        period.lasting = ()

    def changes_before(self, number: int) -> list[tuple[int, Finding]]:
        """Each lasting change that began in an earlier period, oldest first."""
        earlier = sorted(each for each in self.periods if each < number)
        return [(each, finding) for each in earlier for finding in self[each].lasting]

    def began(self, judgement: Judgement) -> int:
        """The first of the held periods in a row, up to this one, that share one of its faults."""
        shared, first = _places(judgement.findings), judgement.period
        while True:
            before = self[first - 1]
            earlier = before.check if isinstance(judgement, Check) else before.labels
            shared &= _places(earlier.findings) if earlier and earlier.outcome == "held" else set()
            if not shared:
                return first
            first -= 1

    def _after(self, number: int) -> list[Period]:
        return [period for later, period in self.periods.items() if later > number]

    def _outdate_after(self, number: int) -> None:
        changed = _places(self[number].lasting)

        def outdated(judgement: AnyJudgement | None) -> AnyJudgement | None:
            if judgement is None or not (judgement.outcome == "held" or judgement.quarantined):
                return judgement
            is_explained = bool(changed & _places(judgement.all_findings))
            return replace(judgement, is_outdated=True) if is_explained else judgement

        for period in self._after(number):
            period.check, period.labels = outdated(period.check), outdated(period.labels)


def findings_of(reasons: Iterable[Reason]) -> tuple[Finding, ...]:
    return tuple(dict.fromkeys((reason.code, tuple(reason.columns)) for reason in reasons))


def _places(findings: Iterable[Finding]) -> set[str]:
    """One fault may get another code from week to week, but it stays in its column."""
    return {place for code, columns in findings for place in columns or (f"({code})",)}


def _answer(judgement: Judgement, earlier: Answer | None, ends_quarantine: bool) -> Answer:
    return Answer(judgement, ends_quarantine or bool(earlier and earlier.ends_quarantine))


def _refutes(later: Judgement, earlier: Judgement | None) -> bool:
    """Whether it finds a fault in the very rows that had counted as sound."""
    if earlier is None or earlier.outcome == "held" or earlier.quarantined:
        return False
    is_same = earlier.outcome == "assumed" or later.rows == earlier.rows
    return is_same and (later.outcome == "held" or bool(later.quarantined))


def _succeeding(earlier: AnyJudgement | None, later: AnyJudgement) -> AnyJudgement:
    """What stands once a period is judged again."""
    if earlier is None or earlier.outcome == "assumed":
        return later
    if later.outcome == "assumed":  # Two first runs at once may not know of each other.
        return earlier
    if later.outcome == "unjudged" and earlier.outcome == "held" and earlier.rows:
        return replace(later, outcome="held", findings=earlier.findings)
    return later


def _standing(answer: Answer | None, judgement: Judgement) -> Answer | None:
    return answer if answer is not None and answer.judgement.covers(judgement) else None


def _learn_check(period: Period, check: Check) -> None:
    period.check = check = _succeeding(period.check, check)
    period.allowed = _standing(period.allowed, check)
    period.misled_by.clear()
    if period.is_rejected and check.outcome != "assumed":
        # A retry does not undo a rejection. A check of other rows that finds them sound does.
        period.rejected_digest = period.rejected_digest or check.digest
        if check.outcome == "sound" and check.digest != period.rejected_digest:
            period.is_rejected, period.rejected_digest = False, None


def _learn_labels(period: Period, labels: LabelCheck) -> None:
    period.labels = _succeeding(period.labels, labels)
    period.labels_allowed = _standing(period.labels_allowed, period.labels)
    period.labels_misled_by.clear()
