"""The same table gives the same verdicts and training rows from any source."""

import pandas as pd
import pytest

import shiftguard as sg
from shiftguard._gate import store
from tests.gate.weeks import ROWS, gate_in, orders, recorded, start, week_of, with_sentinel
from tests.sources.stores import KINDS, stored

TABLE = with_sentinel(orders(10, rows=ROWS), [7])
SOUND = TABLE[week_of(TABLE).isin([1, 2, 3, 4, 5, 6, 8])]


def assert_gated(table, folder):
    gate = gate_in(folder, window="7W")
    assert gate.check(table(), start(7)).verdict.reasons[0].columns == ("price",)
    assert gate.check(table(), start(8)).holds()
    rows, weights = gate.training_rows(table())
    assert weights.index.equals(rows.index)
    rows = rows.sort_values("id")
    assert rows["id"].tolist() == SOUND["id"].tolist()
    assert rows["price"].tolist() == pytest.approx(SOUND["price"].tolist())
    assert len(recorded(folder)) == 2


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_source_is_gated_alike(kind, tmp_path, request):
    def table():
        return stored(TABLE, kind, tmp_path / "orders", request.getfixturevalue)

    kept = None if kind == "arrow stream" else table()  # A stream can be read only once.
    assert_gated(table if kept is None else lambda: kept, tmp_path / "gate")


@pytest.mark.slow
def test_a_spark_frame_is_gated_alike(spark, tmp_path):
    frame = spark.createDataFrame(TABLE.assign(created=TABLE["created"].dt.tz_localize("UTC")))
    assert_gated(lambda: frame, tmp_path)


def test_rows_in_any_order_that_do_not_fit_in_memory_are_gated_alike(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "_BYTES_IN_MEMORY", 20_000)
    TABLE.sample(frac=1, random_state=0).to_parquet(tmp_path / "t.parquet", row_group_size=300)
    assert_gated(lambda: tmp_path / "t.parquet", tmp_path / "gate")


@pytest.mark.parametrize(
    "table",
    [
        TABLE.set_index("created"),
        TABLE.set_axis([0] * len(TABLE)),
        TABLE.rename(columns={"created": "Created"}),
        TABLE.assign(created=TABLE["created"].dt.strftime("%d/%m/%Y %H:%M")),
        TABLE.astype({"shop": "category"}).convert_dtypes(),
    ],
)
def test_how_a_frame_is_laid_out_does_not_matter(table, tmp_path):
    before = table.copy()
    assert_gated(lambda: table, tmp_path)
    pd.testing.assert_frame_equal(table, before)


def test_partitions_outside_the_window_are_not_read(tmp_path):
    days = TABLE.assign(created=TABLE["created"].dt.date)
    days.to_parquet(tmp_path / "orders", partition_cols=["created"], index=False)
    for day in ("2024-01-03", "2024-03-08"):
        for file in (tmp_path / "orders" / f"created={day}").iterdir():
            file.write_bytes(b"not Parquet")
    report = gate_in(tmp_path / "gate", window="6W").check(tmp_path / "orders", start(8))
    assert (report.reference_rows, report.incoming_rows) == (5 * ROWS, ROWS)  # One is broken.


def test_text_that_is_not_unicode_is_refused_by_its_columns_name(tmp_path):
    table = TABLE.assign(shop=pd.Series(["\ud83d"] * len(TABLE), dtype=object))
    with pytest.raises(sg.InputError, match=r"'shop'.*not valid Unicode"):
        gate_in(tmp_path).check(table, start(8))
