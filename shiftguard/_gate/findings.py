"""What was found, in the form that a gate remembers, and whether an answer to it still holds."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from shiftguard._core.phrases import listed, sentence
from shiftguard._core.results.verdict import Action, Reason
from shiftguard._report.report import Report

#: A finding stopped its run, or had its rows set aside, or was only told of.
Effect = Literal["stop", "aside", "notice"]

#: Stands for a column where a finding is about whole rows.
WHOLE_ROW = ""

#: An answer covers a finding up to this many times the size that was shown, and this many rows
#: more. Late or erased rows move a share by less, and a fault that doubles moves it by more.
_GROWTH, _ROWS_MORE = 1.25, 3
#: In a smaller batch, those rows would be too large a share.
_FEWEST_ROWS = 100
#: A column's shares are taken from a sample, which another row may move by up to this much.
_SAMPLE_NOISE = 0.01
_Case = TypeVar("_Case")


@dataclass(frozen=True)
class Finding:
    code: str
    columns: tuple[str, ...] = ()
    #: The reason's `observed`, and the rows that it was observed in.
    size: float | None = None
    rows: int = 0
    #: Short hashes of the values that it is about. None where they were not recorded.
    values: tuple[str, ...] | None = None
    effect: Effect = "stop"
    #: The period at fault, where that is not just its run's: the one whose late labels these are.
    period: int | None = None
    #: Empty in a history that may quote no data.
    message: str = field(default="", compare=False)
    #: The shares of its columns that were null, and far out. One finding speaks for a column, so
    #: these show a second fault behind it. Empty where they were not recorded.
    shares: tuple[float, ...] = field(default=(), compare=False)

    @classmethod
    def of(
        cls, reason: Reason, rows: int, effect: Effect, period: int | None, *, values: bool
    ) -> Finding:
        hashes = tuple(map(short_hash, reason.values))
        columns = tuple(reason.columns)
        message = reason.message if values else ""
        return cls(reason.code, columns, reason.observed, rows, hashes, effect, period, message)

    @property
    def places(self) -> set[str]:
        """One fault may get another code from week to week, but it stays in its columns."""
        return set(self.columns or (WHOLE_ROW,))

    @property
    def summary(self) -> str:
        """A few words that quote no data."""
        what = self.code.replace("_", " ")
        return f"{what} in {listed(self.columns)}" if self.columns else what

    def as_reason(self, opening: str = "") -> Reason:
        message = self.message or sentence(self.summary)
        return Reason(self.code, opening + message, self.size, columns=self.columns)

    def covers(self, found: Finding) -> bool:
        """Whether a person who allowed this has allowed `found` too. Nothing else decides that."""
        if (found.code, found.period) != (self.code, self.period):
            return False
        if not found.places <= self.places:
            return False
        if self.values is not None and not set(found.values or ()) <= set(self.values):
            return False
        slack = _ROWS_MORE / max(found.rows, _FEWEST_ROWS)
        for shown, now in zip(self.shares, found.shares, strict=False):
            if now > shown * _GROWTH + max(slack, _SAMPLE_NOISE):
                return False
        if self.size is None or found.size is None:
            return True
        if self.code == "too_few_rows" and self.size and found.size:  # Here, less is worse.
            return self.size <= found.size * _GROWTH + _ROWS_MORE
        return abs(found.size) <= abs(self.size) * _GROWTH + slack


def findings_of(
    report: Report,
    fail_on: str | None = None,
    periods: Mapping[Reason, int] | None = None,
    values: bool = True,
) -> tuple[Finding, ...]:
    """All that a report shows. `periods` has the period at fault, for reasons that name one."""
    fail_on = fail_on or report.metadata.get("fail_on") or "block"
    reasons: dict[Effect, Iterable[Reason]] = {
        "stop": [each for each in report.verdict.reasons if each.action.reaches(fail_on)],
        "aside": report.quarantine.reasons if report.quarantine else (),
        "notice": report.verdict.notices,
    }
    return tuple(
        Finding.of(each, report.incoming_rows, effect, (periods or {}).get(each), values=values)
        for effect in reasons
        for each in reasons[effect]
    )


def unanswered(
    found: Iterable[Finding], allowed: Iterable[Finding] = (), effect: Effect = "stop"
) -> list[Finding]:
    """The findings with this effect that none of the allowed ones covers."""
    return [
        each
        for each in found
        if each.effect == effect and not any(shown.covers(each) for shown in allowed)
    ]


def places_of(findings: Iterable[Finding]) -> set[str]:
    return {place for each in findings for place in each.places}


def blocking(reasons: Iterable[Reason]) -> list[Reason]:
    return [each for each in reasons if each.action == Action.BLOCK]


def subjects_of(found: Iterable[Finding | Reason]) -> set[str]:
    """What they are about: their columns, or else their codes."""
    return {subject for each in found for subject in each.columns or (f"({each.code})",)}


def in_a_row(cases: Iterable[_Case], subjects: Callable[[_Case], set[str]]) -> list[list[_Case]]:
    """The cases of each fault. It goes on while they all have a subject in common."""
    faults: list[list[_Case]] = []
    shared: set[str] = set()
    for case in cases:
        own = subjects(case)
        if shared & own:
            faults[-1].append(case)
        elif own:
            faults.append([case])
        shared = shared & own or own
    return faults


def short_hash(value: object) -> str:
    """Enough to tell a few values apart, and far too short to be turned back into one."""
    return hashlib.sha256(str(value).encode(errors="replace")).hexdigest()[:4]
