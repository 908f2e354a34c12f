"""Labels that come late: unknown until they are final, and judged when they are."""

import numpy as np
import pandas as pd
import pytest

import shiftguard as sg
from shiftguard._gate.recording import record_answer
from tests.gate.weeks import (
    ROWS,
    gate_in,
    inverted,
    orders,
    start,
    week_of,
    weeks_in,
    with_sentinel,
)

TABLE = orders(14)
INVERTED = inverted(TABLE, [8])


def late_gate(folder, **options):
    return gate_in(folder, **{"target": "returned", "label_delay": "14D", "window": "9W"} | options)


def as_of(table, week):
    """As a live table holds them: the newest labels are still 0."""
    rows = table[week_of(table) <= week]
    return rows.assign(returned=rows["returned"].mask(week_of(rows) > week - 2, 0))


def test_young_labels_are_unknown_and_those_that_just_matured_are_judged(tmp_path):
    gate, table = late_gate(tmp_path), as_of(TABLE, 10)
    report = gate.check(table, start(10))
    assert report.holds()
    assert report.performance.observed is None
    (matured,) = report.metadata["matured_labels"]
    assert (matured["period"], matured["rows"], matured["action"]) == ("2024-02-26", ROWS, "pass")
    assert matured["observed"] == pytest.approx(matured["expected"], abs=0.1)
    pd.testing.assert_frame_equal(gate.training_rows(table)[0], TABLE[ROWS : 9 * ROWS])


@pytest.mark.slow
def test_a_delay_that_ends_inside_a_period_cuts_it_there(tmp_path):
    gate = late_gate(tmp_path, label_delay="10D")
    for week in (9, 10):
        assert gate.check(TABLE, start(week)).holds()
        newest = gate.training_rows(TABLE)[0]["created"].max()
        final = start(week + 1) - pd.Timedelta(days=10)
        assert newest == TABLE["created"][TABLE["created"] < final].max()


def test_a_skipped_run_leaves_no_labels_unjudged(tmp_path):
    gate = late_gate(tmp_path)
    gate.check(TABLE, start(9))
    judged = gate.check(TABLE, start(11)).metadata["matured_labels"]
    assert [each["period"] for each in judged] == ["2024-02-26", "2024-03-04"]


def test_labels_that_never_came_block_and_return_when_they_do(tmp_path):
    gate = late_gate(tmp_path)
    unlabelled = TABLE.assign(returned=TABLE["returned"].mask(week_of(TABLE) == 8, np.nan))
    assert "2024-02-26" in gate.check(unlabelled, start(10)).verdict.reasons[0].message
    assert gate.check(TABLE, start(11)).holds()
    assert 8 in weeks_in(gate.training_rows(TABLE)[0])


@pytest.fixture
def found(tmp_path):
    """A gate whose run of week 10 has found the labels of week 8 inverted."""
    gate = late_gate(tmp_path)
    report = gate.check(INVERTED, start(10))
    assert not report.holds()
    assert "labels of 2024-02-26" in report.verdict.reasons[0].message
    return gate


@pytest.mark.slow
def test_inverted_labels_hold_back_their_own_period_and_block_one_run(found):
    with pytest.raises(sg.InputError, match="did not hold"):
        found.training_rows(INVERTED)
    assert not found.check(INVERTED, start(10)).holds()
    report = found.check(INVERTED, start(12))
    assert report.holds()
    assert report.reference_rows == 9 * ROWS
    assert weeks_in(found.training_rows(INVERTED)[0]) == [3, 4, 5, 6, 7, 9, 10]


def test_neither_allowing_the_run_nor_retrying_their_period_frees_the_labels(found):
    found.allow(start(10), reason="Train without them.")
    assert found.check(INVERTED, start(8)).holds()
    assert found.check(INVERTED, start(10)).holds()
    assert 8 not in weeks_in(found.training_rows(INVERTED)[0])


def test_rejecting_the_run_in_an_adapter_does_not_reject_its_own_sound_rows(found, tmp_path):
    record_answer(tmp_path / "history", "rejected", run_id="2024-03-11", reason="Do not train.")
    found.check(INVERTED, start(12))
    assert weeks_in(found.training_rows(INVERTED)[0]) == [3, 4, 5, 6, 7, 9, 10]


