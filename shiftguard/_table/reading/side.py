"""One table of a comparison: its source, how its chunks are read, and its passes over the rows.

Every pass reads through one `Recipe`, so the sample and the streamed rows are typed alike. A pass
that finds another number of rows raises SourceError.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from shiftguard._core.arrays import Array, Floats
from shiftguard._core.errors import SourceError
from shiftguard._sources.base import Chunks, Source, joined
from shiftguard._sources.frames import PandasSource
from shiftguard._table.reading.sampling import Sampler, draw
from shiftguard._table.values.cells import read_cells
from shiftguard._table.values.spellings import Reading

T = TypeVar("T")
Totals = Floats
#: Gives named columns of values for the rows of a chunk, and totals that add up over chunks.
Score = Callable[[pd.DataFrame], tuple[Mapping[str, Array], Totals]]
#: Gives, from the totals of the whole table, the number that each column is divided by.
Divisors = Callable[[Totals], Mapping[str, float]]


@dataclass
class Recipe:
    """Turns a source's chunk into the rows that are compared."""

    #: {name in the source: name in the comparison}, for the columns that are kept.
    columns: dict[str, str]
    readings: dict[str, Reading] = field(default_factory=dict)
    drops_empty_rows: bool = False

    def __call__(self, chunk: pd.DataFrame) -> pd.DataFrame:
        if self.drops_empty_rows:
            chunk = chunk.dropna(how="all")
        names = [str(name) for name in chunk.columns.tolist()]
        if names != list(self.columns):
            chunk = _renamed(chunk, names)
            levels = [name for name in chunk.index.names if name in self.columns]
            labels = {n: chunk.index.get_level_values(n) for n in levels if n not in chunk.columns}
            chunk = chunk.assign(**labels).reindex(columns=list(self.columns))
        chunk = _renamed(chunk, list(self.columns.values()))
        if not self.readings:
            return chunk
        columns = {
            name: (self.readings[name](column) if name in self.readings else column).array
            for name, column in chunk.items()
        }
        return pd.DataFrame(columns, index=chunk.index, copy=False)


