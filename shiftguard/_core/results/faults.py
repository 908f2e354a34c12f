"""Signs that a batch is broken, and what the reference's own past says is ordinary."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from shiftguard._core.results.evidence import PastValues as PastValues
from shiftguard._core.results.evidence import Selector
from shiftguard._core.results.verdict import Reason

#: With fewer past periods, the largest value seen says too little about the next.
FEWEST_PERIODS = 6

#: {measure: what it says, in words that quote no values}. docs/faults.md defines each.
MARKS = {
    "sentinel": "one value far outside the reference's fills many rows",
    "constancy": "it no longer varies as it did",
    "pile": "one value has taken over many rows",
    "end_pile": "its smallest or largest value has taken over many rows",
    "converted": "some of its values look to be in other units",
    "scale": "its values have another size",
    "far": "its values lie far outside the reference's",
    "new_values": "it holds values that the reference lacks",
    "relation": "it no longer goes with the other columns",
    "cut_short": "the batch covers only part of its period",
    "surplus": "the batch has far more rows than its period usually does",
}


@dataclass(frozen=True)
class Mark:
    """One sign of a fault in one column. The larger its value, the stronger the sign."""

    measure: str
    column: str
    value: float
    #: Quotes values.
    description: str
    #: Whether it is a fault where the policy holds no limit for it.
    is_fault: bool = False
    #: The other column, for a lost relation.
    partner: str | None = None

    def without_values(self) -> Mark:
        return replace(self, description=MARKS.get(self.measure, self.measure))


@dataclass(frozen=True)
class Quarantine:
    """Faulty rows that were set aside under `max_faulty`. The verdict is on the other rows."""

    rows: int
    share: float
    #: Why they are faulty. Each would have blocked the batch.
    reasons: tuple[Reason, ...]
    #: A SQL condition that selects them all, where there is one. Quotes values.
    rule: str | None = None
    #: What `_table.selectors.select` takes to find them again. None where no rule can, and
    #: under values=False.
    selectors: tuple[Selector, ...] | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Ordinary:
    """Limits learned from the reference's past periods. A limit that the user chose still wins."""

    #: How many periods were looked at. With too few, no limit is learned.
    periods: int
    #: The length of a period, in words.
    every: str
    limits: dict[str, float] = field(default_factory=dict)
    column_limits: dict[str, dict[str, float]] = field(default_factory=dict, repr=False)
    #: The measures that come closest to their limits, for drawing.
    past: tuple[PastValues, ...] = field(default=(), repr=False)
    #: The columns that follow the calendar, and so are kept from the classifier.
    calendar: tuple[str, ...] = ()
    #: {column: how many past periods look broken in it}. Those periods widen no limit.
    broken_periods: dict[str, int] = field(default_factory=dict)
    #: When each of the periods starts, as a reader would write it. Quotes values.
    starts: tuple[str, ...] = field(default=(), repr=False)
    #: The columns that differ from period to period by far more than chance.
    seasonal: tuple[str, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class Dates:
    """When the batch's rows begin and end, in seconds since 1970 or in the column's own units."""

    first: float
    #: Just after the last row: a row dated by its day lasts until midnight.
    end: float
    are_timestamps: bool


@dataclass(frozen=True)
class Lag:
    """How long before, or after, the time that it should cover a batch lies."""

    #: "reference", or "interval" for the data interval of a scheduled run.
    against: str
    #: Negative for a batch that comes after the interval.
    behind: float
    #: False where the time column holds plain numbers, whose units these are.
    is_in_seconds: bool = True
