"""Dates in the forms that exports give them."""

import numpy as np
import pandas as pd
import pytest

import shiftguard as sg
from shiftguard._table.values.dates import to_timestamps


def days(first, last, rows=40, seed=0, freq="D"):
    dates = pd.date_range(first, last, freq=freq).repeat(rows)
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {"day": dates, "x": random.normal(size=len(dates)), "y": random.normal(size=len(dates))}
    )


def written(frame, form):
    return frame if form is None else frame.assign(day=frame["day"].dt.strftime(form))


def blocks(report):
    return [reason.code for reason in report.verdict.reasons if reason.action == "block"]


@pytest.mark.parametrize("reference_form", [None, "%Y-%m-%d"])
@pytest.mark.parametrize("form", ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%y %H:%M"])
def test_a_batch_is_read_in_the_order_that_follows_on(reference_form, form):
    reference, batch = days("2024-01-08", "2024-03-03"), days("2024-03-04", "2024-03-10", seed=1)
    found = sg.compare(written(reference, reference_form), written(batch, form), time="day")
    assert not blocks(found)
    assert found.dates == sg.compare(reference, batch, time="day").dates


@pytest.mark.parametrize(
    "cells", [["09/11/2024", "10/11/2024"], ["04/03/2024", "13/03/2024", "03/14/2024"]]
)
def test_dates_that_follow_on_in_no_order_or_mix_both_still_block(cells):
    batch = days("2024-03-04", "2024-03-09", seed=1)
    batch["day"] = np.resize(cells, len(batch))
    report = sg.compare(days("2024-01-08", "2024-03-03"), batch, time="day")
    assert "type_changed" in blocks(report)


@pytest.mark.parametrize("time", ["day", None])
@pytest.mark.parametrize(("form", "day"), [("%d/%m/%Y", "2024-04-03"), (None, "2024-03-12")])
def test_one_day_passes_against_a_sampled_reference(form, day, time):
    reference, batch = days("2024-02-01", "2024-04-02", 200), days(day, day, 200, seed=1)
    reference = reference[reference["day"] != day]
    report = sg.compare(written(reference, form), written(batch, form), time=time, max_rows=1500)
    assert not blocks(report)


def test_a_batch_that_is_stuck_on_a_day_of_the_reference_blocks():
    batch = days("2024-04-03", "2024-04-09", seed=1).assign(day=pd.Timestamp("2024-03-12"))
    assert "changed_form" in blocks(sg.compare(days("2024-02-01", "2024-04-02"), batch))


@pytest.mark.parametrize(("form", "stray"), [("%Y%m%d", 0), ("%Y%m%d", 99991231), ("%s", 0)])
def test_a_stray_time_in_the_reference_is_a_warning_and_many_in_the_batch_block(form, stray):
    def as_numbers(frame):
        seconds = (frame["day"] - pd.Timestamp(0)) // pd.Timedelta("1s")
        return frame.assign(
            day=seconds if form == "%s" else written(frame, form)["day"].astype(int)
        )

    reference = as_numbers(days("2024-01-08", "2024-03-03"))
    batch = as_numbers(days("2024-03-04", "2024-03-10", seed=1))
    assert not any("no date" in each for each in sg.compare(reference, batch, time="day").warnings)
    reference.loc[5, "day"] = stray
    report = sg.compare(reference, batch, time="day")
    assert not blocks(report)
    assert any("no date in 1 row of the reference" in each for each in report.warnings)
    batch.loc[::5, "day"] = stray
    assert blocks(sg.compare(reference, batch, time="day"))


@pytest.mark.parametrize(
    ("labels", "start"),
    [
        (["2024-W10", "2024W10", "2024-w10-1", "W10 2024"], "2024-03-04"),
        (["2020-W53"], "2020-12-28"),
        (["Mar 2024", "March 2024", "MAR-2024", "2024 Mar", "03/2024", "2024/03"], "2024-03-01"),
        (["Q2 2024", "2024-Q2", "2024Q2", "q2/2024"], "2024-04-01"),
    ],
)
def test_a_week_a_month_or_a_quarter_is_its_first_day(labels, start):
    assert set(to_timestamps(pd.Series(labels))) == {pd.Timestamp(start, tz="UTC")}


@pytest.mark.parametrize("label", ["2024-W54", "Q5 2024", "Market 2024", "Mar"])
def test_a_label_that_names_no_period_is_refused(label):
    with pytest.raises(sg.InputError, match="not a date"):
        to_timestamps(pd.Series([label], name="period"))


@pytest.mark.parametrize(
    ("freq", "label"),
    [
        ("W-MON", lambda day: day.strftime("%G-W%V")),
        ("MS", lambda day: day.strftime("%b %Y")),
        ("QS", lambda day: f"Q{day.quarter} {day.year}"),
    ],
)
def test_such_labels_can_be_the_time(freq, label):
    starts = pd.date_range("2021-01-01", periods=11, freq=freq)
    rows = days(starts[0], starts[-1], 150, freq=freq)
    is_new, labelled = rows["day"] == starts[-1], rows.assign(day=rows["day"].map(label))
    report = sg.compare(labelled[~is_new], labelled[is_new], time="day")
    assert not blocks(report)
    assert report.dates == sg.compare(rows[~is_new], rows[is_new], time="day").dates


def test_excels_serial_numbers_are_refused_by_name(tmp_path):
    rows = days("2024-01-01", "2024-03-31")
    rows["day"] = (rows["day"] - pd.Timestamp("1899-12-30")).dt.days
    gate = sg.Gate(tmp_path, time="day", every="7D", window="8W")
    with pytest.raises(sg.InputError, match="Excel's serial numbers"):
        gate.check(rows)
    with pytest.raises(sg.InputError, match=r"^(?!.*Excel).*not a date"):
        gate.check(rows.assign(day=rows["day"] - 45_000))


def test_day_first_dates_as_time_and_group_give_further_rows_the_same_weights(tmp_path):
    reference = written(days("2024-01-08", "2024-03-03"), "%d/%m/%Y")
    batch = written(days("2024-03-04", "2024-03-17", seed=1), "%d/%m/%Y")
    report = sg.compare(reference, batch.assign(x=batch.x + 0.7), time="day", group="day")
    report.save(tmp_path)
    weights = sg.Report.load(tmp_path).weights
    assert weights.sample_weight.std() > 0.2
    np.testing.assert_allclose(weights.for_rows(reference), weights.sample_weight, rtol=1e-5)