def _renamed(chunk: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Unlike `set_axis`, this copies no values in pandas 2 either."""
    chunk = chunk.copy(deep=False)
    if chunk.columns.tolist() != names:
        chunk.columns = names
    return chunk


@dataclass(frozen=True, eq=False)
class Scored:
    #: {name: a Series}. On Spark, every name gives the one frame that holds all the columns.
    values: Any
    keys: Any
    totals: Totals


class Side:
    """A table of up to `most` rows is read once and held. A larger one is read for each pass.

    A table that is sampled in its database is, from here on, just that sample. With `most` at 0
    or infinite, no sample is wanted, and the whole table is read.
    """

    def __init__(
        self, source: Source, most: float = math.inf, unused: Collection[str] = ()
    ) -> None:
        self.source = source = source.sampled(int(most)) if 0 < most < math.inf else source
        self._unused = unused
        if isinstance(source, PandasSource):
            source.require_unicode(unused)
        self._held: list[pd.DataFrame] | None = None
        #: Known once the sample is drawn.
        self.rows = 0
        #: {column: a cell that is not a number}, which the sample may lack.
        self.words: dict[str, str] = {}
        first = self._read_first(most)
        self.head = next((chunk for chunk in first if len(chunk)), first[0]).head(100)
        names = [str(name) for chunk in first for name in chunk.columns.tolist()]
        if self._held is None:
            self.head = self.head.copy()  # A view would keep its whole chunk in memory.
            names = source.all_columns() or names
        self.recipe = Recipe({name: name for name in names})

    @property
    def columns(self) -> list[str]:
        return list(self.recipe.columns.values())

    @property
    def population(self) -> int:
        """The table's own number of rows, which exceeds `rows` if its database sampled it."""
        return max(self.source.population or 0, self.rows)

    def chunks(self) -> Chunks:
        return (self.recipe(chunk) for chunk in self._held or self._read())

    def whole(self) -> pd.DataFrame:
        return joined(list(self.chunks()))

    def map(self, function: Callable[[pd.DataFrame], T]) -> Iterator[T]:
        """Apply a function to each chunk, where the chunk lives."""
        return map(function, self.chunks())

    def sample(self, sampler: Sampler) -> pd.DataFrame:
        """Every row in its order, or a uniform sample where there are too many."""
        if self._held is not None:
            frame = self.whole()
            self.rows = len(frame)
        else:
            frame, self.rows = draw(self.chunks, sampler)
            if self.rows <= sampler.size:  # It was over the limit only by its empty rows.
                frame = self.whole()
        if len(frame) != min(self.rows, sampler.size):
            raise self.changed()
        return frame

    def needs_scoring(self, sample: pd.DataFrame) -> bool:
        """Whether per-row results on the sample fall short of those that the user is owed."""
        return self.rows > len(sample)

    def apply(self, name: str, function: Callable[[pd.DataFrame], Floats]) -> Any:
        """A number for each row, on the table's index. It needs no sample to have been drawn."""
        chunks = (chunk for chunk in self.chunks() if len(chunk))
        parts = [pd.Series(function(chunk), chunk.index, name=name) for chunk in chunks]
        return pd.concat(parts) if parts else pd.Series(name=name, dtype=np.float64)

    def score(
        self,
        name: str,
        score: Callable[[pd.DataFrame], tuple[Array, Totals]],
        key: str | None,
    ) -> Scored:
        """`score_columns` for one column, which is then the result's `values`."""

        def named(chunk: pd.DataFrame) -> tuple[dict[str, Array], Totals]:
            values, totals = score(chunk)
            return {name: values}, totals

        scored = self.score_columns(named, key)
        return replace(scored, values=scored.values[name])

    def score_columns(
        self, score: Score, key: str | None, divisors: Divisors | None = None
    ) -> Scored:
        """Per-row results for every row of the table, in one pass after the sample is drawn."""
        columns: dict[str, Array] = {}
        totals: Any = 0
        labels, keys, done = _Growing(), _Growing(), 0
        for chunk in filter(len, self.chunks()):
            if done + len(chunk) > self.rows:
                raise self.changed()
            scores, more = score(chunk)
            columns = columns or {n: np.empty(self.rows, part.dtype) for n, part in scores.items()}
            for name, part in scores.items():
                columns[name][done : done + len(chunk)] = part
            totals, done = totals + more, done + len(chunk)
            labels.add(chunk.index)
            if key is not None:
                keys.add(pd.Index(chunk[key].array, name=key))
        if done < self.rows:
            raise self.changed()
        for name, divisor in (divisors(totals) if divisors else {}).items():
            columns[name] /= divisor
        index = labels.whole()
        return Scored(
            {n: pd.Series(column, index, name=n, copy=False) for n, column in columns.items()},
            None if key is None else pd.Series(keys.whole().array, index, name=key, copy=False),
            totals,
        )

    def keep(self, names: Collection[str]) -> None:
        self.recipe.columns = {old: new for old, new in self.recipe.columns.items() if new in names}

    def changed(self) -> SourceError:
        return SourceError(
            f"The rows of {self.source.name} changed while they were being read. Try again, or "
            "name rows that stay as they are, such as a closed range of dates."
        )

    def _read(self) -> Chunks:
        """Unused columns keep only their names: they may be images or documents."""
        with closing(self.source.chunks()) as chunks:
            for chunk in chunks:
                unused = [name for name in self._unused if name in chunk.columns]
                yield chunk.drop(columns=unused).reindex(columns=chunk.columns) if unused else chunk

    def _read_first(self, most: float) -> list[pd.DataFrame]:
        if isinstance(self.source, PandasSource) and len(self.source.frame) <= most:
            self._held = [self.source.frame]
            return self._held
        first, rows = [], 0
        with closing(self._read()) as chunks:
            for chunk in chunks:
                if rows == 0 and most < math.inf:
                    # A cell that is past a limit is refused before a pass over the table.
                    for position in np.flatnonzero(chunk.dtypes == "object"):
                        read_cells(chunk.iloc[:1, position])
                first.append(chunk)
                rows += len(chunk)
                if rows > most:
                    return first
        self._held = [chunk for chunk in first if len(chunk)] or first
        return first


class _Growing:
    """Gathers labels a chunk at a time. Plain numbers share one buffer, and so are held once."""

    def __init__(self) -> None:
        self._numbers, self._name = bytearray(), None
        self._others: list[pd.Index] = []

    def add(self, part: pd.Index) -> None:
        self._name = part.name
        if type(part) is pd.Index and part.dtype == np.int64 and not self._others:
            self._numbers += part.to_numpy().tobytes()
        else:
            self._others.append(part)

    def whole(self) -> pd.Index:
        numbers = pd.Index(np.frombuffer(self._numbers, np.int64), name=self._name, copy=False)
        first, *rest = filter(len, [numbers, *self._others])
        return first.append(rest) if rest else first
