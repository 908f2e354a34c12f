"""What a gate holds back, and what lets a period in again."""

import pandas as pd
import pytest

import shiftguard as sg
from shiftguard._gate.recording import record_answer
from tests.gate.weeks import (
    ROWS,
    codes,
    gate_in,
    orders,
    recorded,
    start,
    week_of,
    weeks_in,
    with_sentinel,
)

TABLE = orders(24)
BROKEN = with_sentinel(TABLE, [8])


def test_a_period_is_compared_with_just_the_window_before_it(tmp_path):
    report = gate_in(tmp_path).check(TABLE, start(10))
    assert report.holds()
    assert (report.reference_rows, report.incoming_rows) == (8 * ROWS, ROWS)
    assert sg.Report.load(report.metadata["report_folder"]).verdict == report.verdict
    rows, weights = gate_in(tmp_path).training_rows(TABLE)
    pd.testing.assert_frame_equal(rows, TABLE[2 * ROWS : 11 * ROWS])
    assert weights.index.equals(rows.index)
    assert weights.mean() == pytest.approx(1)


@pytest.mark.slow
def test_a_fault_that_outlasts_the_window_never_becomes_ordinary_and_a_mended_source_recovers(
    tmp_path,
):
    table = with_sentinel(TABLE, range(8, 18), every=20)
    reports = [gate_in(tmp_path).check(table, start(week)) for week in range(8, 18)]
    assert not any(report.holds() for report in reports)
    assert "fault_since" not in reports[0].metadata
    assert reports[-1].metadata["fault_since"] == "2024-02-26"
    assert "since 2024-02-26: 10 periods in a row" in str(reports[-1])
    assert reports[-1].reference_rows == 6 * ROWS
    with pytest.raises(sg.InputError, match=r"did not hold.*price"):
        gate_in(tmp_path).training_rows(table)

    assert gate_in(tmp_path).check(table, start(18)).holds()
    assert weeks_in(gate_in(tmp_path).training_rows(table)[0]) == [2, 3, 4, 5, 6, 7, 18]


def test_a_mended_period_returns_once_a_check_of_it_holds(tmp_path):
    gate = gate_in(tmp_path)
    assert not gate.check(BROKEN, start(8)).holds()
    assert gate.check(BROKEN, start(9)).reference_rows == 7 * ROWS
    assert gate.check(TABLE, start(8)).holds()
    assert 8 in weeks_in(gate.training_rows(TABLE, start(9))[0])


def test_an_allowed_period_is_used_and_a_retry_does_not_ask_again(tmp_path):
    gate = gate_in(tmp_path)
    gate.check(BROKEN, start(8))
    assert gate.allow(start(8), reason="Refunds.", by="on call").holds()
    assert weeks_in(gate.training_rows(BROKEN)[0]) == list(range(9))
    retried = gate.check(BROKEN, start(8))
    assert (retried.verdict.action, retried.override.by) == ("block", "on call")


def test_an_answer_does_not_cover_other_rows(tmp_path):
    gate = gate_in(tmp_path)
    gate.check(BROKEN, start(8))
    gate.allow(start(8), reason="Refunds.")
    worse = with_sentinel(TABLE, [8], every=2)
    with pytest.raises(sg.InputError, match="did not hold"):
        gate.training_rows(worse)
    assert not gate.check(worse, start(8)).holds()


def test_an_answer_given_to_the_run_by_an_adapter_counts(tmp_path):
    gate = gate_in(tmp_path)
    report = gate.check(BROKEN, start(8), run_id="manual/../1", metadata={"dag_id": "orders"})
    assert report.metadata["dag_id"] == "orders"
    assert len(list((tmp_path / "runs").iterdir())) == 1
    record_answer(tmp_path / "history", "allowed", run_id="manual/../1", reason="Refunds.")
    assert 8 in weeks_in(gate.training_rows(BROKEN)[0])


