"""Split a table by the values of one column, so that each part has enough rows to be judged.

A uniform sample of a large table holds few rows of a small segment. Such a segment gets a sample
of its own, at the cost of two more passes over the table.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from shiftguard._core.arrays import Hashes, Places
from shiftguard._sources.base import joined
from shiftguard._table.reading.sampling import Sampler, in_order, rows_with
from shiftguard._table.reading.side import Side
from shiftguard._table.values.cells import read_as_text

#: A segment's value as text, so that 1 and 1.0 are one segment. None stands for null.
Name = str | None

#: A segment with fewer rows than this in the table's sample is drawn again, up to this size.
_OWN_SAMPLE_ROWS = 1_000


def positions_by_segment(column: pd.Series) -> dict[Name, Places]:
    cells = read_as_text(column)
    label_codes, names = pd.factorize(cells.labels)
    codes = np.append(label_codes, len(names))[cells.places]
    ends = np.bincount(codes, minlength=len(names) + 1).cumsum()
    parts = np.split(np.argsort(codes, kind="stable"), ends[:-1])
    return {name: rows for name, rows in zip([*names, None], parts, strict=True) if len(rows)}


def split(
    side: Side, sample: pd.DataFrame, column: str, names: Collection[Name], sampler: Sampler
) -> tuple[dict[Name, pd.DataFrame], Counter[Name]]:
    """For each of `names` that the table holds: a sample of its rows, and how many it has."""
    positions = positions_by_segment(sample[column])
    frames = {name: sample.take(rows) for name, rows in positions.items() if name in names}
    if len(sample) == side.rows:
        return frames, Counter({name: len(frame) for name, frame in frames.items()})

    sampler = replace(sampler, size=min(sampler.size, _OWN_SAMPLE_ROWS))
    thin = {name for name in names if len(positions.get(name, ())) < sampler.size}
    counts: Counter[Name] = Counter()
    prints: dict[Name, list[Hashes]] = defaultdict(list)
    for found, hashed in side.map(partial(_census, column, set(names), thin, sampler)):
        counts.update(found)
        for name, more in hashed.items():
            prints[name].append(more)
    chosen = {
        name: sampler.choose([np.unique(np.concatenate(parts), return_counts=True)])[0]
        for name, parts in prints.items()
    }
    if chosen:
        wanted = pd.Index(np.unique(np.concatenate(list(chosen.values()))))
        rows = joined(list(side.map(partial(rows_with, wanted, sampler=sampler))))
        frames |= {name: in_order(drawn, rows) for name, drawn in chosen.items()}
    return frames, counts


def _census(
    column: str, names: set[Name], thin: set[Name], sampler: Sampler, chunk: pd.DataFrame
) -> tuple[dict[Name, int], dict[Name, Hashes]]:
    """A chunk's count of each segment, and the fingerprints of the rows of the thin ones."""
    positions = positions_by_segment(chunk[column])
    counts = {name: len(rows) for name, rows in positions.items() if name in names}
    hashed = thin & positions.keys()
    if not hashed:
        return counts, {}
    prints = sampler.fingerprints(chunk)
    return counts, {name: prints[positions[name]] for name in hashed}
