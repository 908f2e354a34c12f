"""How a check speaks to the judge: what it watches, and the sign that it sees in one period."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from shiftguard._checks.feature import Feature
from shiftguard._checks.learner import Family, Floats, Mask, Scores
from shiftguard._checks.scene import Scene
from shiftguard._core.results.evidence import Evidence, PastValues
from shiftguard._core.results.faults import Mark
from shiftguard._table.kinds.column import Column, counted_column

#: A value that only faulty periods hold is still new, if it filled this share of one.
_COMMON = 0.01


@dataclass(frozen=True, eq=False)
class Sign:
    """A mark, with what `shift_or_fault.py` needs to judge it."""

    mark: Mark
    #: Larger in the scene's rows that the period has more of, and NaN where unknown. None where
    #: no choice of rows could give this sign.
    leaning: Floats | None = None
    #: Whether a change of population often looks just like this.
    is_natural: bool = False
    #: For a sign that lies between columns: those whose shift would explain it.
    between: Sequence[Feature | None] = ()
    #: Where one mistake explains the whole column: its `ColumnChange.kind`.
    kind: str | None = None
    #: Of one check's signs, that with most weight is named first. By default it is the mark's size.
    weight: float | None = None


@dataclass(frozen=True, eq=False)
class Look:
    """One period of one watch."""

    scene: Scene
    watch: Watch
    period: int
    #: None without past periods, or without statistics.
    standing: Scores | None
    #: The periods that say what is ordinary in this column.
    baseline: Mask

    @property
    def feature(self) -> Feature:
        assert self.watch.feature is not None
        return self.watch.feature

    @property
    def is_unusual(self) -> bool:
        return self.standing is not None and self.standing.is_unusual

    @property
    def place(self) -> int:
        """The statistic in which the period stands out most."""
        return self.standing.place if self.standing else 0

    @property
    def expected(self) -> float:
        """The expected value of that statistic."""
        assert self.standing is not None
        return float(self.standing.expected[self.place])

    @cached_property
    def values(self) -> Any:
        return self.scene.values_in(self.feature, self.period)

    @cached_property
    def column(self) -> Column:
        """The feature's counts, with the baseline as the reference and this period as the batch."""
        feature, scene = self.feature, self.scene
        is_batch = self.period == scene.batch
        column = feature.column
        if is_batch and self.baseline[:-1].all():
            return column
        before = feature.values[self.baseline[scene.periods]]
        if is_batch and column.is_category:
            # The whole reference also knows rare values that the scene lacks.
            periods, levels, rows = feature.cells
            is_common = (rows > _COMMON * scene.rows[periods]) & (periods < scene.batch)
            is_spoilt = np.isin(column.distinct, feature.levels[0][levels[is_common]])
            is_spoilt &= ~np.isin(column.distinct, before)
            return replace(column, reference_counts=column.reference_counts * ~is_spoilt)
        return counted_column(feature.name, column.kind, before, self.values)

    def mark(self, code: str, size: float, words: str, **more: Any) -> Mark:
        """A mark on the feature. By default it is a fault if the period is unusual."""
        feature = self.feature
        words = f"in {feature.part}, {words}" if feature.part else words
        more.setdefault("is_fault", self.is_unusual)
        if feature.role == "target":  # Broken labels always block.
            more |= {"is_certain": more["is_fault"] and not more.get("is_harmless")}
        more.update({flag: bool(more[flag]) for flag in more if flag.startswith("is_")})
        return Mark(code, feature.name, float(np.clip(size, -1e12, 1e12)), words, **more)

    def history(self, title: str, values: Floats, *, are_shares: bool = True) -> Evidence | None:
        """A measure's value in each period, for the report to draw."""
        if self.scene.past is None or self.period != self.scene.batch:
            return None
        return Evidence(past=past_values(title, values, are_shares=are_shares))


@dataclass(frozen=True, eq=False)
class Watch:
    """Something that a check follows through the periods."""

    #: Gives the signs in one period. It is called where the learner finds the period unusual.
    describe: Callable[[Look], Iterable[Sign]]
    #: None for a watch on the rows as a whole.
    feature: Feature | None = None
    family: Family | None = None
    #: The judged periods in which to call it in any case: for a rule that needs no history, or
    #: for a measure that a user may have put a limit on.
    also: Iterable[int] = ()


def if_it_stands_out(scene: Scene, feature: Feature) -> list[int]:
    """The batch, if the feature differs there at all."""
    return [scene.batch] if feature in scene.standing_out else []


def past_values(title: str, values: Floats, *, are_shares: bool) -> PastValues:
    # An infinite value is drawn at an end that leaves room to round it, and to scale an axis.
    *past, batch = np.nan_to_num(values).clip(-1e300, 1e300).round(4).tolist()
    return PastValues("", None, tuple(past), batch, title, are_shares)
