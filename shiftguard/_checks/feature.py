"""One column as the checks see it: its values in each period, counted once for all of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from shiftguard._checks.learner import Family, Floats, of_shares
from shiftguard._core.results.evidence import Selector, Test
from shiftguard._table.columns.selectors import condition_on
from shiftguard._table.kinds.base import Values
from shiftguard._table.kinds.column import Column
from shiftguard._table.time.past import Places

#: An "output" is the model's. A "slow" or "calendar" column has one value a period, and of a
#: "presence" only the nulls are known.
Role = Literal["feature", "target", "output", "slow", "calendar", "presence"]

#: With fewer values a column of numbers is a code or a small count.
MANY_VALUES = 15
#: What shows in under this share of the rows comes in bursts, each with a pattern of its own.
SPARSE = 0.2
#: A period that is worth fewer independent draws than this may look like anything.
FEW_DRAWS = 25
#: Of a squared normal. A shared value often stays for some periods, so the median would miss it.
_UPPER_QUARTILE = 1.32


@dataclass(frozen=True, eq=False)
class Feature:
    """A column, or one part of a column, such as a record's field or a text's length."""

    #: Its counts on both whole samples.
    column: Column
    #: Its values on the reference's sample, and then on the batch's.
    sample: Values
    #: Its values on the scene's rows, and the period of each.
    values: Values
    periods: Places
    role: Role = "feature"
    #: Names the part, as in "its length". Empty for a plain column.
    part: str = ""
    #: The first period after a lasting change, or 0.
    since: int = 0

    @property
    def name(self) -> str:
        return self.column.name

    @cached_property
    def levels(self) -> tuple[Values, Places]:
        """The sorted values that the scene holds, and each row's place among them. Null is last."""
        distinct, places = np.unique(self.values, return_inverse=True)
        return distinct[~np.isnan(distinct)], places

    @cached_property
    def _counted(self) -> tuple[Places, Places, Places]:
        width = len(self.levels[0]) + 1
        keys = self.periods * width + self.levels[1]
        keys[np.isnan(self.values)] = (self.periods[-1] + 1) * width  # So that nulls come last.
        return np.unique(keys, return_inverse=True, return_counts=True)

    @cached_property
    def cells(self) -> tuple[Places, Places, Floats]:
        """The period, the level and the rows of each value that a period holds, in that order."""
        keys, _, rows = self._counted
        periods, levels = np.divmod(keys, len(self.levels[0]) + 1)
        is_value = periods <= self.periods[-1]
        return periods[is_value], levels[is_value], rows[is_value].astype(float)

    @property
    def cell_of_row(self) -> Places:
        """Each row's place among the cells. That of a null is past their end."""
        return self._counted[1]

    @cached_property
    def totals(self) -> Floats:
        """The rows of each level, in all periods together."""
        _, levels, rows = self.cells
        return np.bincount(levels, rows).astype(float)

    @cached_property
    def present(self) -> Floats:
        """How many rows of each period are not null."""
        return self.rows_where(np.ones(len(self.totals)))

    @cached_property
    def rows_per_draw(self) -> float:
        """How many rows are worth one independent draw, as when a chain's shops share a price.

        Two periods of independent rows differ in their values' shares by an amount that is known.
        Where rows share values, periods differ as much as periods of fewer rows would.
        """
        periods, levels, rows = self.cells
        shares = rows / self.present[periods]
        keys = periods * len(self.totals) + levels
        earlier = np.searchsorted(keys, keys - len(self.totals))
        shares_before = shares[earlier] * (keys[earlier] == keys - len(self.totals))
        within, across = (
            np.bincount(periods, shares * each, len(self.present))[:-1]
            for each in (shares, shares_before)
        )
        # The chances that two rows agree: in one period, and in one period and the next.
        distance = within[1:] + within[:-1] - 2 * across[1:]
        by_chance = (1 - across[1:]) * (1 / self.present[1:-1] + 1 / self.present[:-2])
        ratios = (distance / by_chance)[np.isfinite(by_chance) & (across[1:] < 1 - 1e-9)]
        return (
            max(float(np.quantile(ratios, 0.75, method="lower")) / _UPPER_QUARTILE, 1)
            if len(ratios)
            else 1.0
        )

    @cached_property
    def is_discrete(self) -> bool:
        """Whether its values are labels, or a yes and a no."""
        return bool(self.column.is_category or np.count_nonzero(self.column.reference_counts) <= 2)

    @cached_property
    def is_sparse(self) -> bool:
        """Whether nearly all of its rows are null or hold one value, as with rain."""
        return bool(self.totals.sum() - self.totals.max() < SPARSE * len(self.values))

    def rows_where(self, is_chosen: Any) -> Floats:
        """For each period, its rows in the levels that this mask picks."""
        periods, levels, rows = self.cells
        return np.bincount(periods, rows * is_chosen[levels], self.periods[-1] + 1).astype(float)

    def counts(self, cell_of_level: Places, width: int) -> Floats:
        """Periods by cells. A level whose cell is `width` is left out."""
        periods, levels, rows = self.cells
        size = len(self.present) * (width + 1)
        counts = np.bincount(periods * (width + 1) + cell_of_level[levels], rows, size)
        return counts.reshape(-1, width + 1)[:, :-1].astype(float)

    def counts_of(self, chosen: Places) -> Floats:
        """Periods by these levels."""
        cell_of_level = np.full(len(self.totals), len(chosen))
        cell_of_level[chosen] = np.arange(len(chosen))
        return self.counts(cell_of_level, len(chosen))

    def commonest(self, count: int) -> Places:
        return np.argsort(-self.totals, kind="stable")[:count]

    def quantiles(self, shares: Sequence[float] | Floats, among: Any = None) -> Floats:
        """Periods by shares, in the column's own units. `among` masks the levels to count."""
        _, levels, rows = self.cells
        sizes = self.present if among is None else self.rows_where(among)
        below = (rows if among is None else rows * among[levels]).cumsum()
        sizes = sizes[:, None]
        ranks = np.clip(sizes * shares, 0.5, sizes - 0.5) + sizes.cumsum()[:, None] - sizes
        found = levels[np.searchsorted(below, ranks).clip(max=len(levels) - 1)]
        return np.where(sizes > 0, self.column.kind.original(self.levels[0])[found], np.nan)

    def family_of(self, counts: Floats, least: float, **more: Any) -> Family:
        """These counts as shares of each period's values, allowing for rows that share a value."""
        family = of_shares(counts, self.present, least, since=self.since, **more)
        return replace(family, chance=family.chance * self.rows_per_draw)

    def holding(self, value: float) -> Floats:
        """1 in the scene's rows that hold the value, and NaN in those that are null."""
        return np.where(np.isnan(self.values), np.nan, self.values == value)

    def show(self, value: float) -> str:
        return self.column.kind.show(value)

    def where(self, test: Test, *values: float) -> Selector | None:
        """Its rows that pass a test on these of its values. None where no rule can say that."""
        condition = None if self.part else condition_on(self.column, test, values)
        return None if condition is None else (condition,)


def shares_of(column: Column) -> tuple[Floats, Floats]:
    """Of each of the column's distinct values, before and now."""
    before, now = column.reference_counts, column.incoming_counts
    return before / max(before.sum(), 1), now / max(now.sum(), 1)
