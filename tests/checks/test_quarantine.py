"""With `max_faulty`, a few faulty rows are set aside and the rest is judged."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import shiftguard as sg
from shiftguard._api import compare_with
from shiftguard._compare.policy.freshness import as_of_run
from shiftguard._core.options import Options
from shiftguard._table.columns.selectors import select
from tests.checks.shops import START, check, codes, last, orders, some, where

REFERENCE, BATCH = last(orders(12 * 7, rows=lambda day: 150))
LENIENT = sg.Policy(max_faulty=0.05)
FEW = some(BATCH, 0.03, weight=-9999)


@pytest.mark.parametrize(
    "options", [{}, {"time": None, "ignore": ["paid", "time"]}, {"max_rows": 700}]
)
def test_a_few_faulty_rows_are_counted_named_and_left_out(options):
    planted = FEW.weight == -9999
    assert codes(check(REFERENCE, FEW, **options)) == ["sentinel"]
    report = check(REFERENCE, FEW, policy=LENIENT, **options)
    assert report.verdict.action == "pass" and report.faulty.equals(planted.rename("faulty"))
    assert (report.quarantine.rows, report.quarantine.rule) == (planted.sum(), "weight = -9999")
    assert report.incoming_rows == len(report.support.unsupported) == len(FEW)
    assert (select(report.quarantine.selectors, FEW) == planted).all()


def test_more_than_the_limit_or_a_fault_of_the_whole_batch_blocks():
    many, short = some(BATCH, 0.08, weight=-9999), FEW[~FEW.time.dt.day_of_week.isin([2, 3])]
    for batch, marked in ((many, (many.weight == -9999).sum()), (short, len(short))):
        report = check(REFERENCE, batch, policy=LENIENT)
        assert (report.verdict.action, report.quarantine) == ("block", None)
        assert report.faulty.sum() == report.faulty_rows == marked


def test_a_fault_that_the_first_one_hid_still_blocks():
    batch = FEW.assign(amount=np.random.default_rng(0).permutation(FEW.amount))
    assert check(REFERENCE, batch, policy=LENIENT).verdict.action == "block"


def test_a_new_category_in_a_few_rows_is_set_aside():
    batch = some(BATCH, 0.03, country="XX")
    policy = replace(LENIENT, severity={"new_values": "block"})
    assert check(REFERENCE, batch, policy=policy).quarantine.rule == "country = 'XX'"


def test_setting_a_whole_small_slice_aside_is_no_missing_slice():
    table = orders(12 * 7, rows=lambda day: 150)
    reference, batch = last(where(table, table.index % 25 == 0, country="NZ"))
    report = check(reference, where(batch, batch.country == "NZ", weight=-9999), policy=LENIENT)
    assert report.holds() and report.faulty.equals((batch.country == "NZ").rename("faulty"))


@pytest.mark.parametrize("batch", [BATCH, FEW, BATCH.assign(age=40), BATCH.drop(columns="age")])
def test_the_mask_and_the_quarantine_survive_saving(tmp_path, batch):
    report = check(REFERENCE, batch, policy=LENIENT)
    report.save(tmp_path / "all")
    loaded = sg.Report.load(tmp_path / "all")
    assert loaded.quarantine == report.quarantine
    assert loaded.faulty.tolist() == report.faulty.tolist()
    report.save(tmp_path / "bare", values=False)
    assert not any(b"-9999" in file.read_bytes() for file in (tmp_path / "bare").glob("report.*"))


def test_after_a_lasting_change_the_same_passes_and_another_fault_in_that_column_blocks():
    table, changed = orders(14 * 7), START + pd.Timedelta(weeks=11)
    is_after = table.time >= changed + pd.Timedelta(days=3)
    table = where(table, is_after, amount=table.amount * 100)
    table = where(table, is_after & (table.index % 3 == 0), age=np.nan)
    options = Options(time="time", ignore=("paid",), since={"amount": changed, "age": changed})

    def judged(weeks, change=lambda batch: batch, options=options):
        reference, batch = last(table[table.time < changed + pd.Timedelta(weeks=weeks)])
        return codes(compare_with(reference, change(batch), options, sg.Policy()))

    assert judged(2, options=replace(options, since={})) != []
    assert judged(2) == judged(3) == []
    for weeks in (2, 3):
        assert judged(weeks, lambda batch: some(batch, 0.1, amount=-1)) == ["sentinel"]
    assert judged(3, lambda batch: some(batch, 0.7, age=np.nan)) == ["null_rise"]


def test_a_broken_segment_marks_only_its_own_rows_and_can_be_set_aside():
    table = orders(12 * 7, rows=lambda day: 300)
    reference, batch = last(where(table, table.index % 25 == 0, country="NZ"))
    is_planted = (batch.country == "NZ") & (batch.index % 2 == 0)
    broken = where(where(batch, is_planted, age=np.nan), batch.index % 500 == 1, age=np.nan)
    options = {"time": None, "ignore": ["paid", "time"], "segment": "country"}
    report = check(reference[-3000:], broken, **options)
    assert report.verdict.reasons[0].rule == "country = 'NZ' AND (age IS NULL)"
    assert (report.faulty == is_planted).all()
    assert (
        check(reference[-3000:], broken, policy=LENIENT, **options).quarantine.rows
        == is_planted.sum()
    )


def test_the_mask_follows_a_report_that_is_judged_again():
    report = check(REFERENCE, FEW)
    lenient = sg.Policy(column_limits={"weight": {"sentinel": 1, "far": 1e6}}, max_unsupported=1)
    assert not sg.Report.from_findings(report, lenient).faulty.any()
    repeated = as_of_run(report, previous_fingerprint=report.batch_fingerprint)
    assert sg.Report.from_findings(repeated, lenient).faulty.all()
