"""A Spark frame's passes over its rows. They run on the executors, which need shiftguard.

Only the sample and a few totals reach the driver. The sample is the one that any other source
would give for the same rows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from shiftguard._sources.base import to_frame
from shiftguard._sources.spark import (
    Batches,
    SparkSource,
    backticked,
    collected,
    map_batches,
    on_executors,
)
from shiftguard._table.reading.sampling import Sampler, in_order
from shiftguard._table.reading.side import Divisors, Score, Scored, Side

T = TypeVar("T")
Values = Callable[[pd.DataFrame], Mapping[str, Any]]

_PRINT = "_shiftguard_fingerprint"


class SparkSide(Side):
    source: SparkSource

    def map(self, function: Callable[[pd.DataFrame], T]) -> Iterator[T]:
        recipe = self.recipe
        return on_executors(self.source.frame, lambda batch: function(recipe(to_frame(batch))))

    def sample(self, sampler: Sampler) -> pd.DataFrame:
        self.rows = self.source.frame.count()
        if self.rows <= sampler.size:
            return self.recipe(to_frame(collected(self.source.frame)))
        printed = self._with_columns(
            {_PRINT: "long"}, lambda chunk: {_PRINT: sampler.fingerprints(chunk).view("int64")}
        )
        chosen = _chosen(printed.groupBy(_PRINT).count(), sampler)
        wanted = [(number,) for number in np.unique(chosen).view(np.int64).tolist()]
        hinted = printed.sparkSession.createDataFrame(wanted, f"{_PRINT} long").hint("broadcast")
        rows = collected(printed.join(hinted, _PRINT, "semi").dropDuplicates([_PRINT]))
        prints = pd.Index(rows[_PRINT].to_numpy().view(np.uint64))
        sample = in_order(chosen, self.recipe(to_frame(rows.drop_columns(_PRINT))).set_axis(prints))
        if len(sample) < sampler.size:
            raise self.changed()
        return sample

    def needs_scoring(self, sample: pd.DataFrame) -> bool:
        return True

    def apply(self, name: str, function: Callable[[pd.DataFrame], Any]) -> Any:
        return self._with_results({name: "double"}, lambda chunk: {name: function(chunk)})

    def score_columns(
        self, score: Score, key: str | None, divisors: Divisors | None = None
    ) -> Scored:
        def totals_of(chunk: pd.DataFrame) -> Any:
            return np.append(len(chunk), score(chunk)[1])

        totals = np.sum(list(self.map(totals_of)), axis=0)
        if np.ndim(totals) == 0 or totals[0] != self.rows:
            raise self.changed()
        by = dict(divisors(totals[1:])) if divisors else {}

        def divided(chunk: pd.DataFrame) -> dict[str, Any]:
            return {n: part / by[n] if n in by else part for n, part in score(chunk)[0].items()}

        examples = divided(self.recipe(self.head))
        kinds = {n: "boolean" if part.dtype == bool else "double" for n, part in examples.items()}
        stored = {new: old for old, new in self.recipe.columns.items()}
        keys = None if key is None else self.source.frame.select(backticked(stored[key]))
        return Scored(dict.fromkeys(kinds, self._with_results(kinds, divided)), keys, totals[1:])

    def _with_results(self, kinds: Mapping[str, str], values: Values) -> Any:
        """The user's own columns, in their own types, and then the results."""
        return self.source.restored(self._with_columns(kinds, values))

    def _with_columns(self, kinds: Mapping[str, str], values: Values) -> Any:
        """The frame with more columns. The others stay in Arrow, and so stay as they were."""
        from pyspark.sql.functions import lit

        recipe = self.recipe
        others = self.source.frame.drop(*kinds)
        schema = others.withColumns({n: lit(None).cast(kind) for n, kind in kinds.items()}).schema
        kept = others.columns

        def extend(batches: Batches) -> Batches:
            for batch in batches:
                added = values(recipe(to_frame(batch)))
                arrays = [*batch.select(kept).columns, *(pa.array(added[name]) for name in kinds)]
                yield pa.record_batch(arrays, names=[*kept, *kinds])

        return map_batches(self.source.frame, extend, schema)

    def _read_first(self, most: float) -> list[pd.DataFrame]:
        return [to_frame(collected(self.source.frame.limit(20)))]


def _chosen(census: Any, sampler: Sampler) -> Any:
    """Each partition finds its lowest ranks, and Spark picks the lowest of all."""

    def lowest(batches: Batches) -> Batches:
        prints, ranks = sampler.choose(
            (batch[0].to_numpy().view(np.uint64), batch[1].to_numpy()) for batch in batches
        )
        # Spark's integers are signed; flipping the top bit keeps the ranks' order.
        signed = (ranks ^ np.uint64(1 << 63)).view(np.int64)
        yield pa.record_batch({"print": prints.view(np.int64), "rank": signed})

    entries = census.mapInArrow(lowest, "print long, rank long")
    lowest_first = entries.orderBy("rank").limit(sampler.size)
    return collected(lowest_first).sort_by("rank")[0].to_numpy().view(np.uint64)
