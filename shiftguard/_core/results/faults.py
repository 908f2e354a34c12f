"""Signs that a batch is broken, and what the reference's own past says is ordinary."""

from __future__ import annotations

from dataclasses import dataclass, field

from shiftguard._core.results.evidence import Evidence, Selector
from shiftguard._core.results.evidence import PastValues as PastValues
from shiftguard._core.results.verdict import Reason

#: With fewer past periods, the largest value seen says too little about the next.
FEWEST_PERIODS = 6
#: With `time=`, so few unsupported rows give only a notice: training on them is the remedy.
FEW_UNSUPPORTED = 0.05


@dataclass(frozen=True)
class Mark:
    """One sign of a fault, as a check measured it. The larger its value, the stronger the sign."""

    #: The code of the check.
    measure: str
    #: Empty for a sign of the whole batch.
    column: str
    value: float
    #: Quotes values.
    description: str
    #: Whether it is a fault where the policy holds no limit for it.
    is_fault: bool = False
    #: The other column, where the fault lies between two.
    partner: str | None = None
    #: The rows at fault. None where no rule can tell them from the others. Quotes values.
    rows: Selector | None = field(default=None, repr=False)
    evidence: Evidence | None = field(default=None, repr=False, compare=False)
    #: Where it is given, the sign counts only if this is below the policy's `alpha`.
    p_value: float = 0.0
    #: The rows that are there look sound, so it gives a notice and no block.
    is_harmless: bool = False
    #: It blocks even where its check has cried wolf, as a sentinel or broken labels do.
    is_certain: bool = False
    #: The values that it is about, as text.
    values: tuple[str, ...] = field(default=(), repr=False)

    @classmethod
    def of_problem(cls, problem: Reason) -> Mark:
        column = problem.columns[0] if problem.columns else ""
        return cls(
            problem.code, column, problem.observed or 1.0, problem.message, True, is_certain=True
        )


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
    #: The AUC and the rows of each period, for drawing.
    past: tuple[PastValues, ...] = field(default=(), repr=False)
    #: The columns that follow the calendar, and so are kept from the classifier.
    calendar: tuple[str, ...] = ()
    #: {column: how many past periods look broken in it}. Those periods widen no limit.
    broken_periods: dict[str, int] = field(default_factory=dict)
    #: When each of the periods starts, as a reader would write it. Quotes values.
    starts: tuple[str, ...] = field(default=(), repr=False)
    #: The columns that bring new values, or new combinations, to period after period.
    seasonal: tuple[str, ...] = field(default=(), repr=False)
    #: The largest finding of each past episode that nobody rejected. Quotes no values.
    episodes: tuple[Reason, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class Dates:
    """When the batch's rows begin and end, in seconds since 1970 or in the column's own units."""

    first: float
    #: Just after the last row: a row dated by its day lasts until midnight.
    end: float
    are_timestamps: bool
    #: The last row's own time. None in an older report.
    last: float | None = None


@dataclass(frozen=True)
class Lag:
    """How long before, or after, the time that it should cover a batch lies."""

    #: "reference", or "interval" for the data interval of a scheduled run.
    against: str
    #: Negative for a batch that comes after the interval.
    behind: float
    #: False where the time column holds plain numbers, whose units these are.
    is_in_seconds: bool = True
