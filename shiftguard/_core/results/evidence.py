"""What shows a fault to a reader: the rows at fault, a chart, and the measure's past."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

Test = Literal["null", "not null", "in", "between", "<", ">", "more decimals", "before", "from"]


@dataclass(frozen=True)
class Condition:
    """A test of one column's cells. Quotes values."""

    column: str
    test: Test
    #: Labels are text and quantities are numbers. "before" and "from" take a time in ISO 8601,
    #: or a number where the times are numbers.
    #: "<" and ">" take a number, or a time of day as text.
    values: tuple[str | bool | float, ...] = ()
    #: The test as SQL for the table that it was found in, or empty where SQL cannot say it.
    #: With None, `_core.sql` writes standard SQL.
    sql: str | None = field(default=None, compare=False)


#: Selects the rows that meet all of its conditions. With none, it selects every row.
Selector = tuple[Condition, ...]


@dataclass(frozen=True)
class Profile:
    """One column's distribution over a few cells, for plotting. `cells` quote values."""

    column: str
    ordered: bool
    cells: tuple[str, ...]
    reference: tuple[float, ...]
    incoming: tuple[float, ...]
    #: Empty in the chart of a fault.
    reweighted: tuple[float, ...] = ()
    #: The places of the cells that show the fault.
    faulty: tuple[int, ...] = ()


@dataclass(frozen=True)
class PastValues:
    """One measure in each past period, oldest first, and in this batch."""

    measure: str
    column: str | None
    periods: tuple[float, ...]
    batch: float
    #: What is measured, in words, such as "rows that are null". May quote values.
    title: str = ""
    #: Whether the values are shares from 0 to 1.
    are_shares: bool = False


@dataclass(frozen=True)
class Evidence:
    """Any part may be missing. All of it quotes values."""

    profile: Profile | None = None
    #: Its periods start at `Ordinary.starts`.
    past: PastValues | None = None
    #: A few of the rows at fault, as text, on a few columns.
    examples: tuple[dict[str, str], ...] = field(default=(), hash=False)
