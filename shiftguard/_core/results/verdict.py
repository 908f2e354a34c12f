"""An action, its reasons, and an estimate with its interval."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NoReturn

from shiftguard._core.errors import InputError
from shiftguard._core.results.evidence import Evidence


class Action(StrEnum):
    """What the pipeline should do, from mildest to worst. Equal to its string.

    >>> Action.UPDATE == "update", Action.UPDATE.reaches("block")
    (True, False)
    """

    PASS = "pass"
    REWEIGHT = "reweight"
    UPDATE = "update"
    BLOCK = "block"

    @classmethod
    def _missing_(cls, value: object) -> Action:
        for action in cls:
            if action == str(value).strip().lower():
                return action
        raise InputError(f"{value!r} is not an action. Use one of: {', '.join(cls)}.")

    @property
    def severity(self) -> int:
        return list(Action).index(self)

    def reaches(self, fail_on: str) -> bool:
        """Whether this action is `fail_on` or worse."""
        return self.severity >= Action(fail_on).severity


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval.

    >>> auc = Estimate(0.62, low=0.59, high=0.65)
    >>> auc.low > 0.5
    True
    """

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Reason:
    """One finding: a reason for a verdict, or a notice beside it.

    Its `message`, `rule`, `values` and `evidence` quote the data.

    >>> reason = Reason("sentinel", "`price` holds -9999.", 0.25, columns=("price",))
    >>> reason.action
    <Action.BLOCK: 'block'>
    """

    code: str
    message: str
    #: The size of the finding. For a fault, larger is worse.
    observed: float | None = None
    limit: float | None = None
    #: That of a notice is `pass`.
    action: Action = Action.BLOCK
    columns: tuple[str, ...] = ()
    #: A SQL condition that selects the rows at fault, where there is one.
    rule: str | None = None
    evidence: Evidence | None = field(default=None, repr=False, compare=False)
    #: The values that it is about, as text, such as a sentinel or the slices that are missing.
    values: tuple[str, ...] = field(default=(), repr=False, compare=False)


@dataclass(frozen=True)
class Verdict:
    """The action, its reasons (worst first, never empty), and what to do next.

    >>> verdict = Verdict(Action.PASS, (Reason("no_shift", "No shift."),), "Train as usual.")
    >>> verdict.action == "pass", verdict.notices
    (True, ())
    """

    action: Action
    reasons: tuple[Reason, ...]
    next_step: str
    #: Findings that a person should see, but that stop nothing.
    notices: tuple[Reason, ...] = ()

    def __bool__(self) -> NoReturn:
        raise TypeError("A verdict is neither true nor false. Test `verdict.action == 'pass'`.")
