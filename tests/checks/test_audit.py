"""One pass of the checks judges every period of a table, as it would have judged each in turn."""

import numpy as np
import pandas as pd
import pytest

import shiftguard as sg
from shiftguard._api import audit, check_faults
from shiftguard._core.options import Options
from tests.checks.shops import START, orders, where

WEEK = pd.Timedelta(weeks=1)
OPTIONS = Options(time="time", every="7D", target="paid", key="ticket", span=(START, START + WEEK))


def table_of(weeks, rows=60):
    table = orders(weeks * 7, rows=lambda day: rows)
    return table.assign(ticket=[f"T-{number:06}" for number in table.index])


def week_of(table):
    return (table.time - START).dt.days // 7


def blocked(table, **limits):
    verdicts = audit(table, OPTIONS, sg.Policy(**limits))
    assert len(verdicts) == week_of(table).nunique()
    found = {(start - START) // WEEK: each for start, each in verdicts.items()}
    return {week: each.reasons[0].code for week, each in found.items() if each.action == "block"}


FAULTS = {
    "sentinel": lambda t, rows: where(t, rows & (t.index % 20 == 0), weight=-9999),
    "null_rise": lambda t, rows: where(t, rows & (t.index % 3 == 0), age=np.nan),
    "other_units": lambda t, rows: where(t, rows, amount=t.amount * 100),
    "converted": lambda t, rows: where(t, rows & (t.index % 4 == 0), weight=t.weight * 0.4536),
    "constancy": lambda t, rows: where(t, rows, age=40),
    "pile": lambda t, rows: where(t, rows & (t.index % 3 == 0), weight=50.0),
    "new_values": lambda t, rows: where(t, rows & (t.index % 5 == 0), country="UNKNOWN"),
    "respelt": lambda t, rows: where(t, rows, country=t.country.str.lower()),
    "labels_reversed": lambda t, rows: where(t, rows, paid=1 - t.paid),
    "relation": lambda t, rows: where(t, rows, weight=t.weight.to_numpy()[::-1]),
    "missing_slice": lambda t, rows: t[~rows | (t.country != "CA")],
    "loaded_twice": lambda t, rows: pd.concat([t, t[rows]]),
    "gap": lambda t, rows: t[~rows | ~t.time.dt.day_of_week.isin([2, 3])],
    "too_few_rows": lambda t, rows: t[~rows | (t.index % 4 == 0)],
    "changed_form": lambda t, rows: where(t, rows, ticket=t.ticket.str[:3]),
}


@pytest.mark.parametrize("code", FAULTS)
@pytest.mark.parametrize(("weeks", "broken"), [(13, [3]), (13, [7, 8, 9, 10]), (16, [13, 14, 15])])
def test_each_faulty_period_blocks_and_no_other(code, weeks, broken):
    table = table_of(weeks)
    assert blocked(FAULTS[code](table, week_of(table).isin(broken))) == dict.fromkeys(broken, code)


@pytest.mark.parametrize("code", ["sentinel", "null_rise", "other_units", "labels_reversed"])
@pytest.mark.parametrize(
    ("weeks", "broken"), [(13, range(4)), (13, range(2, 6)), (8, [4, 5, 7]), (45, range(9, 45))]
)
@pytest.mark.slow
def test_a_fault_neither_hides_among_the_oldest_periods_nor_wears_off(code, weeks, broken):
    table = table_of(weeks)
    found = blocked(FAULTS[code](table, week_of(table).isin(broken)))
    assert list(found) == list(broken)


def test_a_past_period_gets_the_verdict_that_it_would_have_got_as_the_batch():
    table = table_of(14)
    table = FAULTS["sentinel"](table, week_of(table) == 9)
    reference, batch = table[week_of(table) < 9], table[week_of(table) == 9]
    span = START + 9 * WEEK, START + 10 * WEEK
    alone = check_faults(reference, batch, Options(**vars(OPTIONS) | {"span": span}), sg.Policy())
    assert audit(table, OPTIONS, sg.Policy())[span[0]].reasons == alone.reasons


@pytest.mark.parametrize(("weeks", "rows"), [(1, 60), (2, 60), (4, 60), (12, 2), (12, 1)])
def test_few_or_small_periods_get_the_checks_that_need_no_history(weeks, rows):
    table = table_of(weeks, rows)
    assert blocked(table) == {}
    if weeks > 2:
        assert blocked(where(table, week_of(table) == 2, weight=-9999)) == {2: "sentinel"}


def test_periods_that_are_left_out_and_labels_that_are_not_final_are_no_fault():
    table = table_of(20)
    table = where(table, week_of(table) >= 18, paid=np.nan)
    table = table[~week_of(table).isin([5, 11, 12])]
    assert blocked(table) == {}
    assert blocked(FAULTS["labels_reversed"](table, week_of(table) == 17)) == {
        17: "labels_reversed"
    }


@pytest.mark.parametrize(
    ("code", "broken"),
    [("sentinel", range(8)), ("sentinel", range(3, 11)), ("null_rise", range(3, 13))],
)
def test_a_fault_that_fills_most_of_the_window_is_not_taken_as_ordinary(code, broken):
    table = table_of(13)
    assert list(blocked(FAULTS[code](table, week_of(table).isin(broken)))) == list(broken)
    assert blocked(FAULTS[code](table, week_of(table) >= 0)) == {}


@pytest.mark.parametrize("seed", range(3))
def test_a_holiday_week_does_not_hide_that_weekends_are_quiet(seed):
    holidays = dict(zip(range(23, 27), (25, 55, 55, 25), strict=True))

    def rows(day):
        return holidays.get((day - START).days, 70 if day.day_of_week > 4 else 250)

    span = START, START + pd.Timedelta(days=1)
    verdicts = audit(
        orders(28, seed, rows), Options(time="time", every="1D", span=span), sg.Policy()
    )
    days = {(start - START).days for start, each in verdicts.items() if each.action == "block"}
    assert {23, 24} <= days <= set(holidays)


def test_a_limit_that_the_user_set_holds_for_past_periods_too():
    table = table_of(10)
    thinned = where(table, (week_of(table) == 7) & (table.index % 30 == 0), age=np.nan)
    assert blocked(thinned) == blocked(table, max_null_rise=0.01) == {}
    assert blocked(thinned, max_null_rise=0.01) == {7: "null_rise"}


def test_a_past_period_with_a_class_that_no_other_has_blocks():
    table = table_of(10)
    rows = (week_of(table) == 7) & (table.index % 4 == 0)
    assert blocked(where(table, rows, paid=-1)) == {7: "new_values"}


def test_a_young_table_is_audited_while_only_one_period_has_labels():
    table = table_of(3)
    table = FAULTS["sentinel"](where(table, week_of(table) > 0, paid=np.nan), week_of(table) == 0)
    assert blocked(table) == {0: "sentinel"}
