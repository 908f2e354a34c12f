"""One pass over every row of the batch, for what a sample would miss: copies and wild labels."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from shiftguard._checks.scene import Census
from shiftguard._checks.signs.wild_labels import count_wild, wild_bounds
from shiftguard._compare.read import Drawn, Inputs
from shiftguard._core.arrays import Floats, Hashes, Places
from shiftguard._table.columns.prepare import Prepared
from shiftguard._table.values.hashing import fingerprints, mix

#: About how many rows' hashes are kept to count copies. All copies of a row are kept or none.
_KEPT_HASHES = 200_000


@dataclass(frozen=True, eq=False)
class Counted:
    census: Census
    reference_digest: str
    incoming_digest: str


def take_census(inputs: Inputs, prepared: Prepared) -> Counted:
    options, (reference, incoming) = inputs.options, inputs.samples
    used = [name for name in reference.columns if name not in options.ignore]
    # A second load may bring fresh ids and load times, so those do not tell rows apart.
    stamps = [n for n in used if n in (*prepared.markers, options.key) and n != options.time]
    content = [name for name in used if name not in stamps]
    before = fingerprints(reference, content)
    whole = before + fingerprints(reference, stamps)
    if len(pd.unique(before)) < len(before) / 2:  # Here only the stamps tell rows apart.
        content, before = used, whole

    target, bounds = str(options.target), None
    if inputs.has_continuous_target and target in incoming.columns:
        bounds = wild_bounds(reference[target])
    shared = [name for name in content if name in incoming]
    rate = _KEPT_HASHES / inputs.incoming.side.rows
    tally = partial(_tally, shared, rate, target, bounds)
    parts = [tally(incoming)] if inputs.incoming.is_whole else list(inputs.incoming.side.map(tally))
    kept, sums, wild = zip(*parts, strict=True)
    after = kept[0] if inputs.incoming.is_whole and rate >= 1 else fingerprints(incoming, shared)
    census = Census(
        hashes=np.append(before, after),
        batch_hashes=np.concatenate(kept),
        wild_labels=None if bounds is None else (bounds, np.sum(wild, axis=0)),
    )
    digests = _digest(inputs.reference, whole), _digest(inputs.incoming, np.concatenate(sums))
    return Counted(census, *digests)


def _tally(
    columns: list[str],
    rate: float,
    target: str,
    bounds: Floats | None,
    chunk: pd.DataFrame,
) -> tuple[Hashes, Hashes, Places]:
    hashes = fingerprints(chunk, columns)
    kept = hashes if rate >= 1 else hashes[mix(hashes, 1) / 2.0**64 < rate]
    wild = np.zeros(0, np.intp) if bounds is None else count_wild(bounds, chunk[target])
    return kept, hashes.sum(keepdims=True), wild


def _digest(drawn: Drawn, hashes: Hashes) -> str:
    """The same for the same rows, in any order and from any container."""
    return f"{drawn.side.rows}-{int(hashes.sum()):016x}"
