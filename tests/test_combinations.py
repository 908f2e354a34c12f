"""Seeded combinations of options, kinds of column, flaws and containers.

Each seed draws one call. To run other seeds, set `SHIFTGUARD_CASES` to a range such as 1000:3000.
"""

import os
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

import shiftguard as sg
from tests.sources.stores import stored

SEEDS = range(*map(int, os.environ.get("SHIFTGUARD_CASES", "0:36").split(":")))
#: These draw rare cases: a chart of infinite values, labels with no past, records as a key, and a
#: target that is also ignored.
HARD_SEEDS = [1426, 1523, 1727, 3244]
WORDS = np.array(["late", "parcel", "refund", "broken", "thanks", "order", "lost", "price", "box"])


def prose(random, count):
    return [" ".join(random.choice(WORDS, random.integers(6, 14))) for _ in range(count)]


#: Each gives a column from a generator and one number per row, which shifts in the batch.
PLAIN_COLUMNS = {
    "real": lambda random, x: x,
    "float32": lambda random, x: (x * 1e4).astype("float32"),
    "count": lambda random, x: random.poisson(np.exp(x / 2)),
    "nullable": lambda random, x: pd.array(np.where(x > 1, None, (9 * x).astype(int)), "Int64"),
    "huge": lambda random, x: x * 1e300,
    "infinite": lambda random, x: np.where(x > 1.5, np.inf, x),
    "flag": lambda random, x: x > 0,
    "word": lambda random, x: WORDS[np.digitize(x, [-1, 0, 1])],
    "category": lambda random, x: pd.Categorical(WORDS[np.digitize(x, [0, 2])]),
    "code": lambda random, x: [f"{code:04}" for code in random.integers(0, 12, len(x))],
    "money": lambda random, x: [f"${1000 * (each + 5):,.2f}" for each in x],
    "dashes": lambda random, x: ["-" if each < -1.8 else f"{each:.2f}" for each in x],
    "constant": lambda random, x: np.ones(len(x)),
    "empty": lambda random, x: np.full(len(x), np.nan),
    "sparse": lambda random, x: np.where(random.random(len(x)) < 0.97, np.nan, x),
    "uuid": lambda random, x: [random.bytes(8).hex() for _ in x],
    "long id": lambda random, x: random.integers(2**60, 2**62, len(x)),
    "born": lambda random, x: pd.Timestamp("1990") + pd.to_timedelta((900 * x).round(), "D"),
    "clock": lambda random, x: [f"{int(12 + 3 * each) % 24:02}:30" for each in x],
    "prose": lambda random, x: prose(random, len(x)),
}
#: Text files and SQLite cannot hold these.
TYPED_COLUMNS = {
    "decimal": lambda random, x: [Decimal(f"{each:.2f}") for each in x],
    "wait": lambda random, x: pd.to_timedelta((60 * x).round(), "s"),
    "vector": lambda random, x: list(x[:, None] + random.normal(size=(len(x), 4))),
    "tags": lambda random, x: [WORDS[: int(abs(each) * 2)].tolist() for each in x],
    "record": lambda random, x: [{"size": each, "new": bool(each > 0)} for each in x],
}
TIMES = [
    lambda days: days,
    lambda days: days.dt.tz_localize("UTC").dt.tz_convert("America/New_York"),
    lambda days: days.dt.date,
    lambda days: days.dt.strftime("%Y-%m-%d"),
    lambda days: days.dt.strftime("%d/%m/%Y"),
    lambda days: days.dt.strftime("%G-W%V"),
    lambda days: days.dt.strftime("%Y%m%d").astype(int),
    lambda days: days.dt.day_of_year.replace(9, np.inf),
]
TARGETS = [
    lambda score: score > 0,
    lambda score: (score > 2.5).astype(int),
    lambda score: WORDS[np.digitize(score, [-1, 1])],
    lambda score: np.where(np.arange(len(score)) % 3, score > 0, np.nan),
    lambda score: score,
]
FLAWS = [
    lambda batch, name: batch.drop(columns=name),
    lambda batch, name: batch.assign(**{name: None}),
    lambda batch, name: batch.assign(**{name: "oops"}),
    lambda batch, name: batch.assign(**{name: -9999}),
    lambda batch, name: batch.assign(**{name: batch[name].where(batch.index % 4 > 0)}),
    lambda batch, name: batch.assign(**{name: batch[name].iloc[[0] * len(batch)].array}),
    lambda batch, name: pd.concat([batch, batch], ignore_index=True),
    lambda batch, name: batch.head(0),
    lambda batch, name: batch.head(12),
]
TYPED_CONTAINERS = ["pandas", "pandas", "polars", "arrow", "parquet"]
PLAIN_CONTAINERS = [*TYPED_CONTAINERS, "csv", "csv", "jsonl", "sqlite"]