def test_letting_a_run_go_on_in_an_adapter_does_not_free_its_own_broken_labels(tmp_path):
    gate, table = late_gate(tmp_path), inverted(TABLE, [8, 10])
    gate.check(table, start(10))
    report = gate.check(table, start(12))
    assert "labels of 2024-03-11" in report.verdict.reasons[0].message
    for run in ("2024-03-11", "2024-03-25"):
        record_answer(tmp_path / "history", "allowed", run_id=run, reason="Train without them.")
    assert weeks_in(gate.training_rows(table)[0]) == [3, 4, 5, 6, 7, 9]


def test_a_gate_with_no_final_label_yet_says_so(tmp_path):
    gate = late_gate(tmp_path)
    assert "no label was studied" in str(gate.check(TABLE, start(1)))
    with pytest.raises(sg.InputError, match="no row is sound and has a final label"):
        gate.training_rows(TABLE)


def test_allowing_their_period_frees_the_labels(found):
    found.allow(start(8), reason="The rules for returns were reversed that week.")
    assert 8 in weeks_in(found.training_rows(INVERTED)[0])


def test_mended_labels_return_by_themselves(found):
    assert found.check(TABLE, start(11)).holds()
    assert 8 in weeks_in(found.training_rows(TABLE)[0])


def test_labels_that_change_after_they_were_judged_are_judged_again(tmp_path):
    gate = late_gate(tmp_path)
    gate.check(TABLE, start(10))
    (notice,) = gate.check(INVERTED, start(11)).verdict.notices
    assert "labels of the period 2024-02-26" in notice.message
    assert 8 not in weeks_in(gate.training_rows(INVERTED)[0])


def test_with_no_delay_broken_labels_block_their_own_run(tmp_path):
    gate = gate_in(tmp_path, target="returned")
    assert not gate.check(INVERTED, start(8)).holds()
    gate.check(INVERTED, start(9))
    assert 8 not in weeks_in(gate.training_rows(INVERTED)[0])
    assert 8 in weeks_in(gate.training_rows(TABLE)[0])


def test_a_changed_relation_holds_and_is_trained_on(tmp_path):
    table, gate = orders(11, rows=600), late_gate(tmp_path)
    chance = 1 / (1 + np.exp(-2.5 * table["size"] + (table["price"] - 50) / 10))
    changed = (np.random.default_rng(1).random(len(table)) < chance).astype(int)
    table["returned"] = table["returned"].mask(week_of(table) >= 8, changed)
    assert gate.check(table, start(10)).verdict.action == "update"
    assert 8 in weeks_in(gate.training_rows(table)[0])


@pytest.mark.slow
def test_labels_that_held_against_broken_ones_are_judged_again_after_a_backfill(tmp_path):
    gate, table = late_gate(tmp_path), inverted(orders(18), range(7, 14))
    assert gate.check(table[week_of(table) >= 6], start(15)).holds()  # Nothing earlier can tell.
    gate.check(table, start(8))
    (notice,) = gate.check(table, start(16)).verdict.notices
    assert "7 periods 2024-02-19 to 2024-04-01" in notice.message
    gate.allow(start(16), reason="Go on without those labels.")
    assert not set(weeks_in(gate.training_rows(table)[0])) & set(range(7, 14))


@pytest.mark.parametrize("broken", [[6], []])
def test_labels_with_only_five_sound_periods_before_them_are_judged_too(tmp_path, broken):
    gate = late_gate(tmp_path, label_delay="10D", window="8W")
    report = gate.check(inverted(with_sentinel(TABLE, [4]), broken), start(8))
    assert report.holds() != bool(broken)
    assert ("labels of 2024-02-12" in report.verdict.reasons[0].message) == bool(broken)


@pytest.mark.parametrize("delay", ["14D", "28D"])
def test_a_young_table_is_checked_while_few_or_none_of_its_labels_are_final(tmp_path, delay):
    gate = gate_in(tmp_path, target="returned", label_delay=delay)
    report = gate.check(with_sentinel(orders(3), [1]), start(2))
    assert report.holds()
    assert [each.code for each in report.verdict.notices] == ["held_back"]
