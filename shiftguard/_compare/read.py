"""Read both tables, settle their types, and draw the rows that the models learn from.

Later steps learn from the samples alone. They go back to a `Side` only for exact counts and for
results on every row.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from shiftguard._core.options import Options
from shiftguard._core.results.findings import TableInfo
from shiftguard._sources.base import Source
from shiftguard._sources.frames import ArrowSource, PandasSource
from shiftguard._sources.opening import opened
from shiftguard._sources.spark import SparkSource
from shiftguard._table.columns.schema import check_named_columns
from shiftguard._table.reading.matching import reconcile
from shiftguard._table.reading.sampling import Sampler
from shiftguard._table.reading.side import Side
from shiftguard._table.reading.spark_side import SparkSide


@dataclass(frozen=True, eq=False)
class Drawn:
    """A table and its sample. The sample is the whole table unless that has over `max_rows`."""

    side: Side
    sample: pd.DataFrame

    @classmethod
    def of_rows(cls, rows: pd.DataFrame, population: int) -> Drawn:
        """Rows that have been read already, and stand for a table of `population` rows."""
        side = Side(PandasSource(rows))
        side.rows = len(rows)
        side.source.population = population
        return cls(side, rows)

    @property
    def is_whole(self) -> bool:
        """Whether results on the sample are the table's own, with no further pass over it."""
        return not self.side.needs_scoring(self.sample)

    @property
    def share(self) -> float:
        return len(self.sample) / self.side.population if self.side.population else 1.0

    def keys(self, options: Options) -> pd.Series | None:
        return self.sample.get(options.key) if self.is_whole else None

    def info(self, digest: str | None) -> TableInfo:
        source = self.side.source
        name = None if isinstance(source, PandasSource | ArrowSource) else source.name
        return TableInfo(name, source.version or digest)


@dataclass(frozen=True, eq=False)
class Inputs:
    reference: Drawn
    incoming: Drawn
    #: Naming their columns as the reference spells them.
    options: Options
    cautions: list[str]

    @property
    def samples(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        return self.reference.sample, self.incoming.sample

    @cached_property
    def has_continuous_target(self) -> bool:
        if self.options.target is None:
            return False
        from shiftguard._labels.target import read_target  # It loads scikit-learn.

        return read_target(self.reference.sample, self.options).is_continuous

    def tables(
        self, reference: str | None = None, incoming: str | None = None
    ) -> dict[str, TableInfo]:
        """A table that has no version of its own takes the digest that is given for it."""
        return {
            "reference": self.reference.info(reference),
            "incoming": self.incoming.info(incoming),
        }


@contextmanager
def read(reference: Any, incoming: Any, options: Options) -> Iterator[Inputs]:
    """The sources stay open for later passes until the block ends."""
    options.announce("Reading the tables")
    with opened(reference) as first, opened(incoming) as second:
        yield _draw((_side(first, options), _side(second, options)), options)


def _draw(sides: tuple[Side, Side], options: Options) -> Inputs:
    options, cautions = reconcile(*sides, options)
    # A wrong name is refused before a pass over a large table.
    heads = [side.recipe(side.head) for side in sides]
    if len(heads[0].columns):
        check_named_columns(heads[0], heads[1], options)
    used = set(sides[0].columns) - _unused(options)

    def draw(side: Side, role: str) -> Drawn:
        columns = tuple(name for name in side.columns if name in used)
        sampler = Sampler(options.max_rows, columns, salt=f"{role} {options.seed}")
        return Drawn(side, side.sample(sampler))

    drawn = draw(sides[0], "reference"), draw(sides[1], "incoming")
    if any(each.share < 1 for each in drawn):
        cautions.append(
            f"The models learned from {len(drawn[0].sample):,} reference rows and "
            f"{len(drawn[1].sample):,} incoming rows, drawn uniformly (max_rows)."
        )
    for side, role in zip(sides, ("reference", "incoming batch"), strict=True):
        if side.population > side.rows:
            cautions.append(
                f"The {role} was sampled where it lies. Every check, and every result for "
                f"single rows, covers only the {side.rows:,} drawn of its {side.population:,} rows."
            )
        cautions += side.source.notes
    if options.key is None and not all(side.source.is_ordered for side in sides):
        cautions.append("This source keeps no row order. Give key= to join per-row results back.")
    return Inputs(*drawn, options, cautions)


def _side(source: Source, options: Options) -> Side:
    kind = SparkSide if isinstance(source, SparkSource) else Side
    return kind(source, options.max_rows, _unused(options))


def _unused(options: Options) -> set[str]:
    """Ignored columns that no other option needs."""
    named = options.columns_by_option
    roles = named.keys() - {"ignore", "categorical"}
    return set(options.ignore).difference(*(named[role] for role in roles))
