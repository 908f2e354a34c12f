"""A digest of a table's contents, to notice that it changed. It is no defence against forgery.

It does not depend on the order of columns or on how the rows fall into chunks.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


def fingerprint(chunks: Iterable[pd.DataFrame], *, ordered: bool) -> str:
    """With `ordered`, the same rows in another order count as a change."""
    import numpy as np

    from shiftguard._table.values.hashing import fingerprints, mix

    total = count = 0
    for chunk in chunks:
        named = chunk.rename(columns=str)
        rows = mix(fingerprints(named, named.columns))
        if ordered:
            rows += np.arange(count, count + len(rows), dtype=np.uint64)
            rows = mix(rows)
        total = (total + int(rows.sum())) % 2**64
        count += len(rows)
    return f"{count}-{total:016x}"
