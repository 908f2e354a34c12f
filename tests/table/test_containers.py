"""The same rows give the same verdict, whatever holds them."""

import json
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import shiftguard as sg

pl = pytest.importorskip("polars")
pytest.importorskip("sqlalchemy")

ROWS = 300
#: Each column's cells, from a generator and how far the batch has moved.
COLUMNS = {
    "amount": lambda rng, by: rng.lognormal(3 + by, 1, ROWS).round(2),
    "count": lambda rng, by: rng.poisson(3 + by, ROWS),
    "gap": lambda rng, by: np.where(rng.random(ROWS) < 0.1 + by / 4, np.nan, rng.random(ROWS)),
    "city": lambda rng, by: rng.choice(["Paris", "Zürich", "A, B", "Oslo"][: 3 + (by > 1)], ROWS),
    "zip": lambda rng, by: rng.choice(["007", "012", "345"], ROWS),
    "member": lambda rng, by: rng.random(ROWS) < 0.3 + by / 4,
    "seen": lambda rng, by: pd.to_datetime(rng.integers(1.6e9, 1.7e9, ROWS), unit="s"),
    "order": lambda rng, by: [f"A-{number:08x}" for number in rng.integers(2**32, size=ROWS)],
    "embedding": lambda rng, by: list(map(json.dumps, rng.normal(by, 1, (ROWS, 6)).tolist())),
}


def in_sqlite(frame, path):
    with closing(sqlite3.connect(path)) as connection:
        frame.to_sql("batch", connection, index=False)
    return f"sqlite:///{path}#batch"


def in_file(frame, path):
    (frame.to_csv if path.suffix == ".csv" else frame.to_parquet)(path, index=False)
    return path


CONTAINERS = {
    "polars": lambda frame, path: pl.from_pandas(frame),
    "parquet": lambda frame, path: in_file(frame, path.with_suffix(".parquet")),
    "csv": lambda frame, path: in_file(frame, path.with_suffix(".csv")),
    "sql": in_sqlite,
}


def verdict(reference, incoming):
    verdict = sg.compare(reference, incoming).verdict
    return verdict.action, [(reason.code, reason.columns) for reason in verdict.reasons]


@pytest.mark.slow
@settings(max_examples=6)
@example(names={"embedding"}, by=2, shouts=False, seed=0)
@example(names=set(COLUMNS), by=0, shouts=True, seed=0)
@given(
    names=st.sets(st.sampled_from(list(COLUMNS)), min_size=2),
    by=st.sampled_from([0, 0.5, 2]),
    shouts=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_the_container_never_changes_the_verdict(tmp_path_factory, names, by, shouts, seed):
    rng = np.random.default_rng(seed)
    reference, incoming = (
        pd.DataFrame({name: COLUMNS[name](rng, move) for name in sorted(names)}) for move in (0, by)
    )
    expected = verdict(reference, incoming)
    if shouts:
        incoming = incoming.rename(columns=str.upper)
        assert verdict(reference, incoming) == expected
    for name, store in CONTAINERS.items():
        folder = tmp_path_factory.mktemp(name)
        stored = store(reference, folder / "reference"), store(incoming, folder / "incoming")
        assert verdict(*stored) == expected, name
        assert verdict(reference, stored[1]) == expected, name


def test_embeddings_held_as_text_are_compared():
    rng = np.random.default_rng(0)
    sides = [pd.DataFrame({"embedding": COLUMNS["embedding"](rng, by)}) for by in (0, 2)]
    assert sg.compare(*sides).shift.auc.value > 0.95
