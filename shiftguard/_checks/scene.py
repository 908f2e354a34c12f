"""What every check is given: the columns, on some rows of each past period and of the batch."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, wraps
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from shiftguard._checks.feature import Feature, Role, shares_of
from shiftguard._checks.learner import CONTEXT, Floats, Mask
from shiftguard._core.arrays import Hashes
from shiftguard._core.options import Options
from shiftguard._core.results.evidence import Condition, Test
from shiftguard._core.results.faults import FEWEST_PERIODS
from shiftguard._table.time.past import Places, shown_time
from shiftguard._table.time.timing import Past, Timing

T = TypeVar("T")

#: Resampling makes rows count this many times at most. More copies excuse nothing more.
_MOST_COPIES = 4
#: Two distribution functions lie this far apart, times the root of the rows, in 10% of samples.
_KOLMOGOROV = 1.22


@dataclass(frozen=True, eq=False)
class Census:
    """What one pass over every row of the batch counted, where the other checks see a sample."""

    #: A hash of each row of both samples, ids and load times apart.
    hashes: Hashes
    #: The hashes of some rows of the whole batch. All copies of a row are kept, or none.
    batch_hashes: Hashes
    #: The bounds beyond which a label is wild, and how many labels lie beyond each.
    wild_labels: tuple[Floats, Places] | None = None


@dataclass(frozen=True, eq=False)
class Scene:
    """Without past periods, the reference is one period and the batch another."""

    features: list[Feature]
    #: Each row's period, in rising order. The batch is the last period.
    periods: Places
    #: Each row's time, and a hash of its group.
    times: Floats | None
    groups: Hashes | None
    #: The periods that get a verdict, with the places of all their rows in both samples. That is
    #: the batch alone, except in an audit.
    judged: dict[int, Places]
    reference_rows: int
    timing: Timing
    options: Options
    census: Census | None
    #: The true number of rows in the batch.
    batch_rows: int
    #: How many comparisons share one false alarm, as segments do.
    tests: float = 1
    #: The columns to which the policy gives limits of their own.
    limited: frozenset[str] = frozenset()
    _found: dict[object, Any] = field(default_factory=dict)

    @property
    def past(self) -> Past | None:
        return self.timing.past

    @property
    def batch(self) -> int:
        return int(self.periods[-1])

    @cached_property
    def rows(self) -> Floats:
        """How many rows the scene holds of each period."""
        return np.bincount(self.periods).astype(np.float64)

    @cached_property
    def slices(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise([0, *self.rows.cumsum().astype(int)])]

    @cached_property
    def before(self) -> Floats:
        """Periods by periods: the weights that give the mean of those before each one.

        The oldest have no past, so they get the mean of those around them.
        """
        order = np.arange(len(self.rows))
        is_before = order < order[:, None]
        if self.past is not None:
            is_before[:FEWEST_PERIODS] = order < min(CONTEXT, self.batch)
        np.fill_diagonal(is_before, False)
        return is_before / np.maximum(is_before.sum(axis=1, keepdims=True), 1)

    @cached_property
    def more_copies(self) -> float:
        """By how many times copies raise the batch's variance, beyond what the reference's do."""
        if self.census is None:
            return 1.0
        before, after = (
            (np.unique(side, return_counts=True)[1] ** 2).sum() / len(side)
            for side in np.split(self.census.hashes, [self.reference_rows])
        )
        return float(np.clip(after / before, 1, _MOST_COPIES))

    @cached_property
    def rows_per_cluster(self) -> float:
        """Rows of one group, and copies of one row, are worth no more than one."""
        if self.groups is None:
            return self.more_copies
        groups = self.groups[self.slices[-1]]
        return len(groups) / len(np.unique(groups))

    @cached_property
    def progress(self) -> Floats:
        """The share of its period's rows that come before each row, from 0 to under 1."""
        ranks = pd.Series(self.times).groupby(self.periods).rank(na_option="bottom").to_numpy()
        return (ranks - 0.5) / self.rows[self.periods]

    @cached_property
    def standing_out(self) -> set[Feature]:
        """The features whose measures in the batch are worth taking: they could pass some limit."""
        return {x for x in self.features if x.name in self.limited or _may_differ(x)}

    def having(self, *roles: Role) -> list[Feature]:
        """The features with these roles that hold some value."""
        return [each for each in self.features if each.role in roles and len(each.totals)]

    def numbers(self, *roles: Role) -> list[Feature]:
        kinds = ((each, each.column.kind) for each in self.having(*roles))
        return [each for each, kind in kinds if kind.is_number and not kind.is_boolean]

    def values_in(self, feature: Feature, period: int) -> Any:
        """All of a judged period's values, and else those that the scene holds."""
        if period in self.judged:
            return feature.sample[self.judged[period]]
        return feature.values[self.slices[period]]

    def sample_rows(self, periods: Mask) -> Places:
        """The places in the reference's sample of the rows of these periods."""
        assert self.past is not None
        of_sample = self.past.periods.of(self.timing.reference)
        return np.flatnonzero(np.append(periods[:-1], False)[of_sample])

    def time_condition(self, test: Test, time: float) -> Condition:
        assert self.timing.dates is not None
        written: str | float = float(time)
        if self.timing.dates.are_timestamps:
            written = self.shown_time(time)
        if self.timing.zone is not None:  # The column's own zone may be another.
            moment = pd.Timestamp(written).tz_localize(self.timing.zone, True, "shift_forward")
            written = moment.isoformat(" ")
        return Condition(str(self.options.time), test, (written,))

    def shown_time(self, time: float) -> str:
        assert self.timing.dates is not None
        return shown_time(time, is_timestamp=self.timing.dates.are_timestamps)


def once(compute: Callable[..., T]) -> Callable[..., T]:
    """Lets several checks share one piece of work on a scene, which is the first argument."""

    @wraps(compute)
    def shared(scene: Scene, *arguments: Any) -> T:
        key = compute, *arguments
        if key not in scene._found:
            scene._found[key] = compute(scene, *arguments)
        return scene._found[key]

    return shared


def _may_differ(feature: Feature) -> bool:
    column, (before, now) = feature.column, shares_of(feature.column)
    rows = column.reference_counts.sum(), column.incoming_counts.sum()
    if not min(rows):
        return False
    gap = np.abs((now - before).cumsum()).max()
    # Values that the reference holds once show how many new ones chance brings.
    new = now[before == 0].sum() - 1.2 * (column.reference_counts == 1).sum() / rows[0]
    seen = np.flatnonzero(before)
    outside = 1 - now[seen[0] : seen[-1] + 1].sum()
    is_far = gap > _KOLMOGOROV * np.sqrt(1 / rows[0] + 1 / rows[1])
    return bool(is_far or max(new, outside) >= 0.005 or now.max() == 1 > before.max())
