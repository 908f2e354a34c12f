from datetime import date
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa

from shiftguard._sources.spool import Spool


def test_a_chunk_comes_back_as_it_went_in():
    objects = {
        "text": ["a", None],
        "mixed": [1, "a"],
        "records": [{"a": 1}, {"b": [2]}],
        "vectors": [np.ones(2, "f4"), np.zeros(2, "f4")],
        "decimals": [Decimal("1.50"), None],
        "dates": [date(2024, 1, 1), None],
        "strange": [Fraction(1, 3), 1j],
        "nulls": [None, None],
    }
    chunk = pd.DataFrame({name: pd.Series(cells, dtype=object) for name, cells in objects.items()})
    chunk[7] = pd.array([2**60 + 1, None], "Int64")
    chunk["label"] = pd.Categorical(["b", None], ["c", "b"], ordered=True)
    chunk["zoned"] = pd.date_range("2024-01-01", periods=2, tz="Europe/Berlin")
    chunk["arrow"] = pd.array(["007", None], pd.ArrowDtype(pa.string()))
    chunk["single"] = np.array([0.1, np.nan], "f4")
    chunk.index = pd.Index(["x", "x"], name="row")
    spool = Spool("a test")
    numbers = [spool.add(rows) for rows in (chunk, chunk[:0], chunk[1:])]
    for number, rows in zip(numbers, (chunk, chunk[:0], chunk[1:]), strict=True):
        pd.testing.assert_frame_equal(spool.read(number), rows)
    spool.close()
