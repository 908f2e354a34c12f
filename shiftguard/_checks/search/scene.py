"""What every check is given: the columns, on some rows of each past period and of the batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from itertools import pairwise
from typing import Any, Literal, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from shiftguard._checks.search.learner import Family, Finding, Floats, Mask, search
from shiftguard._core.options import Options
from shiftguard._core.results.evidence import Condition, Evidence, PastValues, Selector, Test
from shiftguard._core.results.faults import Mark
from shiftguard._core.results.features import ColumnChange
from shiftguard._core.results.verdict import Reason
from shiftguard._table.columns.binned import BinnedTable
from shiftguard._table.columns.selectors import condition_on
from shiftguard._table.kinds.base import Values
from shiftguard._table.kinds.column import Column
from shiftguard._table.time.past import Places, shown_time
from shiftguard._table.time.timing import Past, Timing

T = TypeVar("T")
Role = Literal["feature", "target", "slow", "calendar", "presence"]

#: With fewer values a column of numbers is a code or a small count.
MANY_VALUES = 15
#: What shows in under this share of the rows comes in bursts, each with a pattern of its own.
SPARSE = 0.2
#: Resampling makes rows count this many times at most. More copies excuse nothing more.
_MOST_COPIES = 4


@dataclass(frozen=True, eq=False)
class Feature:
    """A column, or one part of a column, such as a record's field or a text's length."""

    #: Its counts on both whole samples.
    column: Column
    #: Its values on both whole samples, in the table's order.
    sample: Values
    #: Its values on the scene's rows, and the period of each.
    values: Values
    periods: Places
    role: Role = "feature"
    #: Names the part, as in "its length". Empty for a plain column.
    part: str = ""
    #: The first period after a lasting change, or 0.
    since: int = 0
    #: The rows of the reference that `column` counts, nulls too.
    reference_rows: int = 0

    @property
    def name(self) -> str:
        return self.column.name

    @cached_property
    def levels(self) -> tuple[Values, Places]:
        """The sorted values that the scene holds, and each row's place among them. Null is last."""
        distinct, places = np.unique(self.values, return_inverse=True)
        return distinct[~np.isnan(distinct)], places

    @cached_property
    def counts(self) -> Floats:
        """Periods by levels."""
        (distinct, places), periods = self.levels, self.periods[-1] + 1
        width = len(distinct) + 1
        counts = np.bincount(self.periods * width + places, minlength=periods * width)
        return counts.reshape(periods, width)[:, :-1].astype(np.float64)

    @cached_property
    def present(self) -> Floats:
        """How many rows of each period are not null."""
        return self.counts.sum(axis=1)

    @cached_property
    def shares(self) -> tuple[Floats, Floats]:
        """Of each of the column's distinct values, in the reference and in the batch."""
        before, after = self.column.reference_counts, self.column.incoming_counts
        return before / max(before.sum(), 1), after / max(after.sum(), 1)

    @cached_property
    def is_discrete(self) -> bool:
        """Whether its values are labels, or a yes and a no."""
        return bool(self.column.is_category or np.count_nonzero(self.column.reference_counts) <= 2)

    @cached_property
    def is_sparse(self) -> bool:
        """Whether nearly all of the reference's rows are null or hold one value, as with rain."""
        counts = self.column.reference_counts
        return bool(counts.sum() - counts.max(initial=0) < SPARSE * self.reference_rows)

    def commonest(self, count: int) -> Places:
        """The levels with the most rows in the past."""
        return np.argsort(-self.counts[:-1].sum(axis=0), kind="stable")[:count]

    def quantiles(self, levels: Sequence[float] | Floats, counts: Floats | None = None) -> Floats:
        """Periods by levels, in the column's own units. NaN for a period with no values."""
        counts = self.counts if counts is None else counts
        rows = counts.sum(axis=1, keepdims=True)
        ranks = np.clip(rows * np.asarray(levels), 0.5, rows - 0.5) + rows.cumsum()[:, None] - rows
        places = np.searchsorted(counts.cumsum(), ranks) % counts.shape[1]
        return np.where(rows > 0, self.column.kind.original(self.levels[0])[places], np.nan)

    def show(self, value: float) -> str:
        return self.column.kind.show(value)

    def where(self, test: Test, *values: float) -> Selector | None:
        """Its rows that pass a test on these of its values. None where no rule can say that."""
        condition = None if self.part else condition_on(self.column, test, values)
        return None if condition is None else (condition,)

    def mark(self, value: float, words: str, **more: Any) -> Mark:
        """The check's own code is filled in later."""
        words = f"in {self.part}, {words}" if self.part else words
        return Mark("", self.name, float(np.clip(value, -1e12, 1e12)), words, **more)