def draw_call(seed):
    """Both tables, a container for each, and the options."""
    random = np.random.default_rng(seed)

    def pick(choices):
        return choices[random.integers(len(choices))]

    def chance(share):
        return random.random() < share

    is_typed = chance(0.4)
    makers = PLAIN_COLUMNS | (TYPED_COLUMNS if is_typed else {})
    names = [str(name) for name in random.choice(list(makers), random.integers(1, 6), False)]
    weeks, per_week = pick([2, 8, 12]), pick([30, 70, 140])
    rows, shift = (weeks + 1) * per_week, pick([0, 0, 0.5, 3])
    is_new = np.arange(rows) >= weeks * per_week
    x = random.normal(size=(len(names), rows)) + shift * is_new
    table = pd.DataFrame({name: makers[name](random, x[n]) for n, name in enumerate(names)})
    options = {"seed": seed}

    def add(option, values):
        table[f"the {option}"], options[option] = values, f"the {option}"

    if chance(0.6):
        days = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(rows) * 7 // per_week, "D")
        add("time", pick(TIMES)(pd.Series(days)))
        options["every"] = pick([None, None, "7D", "W", 50])
    if chance(0.6):
        target = pick(TARGETS)
        add("target", target(x[0] + random.normal(size=rows)))
        if chance(0.2):
            add("prediction", target(x[0]))
        elif chance(0.15):
            is_real = target is TARGETS[-1]
            kind = HistGradientBoostingRegressor if is_real else HistGradientBoostingClassifier
            options["model"] = kind(max_iter=3)
        options["assume"] = pick([None, None, "covariate", "label"])
    roles = {
        "key": np.arange(rows),
        "group": np.arange(rows) // pick([2, 10]),
        "segment": random.choice(["north", "south", "isle"], rows, p=[0.6, 0.37, 0.03]),
        "sample_weight": random.choice([0, 1, 2.5], rows),
    }
    for option, values in roles.items():
        if chance(0.2):
            add(option, values)
    for option in ("ignore", "categorical", "text", "key", "group", "segment"):
        if chance(0.06):  # Any column, even one that another option names.
            options[option] = pick(list(table.columns))
    options["max_rows"] = pick([100_000, 100_000, 200])
    options["policy"] = pick([None, None, sg.Policy(max_faulty=0.3)])

    reference, batch = table[~is_new], table[is_new].reset_index(drop=True)
    if "target" in options and chance(0.4):
        batch = batch.drop(columns=options["target"])
    if chance(0.35):
        batch = pick(FLAWS)(batch, pick(list(batch.columns)))
    containers = TYPED_CONTAINERS if is_typed else PLAIN_CONTAINERS
    return (reference, batch), (pick(containers), pick(containers)), options


def held(frame, container, path):
    if container == "pandas" or frame.columns.empty:
        return frame
    if container == "polars":
        return pytest.importorskip("polars").from_arrow(pa.table(frame))
    return stored(frame, container, path, None)


@pytest.mark.parametrize("seed", sorted({*SEEDS, *HARD_SEEDS}))
def test_any_call_gives_a_report_that_holds_together_or_says_why_not(seed, tmp_path):
    frames, containers, options = draw_call(seed)
    reference, batch = map(held, frames, containers, [tmp_path / "old", tmp_path / "new"])
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        try:
            report = sg.compare(reference, batch, **options)
        except sg.ShiftguardError as error:
            assert str(error).endswith((".", "?"))
            return
        report.save(tmp_path / "report")
        loaded = sg.Report.load(tmp_path / "report")
        assert loaded.to_dict() == report.to_dict()
        assert str(loaded) == str(report)
        if report.weights is not None:
            for weights in (report.weights, loaded.weights):
                found = weights.for_rows(reference)
                np.testing.assert_allclose(found, report.weights.sample_weight, rtol=1e-4)
