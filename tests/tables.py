"""Real tables for tests, read from a folder beside the checkout when it is there."""

from pathlib import Path

import pandas as pd
import pytest

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def real_table(name):
    path = DATA / f"{name}.parquet"
    if not path.exists():
        pytest.skip(f"the public table {name} is not in ../shared/data")
    return pd.read_parquet(path)