@dataclass(frozen=True, eq=False)
class Census:
    """What one pass over every row of the batch counted, where the other checks see a sample."""

    #: A hash of each row of both samples, in the table's order, ids and load times apart.
    hashes: NDArray[np.uint64]
    #: The hashes of some rows of the whole batch. All copies of a row are kept, or none.
    batch_hashes: NDArray[np.uint64]
    #: The bounds beyond which a label is wild, and how many labels lie beyond each.
    wild_labels: tuple[Floats, NDArray[np.intp]] | None = None


@dataclass(frozen=True, eq=False)
class Scene:
    """Without past periods, the reference is one period and the batch another."""

    features: list[Feature]
    #: Each row's period, in rising order, and its time. The batch is the last period.
    periods: Places
    times: Floats | None
    table: BinnedTable
    timing: Timing
    options: Options
    #: What the test for a shift found in each column.
    changes: dict[str, ColumnChange]
    #: What was wrong with the form of ids, dates and texts when they were read.
    flaws: Sequence[Reason]
    census: Census
    batch_rows: int
    #: How many comparisons share one false alarm, as segments do.
    tests: float = 1
    #: The columns to which the policy gives limits of their own.
    limited: frozenset[str] = frozenset()
    _found: dict[object, Any] = field(default_factory=dict)

    @property
    def past(self) -> Past | None:
        return self.timing.past

    @cached_property
    def rows(self) -> Floats:
        """How many rows the scene holds of each period."""
        return np.bincount(self.periods).astype(np.float64)

    @cached_property
    def slices(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise([0, *self.rows.cumsum().astype(int)])]

    @cached_property
    def rows_per_cluster(self) -> float:
        """Rows of one group, and copies of one row, are worth no more than one."""
        cluster_ids = self.table.cluster_ids[self.table.is_incoming]
        return len(cluster_ids) / len(np.unique(cluster_ids))

    @cached_property
    def more_copies(self) -> float:
        """By how many times copies raise the batch's variance, beyond what the reference's do."""
        before, after = (
            (np.unique(self.census.hashes[side], return_counts=True)[1] ** 2).sum() / side.sum()
            for side in (~self.table.is_incoming, self.table.is_incoming)
        )
        return float(np.clip(after / before, 1, _MOST_COPIES))

    @cached_property
    def progress(self) -> Floats:
        """The share of its period's rows that come before each row, from 0 to under 1."""
        ranks = pd.Series(self.times).groupby(self.periods).rank(na_option="bottom").to_numpy()
        return (ranks - 0.5) / self.rows[self.periods]

    @property
    def has_changed(self) -> bool:
        """Whether the test for a shift found anything, or there are labels that it did not see."""
        return any(each.share > 0 for each in self.changes.values()) or bool(self.having("target"))

    def stands_out(self, feature: Feature) -> bool:
        """Whether its plain measures are worth taking: they could pass some limit."""
        change = self.changes.get(feature.name)
        is_alike = change and change.p_value > 0.05 and change.outside < 0.005
        return not is_alike or feature.name in self.limited

    def having(self, *roles: Role) -> list[Feature]:
        """The features with these roles that hold some value."""
        return [x for x in self.features if x.role in roles and len(x.column.distinct)]

    def search(self, families: dict[T, Family]) -> dict[T, Finding]:
        """Empty without past periods."""
        if self.past is None:
            return {}
        worth = np.append(np.ones(len(self.rows) - 1), self.more_copies)[:, None]
        given = [replace(each, chance=each.chance * worth) for each in families.values()]
        found = search(self.past.calendar, given, self.tests)
        return dict(zip(families, found, strict=True))

    def in_batch(self, feature: Feature) -> Values:
        """Its values on the batch's whole sample, in the table's order."""
        return feature.sample[self.table.is_incoming]

    def time_condition(self, test: Test, time: float) -> Condition:
        assert self.timing.dates is not None
        written = self.shown_time(time) if self.timing.dates.are_timestamps else float(time)
        return Condition(str(self.options.time), test, (written,))

    def shown_time(self, time: float) -> str:
        assert self.timing.dates is not None
        return shown_time(time, is_timestamp=self.timing.dates.are_timestamps)


def once(compute: Callable[[Scene], T]) -> Callable[[Scene], T]:
    """Lets several checks share one piece of work on a scene."""

    @wraps(compute)
    def shared(scene: Scene) -> T:
        if compute not in scene._found:
            scene._found[compute] = compute(scene)
        return scene._found[compute]

    return shared


def history(title: str, values: Floats, *, are_shares: bool = True) -> Evidence:
    """A measure's value in each period, for the report to draw."""
    # An infinite value is drawn at an end that leaves room to round it, and to scale an axis.
    *past, batch = np.nan_to_num(values).clip(-1e300, 1e300).round(4).tolist()
    return Evidence(past=PastValues("", None, tuple(past), batch, title, are_shares))


def kept_periods(feature: Feature, finding: Finding) -> Mask:
    """The past periods that say what is ordinary for this feature."""
    return ~finding.broken & (np.arange(len(finding.broken)) >= feature.since)
