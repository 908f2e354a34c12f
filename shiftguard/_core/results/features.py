"""What the steps on the features found: the shift, and the rows without support."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from shiftguard._core.results.evidence import Profile as Profile
from shiftguard._core.results.evidence import Selector
from shiftguard._core.results.verdict import Estimate

if TYPE_CHECKING:
    from pandas import Series
else:
    Series = Any


@dataclass(frozen=True)
class ColumnChange:
    """How one column differs between the batches.

    `description` quotes values; `kind` names the change without them: none, nulls, infinities,
    scale, offset, scale_and_offset, respelt, new_value, value_share, location, spread, shape,
    relation or vectors.
    """

    name: str
    share: float
    kind: str
    description: str
    p_value: float
    #: Largest gap between the two distribution functions; total variation for categories.
    distance: float
    #: Share of incoming rows beyond the reference's range, or in categories that it lacks.
    outside: float
    reference_nulls: float
    incoming_nulls: float
    nulls_p_value: float
    #: The other column, when the change lies between the two and in neither alone.
    partner: str | None = None
    #: Share of incoming values, zeros apart, that the reference never holds.
    unseen: float = 0.0
    #: How far values lie from what the other columns predict, in the reference's errors.
    residual: float = 0.0
    #: Share of incoming rows that would fit better with this column and another exchanged.
    swapped: float = 0.0
    #: Other units or respelt labels explain the column, and a change of population would not.
    is_likely_fault: bool = False
    #: Undoing those units puts the values back on the reference's grid, which they had left.
    is_exact_conversion: bool = False


@dataclass(frozen=True)
class Shift:
    """Whether a classifier can tell the batches apart, and by which columns."""

    auc: Estimate
    p_value: float
    #: Each column's share in the shift, largest first. They sum to 1, or are all 0.
    importances: dict[str, float]
    #: Every compared column, in the order of `importances`.
    columns: tuple[ColumnChange, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class Region:
    """Incoming rows that the reference has next to nothing like."""

    #: A SQL condition that selects the rows, or None where no short one exists.
    rule: str | None
    #: The rule, or words that stand in for it. Quotes values.
    description: str
    columns: tuple[str, ...]
    reference_rows: int
    incoming_rows: int
    #: A few of the incoming rows, as text, on a few columns.
    examples: tuple[dict[str, str], ...] = field(default=(), repr=False)
    #: How far its median incoming row lies from the reference's rows, as a multiple of the
    #: reference's range in that column. None where it has no meaning, as for labels and nulls.
    distance: float | None = None
    #: Its rows are new only in that a column is null.
    is_of_nulls: bool = False
    #: `rule`, in the form in which a gate remembers it. Quotes values.
    rows: Selector | None = field(default=None, repr=False)


@dataclass(frozen=True, eq=False)
class Support:
    """Which incoming rows the reference cannot speak for."""

    unsupported_fraction: Estimate
    regions: tuple[Region, ...]
    #: One boolean per incoming row, on the input's index. None in a summary read from a dict.
    unsupported: Series = field(default=None, repr=False)
    #: The share in regions that are not of nulls. None in a report that was saved without it.
    unsupported_apart_from_nulls: Estimate | None = None