def test_a_rejected_period_stays_out_through_a_retry_until_it_is_allowed(tmp_path):
    gate = gate_in(tmp_path)
    assert gate.check(TABLE, start(8)).holds()
    gate.reject(start(8), reason="Test orders.")
    gate.reject(start(5), reason="From before the gate.")
    assert codes(gate.check(TABLE, start(8)))[0] == "rejected"
    gate.check(TABLE, start(9))
    assert weeks_in(gate.training_rows(TABLE)[0]) == [1, 2, 3, 4, 6, 7, 9]
    for week in (5, 8):
        gate.allow(start(week), reason="It was sound after all.")
    assert weeks_in(gate.training_rows(TABLE)[0]) == list(range(1, 10))


def test_a_skipped_run_is_checked_before_its_rows_are_used(tmp_path):
    gate, table = gate_in(tmp_path), with_sentinel(TABLE, [10])
    gate.check(table, start(8))
    report = gate.check(table, start(11))
    assert report.holds()
    assert "Blocked: 2024-03-11" in report.warnings[0]
    assert "2024-03-11 stay out" in report.verdict.notices[0].message
    assert recorded(tmp_path) == ["2024-02-26", "2024-03-04", "2024-03-11", "2024-03-18"]
    assert weeks_in(gate.training_rows(table)[0]) == [3, 4, 5, 6, 7, 8, 9, 11]


@pytest.mark.parametrize("order", [(11, 8, 10), (9, 11, 8)])
def test_backfills_in_any_order_end_in_the_same_training_rows(tmp_path, order):
    gate, table = gate_in(tmp_path), with_sentinel(TABLE, [10], every=20)
    for week in order:
        gate.check(table, start(week))
    assert weeks_in(gate.training_rows(table)[0]) == [3, 4, 5, 6, 7, 8, 9, 11]


@pytest.mark.parametrize("week", [5, 8, 9])
@pytest.mark.slow
def test_late_rows_are_checked_before_they_are_trained_on(tmp_path, week):
    gate = gate_in(tmp_path)
    gate.check(TABLE, start(8))
    gate.check(TABLE, start(9))
    late = TABLE[week_of(TABLE) == week][::10].assign(id=lambda rows: rows["id"] + len(TABLE))
    sound = pd.concat([TABLE, late.assign(size=-late["size"])], ignore_index=True)
    assert len(gate.training_rows(sound)[0]) == 9 * ROWS + len(late)

    broken = pd.concat([TABLE, late[1:].assign(price=-9999)], ignore_index=True)
    if week == 9:
        with pytest.raises(sg.InputError, match="did not hold"):
            gate.training_rows(broken)
    else:
        assert week not in weeks_in(gate.training_rows(broken)[0])


def test_an_empty_period_blocks_and_is_checked_again_when_its_rows_come(tmp_path):
    gate = gate_in(tmp_path)
    assert "too_few_rows" in codes(gate.check(TABLE[: 8 * ROWS], start(8)))
    gate.check(TABLE, start(9))
    assert 8 in weeks_in(gate.training_rows(TABLE)[0])


def test_a_new_table_builds_its_reference_from_periods_that_could_not_be_judged(tmp_path):
    gate = gate_in(tmp_path, target="returned", label_delay="7D")
    assert "too_few_rows" in codes(gate.check(TABLE, start(0)))
    assert gate.check(TABLE, start(1)).holds()
    assert gate.check(TABLE, start(2)).holds()
    assert weeks_in(gate.training_rows(TABLE)[0]) == [0, 1]


def test_a_column_that_is_dropped_from_the_table_is_asked_about_once(tmp_path):
    gate, narrower = gate_in(tmp_path), TABLE.drop(columns="shop")
    gate.check(TABLE, start(8))
    reason = gate.check(narrower, start(9)).verdict.reasons[0]
    assert (reason.code, reason.columns) == ("missing_column", ("shop",))
    gate.allow(start(9), reason="The shops were merged.")
    assert gate.check(narrower, start(10)).holds()


@pytest.mark.parametrize("broken", [{9, 10, 12, 13}, set()])
@pytest.mark.slow
def test_a_backfill_that_finds_a_fault_reopens_the_periods_that_held_against_it(tmp_path, broken):
    gate, table = gate_in(tmp_path), with_sentinel(TABLE, broken, every=20)
    gate.check(table, start(13))
    for week in (8, 14):
        assert gate.check(table, start(week)).holds()
    assert (
        set(weeks_in(gate.training_rows(table)[0])) == set(range(4 if broken else 6, 15)) - broken
    )
