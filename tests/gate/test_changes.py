"""Rows that are set aside, changes that last, and the weights of the training set."""

import numpy as np
import pandas as pd
import pytest

import shiftguard as sg
from shiftguard._monitoring.gate_status import read_gates
from tests.gate.weeks import (
    ROWS,
    from_week,
    gate_in,
    orders,
    start,
    week_of,
    weeks_in,
    with_sentinel,
)
from tests.tables import real_table

TABLE = orders(18)
LENIENT = sg.Policy(max_faulty=0.06)
SPECKLED = with_sentinel(TABLE, [8, 9, 10], every=25)


def test_quarantined_rows_stay_out_and_the_rest_of_their_period_stays_in(tmp_path):
    gate = gate_in(tmp_path, policy=LENIENT, key=None, ignore=["id", "returned"])
    first = gate.check(SPECKLED, start(8))
    assert (first.holds(), first.quarantine.rows) == (True, ROWS // 25)
    second = gate.check(SPECKLED, start(9))
    assert (second.quarantine.rows, second.reference_rows) == (ROWS // 25, 8 * ROWS - ROWS // 25)
    expected = SPECKLED[ROWS : 10 * ROWS].query("price > 0")
    pd.testing.assert_frame_equal(gate.training_rows(SPECKLED)[0], expected)


@pytest.mark.parametrize(("key", "kept"), [("id", ROWS - ROWS // 25), (None, 0)])
def test_without_values_rows_are_remembered_by_key_or_the_period_stays_out(tmp_path, key, kept):
    ignore = ["returned"] if key else ["id", "returned"]
    gate = gate_in(tmp_path, policy=LENIENT, values=False, key=key, ignore=ignore)
    report = gate.check(SPECKLED, start(8))
    assert report.holds()
    assert any("whole period" in warning for warning in report.warnings) == (key is None)
    rows, _ = gate.training_rows(SPECKLED)
    assert (week_of(rows) == 8).sum() == kept
    assert rows["price"].min() > 0
    for file in [*tmp_path.rglob("*.json"), *tmp_path.rglob("*.html")]:
        assert not any(value in file.read_text() for value in ("-9999", "-9,999", "north"))


def test_a_quarantine_that_recurs_is_open_until_it_is_accepted_as_lasting(tmp_path):
    gate = gate_in(tmp_path, policy=LENIENT)
    gate.check(SPECKLED, start(8))
    gate.check(SPECKLED, start(9))
    assert [item.state for item in read_gates(tmp_path)[0].open] == ["quarantine"]
    gate.allow(start(9), reason="It marks a gift.", lasting=True)
    assert not read_gates(tmp_path)[0].open
    report = gate.check(SPECKLED, start(10))
    assert (report.holds(), report.quarantine) == (True, None)
    rows, _ = gate.training_rows(SPECKLED)
    assert weeks_in(rows[rows["price"] < 0]) == [9, 10]


def test_a_change_of_units_is_answered_once_and_warned_of_until_the_old_rows_leave(tmp_path):
    gate, cents = gate_in(tmp_path, window="7W"), from_week(TABLE, 8, price=TABLE["price"] * 100)
    assert not gate.check(cents, start(8)).holds()
    assert not gate.check(cents, start(9)).holds()
    gate.allow(start(8), reason="Prices are in cents now.", lasting=True, old_rows="keep")
    reports = [gate.check(cents, start(week)) for week in range(10, 16)]
    assert all(report.verdict.action != "block" for report in reports)
    are_warned = [any("changed for good" in each for each in r.warnings) for r in reports]
    assert are_warned == [True] * 5 + [False]
    assert weeks_in(gate.training_rows(cents)[0]) == list(range(8, 16))


def test_another_fault_in_a_changed_column_still_blocks(tmp_path):
    gate, cents = gate_in(tmp_path), from_week(TABLE, 8, price=TABLE["price"] * 100)
    gate.check(cents, start(8))
    gate.allow(start(8), reason="Prices are in cents now.", lasting=True)
    assert gate.check(with_sentinel(cents, [9]), start(9)).verdict.reasons[0].columns == ("price",)
    assert gate.check(with_sentinel(cents, [9]), start(10)).holds()


def test_an_allow_that_is_not_lasting_makes_nothing_normal(tmp_path):
    gate, cents = gate_in(tmp_path), from_week(TABLE, 8, price=TABLE["price"] * 100)
    gate.check(cents, start(8))
    gate.allow(start(8), reason="Just this once.")
    assert not gate.check(cents, start(9)).holds()


@pytest.mark.parametrize("new", [np.nan, TABLE["size"].gt(0).map({True: "big", False: "small"})])
@pytest.mark.slow
def test_a_column_that_is_emptied_or_retyped_for_good_is_answered_once(tmp_path, new):
    from_week(TABLE.astype({"size": object}), 8, size=new).to_csv(tmp_path / "t.csv", index=False)
    gate, table = gate_in(tmp_path / "gate"), tmp_path / "t.csv"
    assert gate.check(table, start(8)).verdict.reasons[0].columns == ("size",)
    gate.allow(start(8), reason="The scale was replaced.", lasting=True, old_rows="keep")
    assert all(gate.check(table, start(week)).holds() for week in (9, 10))
    rows, _ = gate.training_rows(table)
    assert weeks_in(rows) == list(range(2, 11))
    assert rows["size"][week_of(rows) < 8].isna().all() == (new is np.nan)


@pytest.mark.slow
def test_minneapolis_gives_one_notice_about_citation_issued(tmp_path):
    stops, asked = real_table("minneapolis_stops"), []
    gate = sg.Gate(tmp_path, time="time", every="7D", window="26W", ignore="searched", n_jobs=1)
    for monday in pd.date_range("2017-06-26", periods=12, freq="7D"):
        report = gate.check(stops, monday)
        blocks = [each for each in report.verdict.reasons if each.action == "block"]
        assert not any("citation_issued" in each.columns for each in blocks)
        if any("citation_issued" in each.columns for each in report.verdict.notices):
            asked.append(monday)
            gate.allow(monday, reason="Citations are recorded from now on.", lasting=True)
    assert len(asked) == 1


@pytest.mark.parametrize("values", [True, False])
def test_window_and_batch_are_weighted_by_one_function(tmp_path, values):
    table = orders(9, rows=500).assign(worth=lambda rows: 1.0 + rows["id"] % 2)
    table = from_week(table, 8, size=table["size"] + 0.8)
    options = {"sample_weight": "worth", "time": "created", "policy": sg.Policy(max_auc=0.6)}
    report = gate_in(tmp_path / "open", **options).check(table, start(8))
    assert report.verdict.action == "reweight"
    gate = gate_in(tmp_path, values=values, **options)
    gate.check(table, start(8))
    rows, weights = gate.training_rows(table)
    ratio = weights / report.weights.for_rows(rows, weights="training")
    assert ratio.max() == pytest.approx(ratio.min())
    assert weights.sum() == pytest.approx(rows["worth"].sum())
