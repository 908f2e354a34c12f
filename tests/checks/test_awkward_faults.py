"""Faults that are easy to miss or to misname, each beside its harmless twin."""

import numpy as np
import pandas as pd
import pytest

import shiftguard as sg
from shiftguard._api import check_faults
from shiftguard._core.options import Options
from tests.checks.seasons import weather, week
from tests.checks.shops import START, blocking, check, codes, last, orders, some, where

SEEDS = range(3)


def faults(reference, batch, **options):
    return check_faults(reference, batch, Options(time="time", **options), sg.Policy())


def blocks(reference, batch, **options):
    verdict = faults(reference, batch, **options)
    return [(x.code, *x.columns[:1]) for x in verdict.reasons if x.action == "block"]


def weeks(table):
    return (table.time - START).dt.days // 7


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("value", "step", "within"), [(np.nan, 0.015, 6), (0, 0.004, 8), (-9999, 0.0025, 9)]
)
def test_a_fault_that_creeps_does_not_move_its_own_baseline(seed, value, step, within):
    table = orders((12 + within) * 7, seed)
    chance = step * (weeks(table) - 11)
    table = where(table, np.random.default_rng(seed).random(len(table)) < chance, weight=value)
    found = (
        blocks(table[weeks(table).between(now - 12, now - 1)], table[weeks(table) == now])
        for now in range(12, 12 + within)
    )
    assert next(filter(None, found))[0][1] == "weight"


@pytest.mark.parametrize("seed", SEEDS)
def test_values_that_are_yesterdays_block_and_values_that_are_fixed_do_not(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "time": np.repeat(pd.date_range(START, periods=15), 200),
            "driver": np.tile(np.arange(200), 15),
            "rating": np.tile(rng.normal(4, 0.3, 200).round(2), 15),
            "hours": rng.gamma(8, 1, 3000).round(2),
            "trips": rng.poisson(20, 3000),
            "rain": rng.random(3000),
        }
    )
    reference, batch = last(table, 1)
    assert blocks(reference, batch, group="driver") == []
    stale = batch.assign(**{x: reference[x].to_numpy()[-200:] for x in ("hours", "trips")})
    assert set(blocks(reference, stale, group="driver")) == {("stale", "hours"), ("stale", "trips")}


@pytest.mark.parametrize("key", [None, "order_id"])
def test_ids_that_come_twice_block_unless_they_always_did(key):
    table = orders(84).assign(order_id=lambda rows: rows.index)
    corrected = table.sample(frac=0.3, random_state=0).assign(age=lambda rows: rows.age + 1)
    reference, batch = last(pd.concat([table, corrected]).sort_values("time"))
    assert blocks(last(table)[0], batch, key=key) == [("changed_form", "order_id")]
    assert blocks(reference, batch, key=key) == []


@pytest.mark.parametrize("seed", SEEDS)
def test_outcomes_that_have_not_arrived_block_and_a_rarer_outcome_does_not(seed):
    table, rng = orders(84, seed), np.random.default_rng(seed)
    arrives = table.time + pd.to_timedelta(rng.exponential(5, len(table)), "D")
    early = table.assign(paid=table.paid * (arrives <= table.time.max()))
    verdict = faults(*last(early), target="paid")
    assert verdict.reasons[0].code == "labels_stopped" and "label_delay" in verdict.next_step
    reference, batch = last(table)
    rarer = batch.assign(paid=batch.paid * (rng.random(len(batch)) < 0.5))
    assert blocks(reference, rarer, target="paid") == []


@pytest.mark.parametrize("classes", [3, 26])
def test_classes_that_are_moved_on_by_one_block_and_a_new_rule_does_not(classes):
    rng, table = np.random.default_rng(classes), orders(84)[["time"]]
    labels, centres = rng.integers(classes, size=len(table)), rng.normal(0, 1.5, (classes, 6))
    table[list("abcdef")] = centres[labels] + rng.normal(size=(len(table), 6))
    reference, batch = last(table.assign(y=labels, other=rng.random(len(table))))
    options = {"target": "y", "task": "classification"}
    moved = batch.assign(y=(batch.y + 1) % classes)
    assert blocks(reference, moved, **options) == [("labels_reversed", "y")]
    assert blocks(reference, batch.assign(y=(batch.other * classes).astype(int)), **options) == []


@pytest.mark.parametrize("stuck", [0.0, 0.3])
def test_the_models_outputs_are_checked_like_any_column(stuck):
    table = orders(30, rows=lambda day: 170)
    reference, day = last(table.assign(chance=1 / (1 + np.exp(0.5 - 2 * table.score))), 1)
    options = {"target": "paid", "proba": "chance", "ignore": ()}
    assert codes(check(reference, day.drop(columns="paid"), **options)) == []
    report = check(reference, day.drop(columns="paid").assign(chance=stuck), **options)
    assert ("chance",) in [each.columns for each in blocking(report)]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_table_that_grows_is_held_to_its_growth(seed):
    reference, batch = last(orders(98, seed, lambda day: 30 * 1.12 ** ((day - START).days / 7)))
    assert blocks(reference, batch) == []
    assert blocks(reference, batch.sample(frac=0.4, random_state=0)) == [("too_few_rows",)]


def test_every_station_that_is_gone_is_named_and_no_sound_row_is_blamed():
    table = orders(84).assign(station=lambda rows: "S" + (rows.index % 15).astype(str))
    reference, batch = last(table)
    gone = {"S1", "S4", "S9", "S12"}
    report = check(reference, batch[~batch.station.isin(gone)])
    (reason,) = blocking(report)
    assert (reason.code, set(reason.values)) == ("missing_slice", gone)
    assert all(f"`{name}`" in reason.message for name in gone)
    assert not reason.evidence.examples and not report.faulty.any()


@pytest.mark.parametrize("number", [18, 26, 33])
def test_fahrenheit_is_blamed_on_the_temperature_and_not_on_its_neighbour(number):
    table = weather(0).drop(columns=["dew", "demand"])
    humidity = 75 - table.temp + np.random.default_rng(0).normal(0, 8, len(table))
    reference, batch = week(table.assign(humidity=humidity.round() - 10), number)
    found = blocks(reference, batch.assign(temp=(1.8 * batch.temp + 32).round(1)))
    assert [each[1] for each in found] == ["temp"] and found[0][0] != "swapped_columns"


def test_a_long_outage_of_a_sensor_names_its_code_after_short_ones():
    table = orders(20 * 7)
    day = (table.time - START).dt.days
    reference, batch = last(where(table, (day % 23 == 3) & (table.index % 2 == 0), weight=-200))
    reason = faults(reference, where(batch, day[batch.index] % 7 < 3, weight=-200)).reasons[0]
    assert (reason.code, reason.values) == ("sentinel", ("-200",))


def test_a_deeper_snow_passes_and_a_wild_one_is_told_in_true_figures():
    table, rng = orders(20 * 7), np.random.default_rng(0)
    depth = weeks(table).map({3: 0.1, 8: 0.2, 12: 5.1, 19: 8.8}).fillna(0)
    table["snow"] = (depth * rng.random(len(table)) * (rng.random(len(table)) < 0.3)).round(1)
    reference, batch = last(table)
    assert blocks(reference, batch) == []
    reason = faults(reference, batch.assign(snow=batch.snow * 1000)).reasons[0]
    assert (reason.action, reason.columns) == ("block", ("snow",))


@pytest.mark.parametrize("is_dated", [True, False])
def test_a_receipt_number_is_left_out_like_a_row_number(is_dated):
    table = orders(84)
    table["receipt"] = 7000 + (np.random.default_rng(0).random(len(table)) < 0.25).cumsum()
    reference, batch = last(table)
    options = {} if is_dated else {"time": None, "ignore": ["time", "paid"]}
    report = check(reference, batch, **options)
    assert report.verdict.action == "pass" and not report.support.unsupported.any()
    assert blocking(check(reference, some(batch, 0.3, receipt=-1), **options))


def test_a_whole_number_that_climbs_with_the_date_passes():
    table = orders(15 * 7)
    table["days_open"] = 400 + (table.time - START).dt.days
    verdict = check(*last(table)).verdict
    assert (verdict.action, verdict.notices) == ("pass", ())


def test_labels_that_are_pure_noise_pass():
    table = orders(84)
    for seed in range(25):
        noise = table.assign(paid=np.random.default_rng(seed).integers(2, size=len(table)))
        assert blocks(*last(noise), target="paid") == []


@pytest.mark.parametrize("older", [{}, {"coupon": np.nan}])
def test_a_column_that_the_user_adds_gives_a_notice_that_it_is_new(older):
    reference, batch = last(orders(84))
    verdict = check(reference.assign(**older), batch.assign(coupon=batch.index % 7)).verdict
    assert verdict.action != "block"
    assert [(each.code, each.columns) for each in verdict.notices] == [("new_column", ("coupon",))]


def test_a_monthly_export_with_a_few_rows_of_the_next_month_has_periods_of_a_month():
    table = orders(245, rows=lambda day: 30)
    reference, batch = table[table.time < "2024-08-01"], table[table.time >= "2024-08-01"]
    batch = batch[: (batch.time < "2024-09-01").sum() + 5]
    report = check(reference, batch)
    assert (report.ordinary.every, codes(report)) == ("1 month", [])


@pytest.mark.parametrize("seed", SEEDS)
def test_a_panel_whose_shops_share_a_price_needs_no_option(seed):
    rng = np.random.default_rng(seed)
    table = pd.MultiIndex.from_product(
        [pd.date_range(START, periods=26, freq="7D"), range(60), range(5)],
        names=["time", "shop", "brand"],
    ).to_frame(index=False)
    for name in ("price", "rival"):  # Set for one, two or three zones of shops each week.
        zones = table.shop % rng.integers(1, 4, 26)[weeks(table)]
        table[name] = rng.uniform(2, 4, (26, 3)).round(2)[weeks(table), zones]
    table["sold"] = rng.poisson(200 / table.price)
    pairs = [(table[weeks(table) < now], table[weeks(table) == now]) for now in range(16, 26)]
    assert sum(bool(blocks(*pair, every="7D")) for pair in pairs) <= 1
    reference, batch = pairs[-1]
    assert blocks(reference, some(batch, 0.1, price=-1), every="7D") == [("sentinel", "price")]


def with_weak_labels(seed):
    """One order in eight is paid, whatever its columns say."""
    table = orders(13 * 7, seed)
    return table.assign(paid=(np.random.default_rng(seed).random(len(table)) < 0.125).astype(int))


@pytest.mark.parametrize("seed", SEEDS)
def test_inverted_labels_show_in_their_shares_where_the_features_say_nothing(seed):
    reference, batch = last(with_weak_labels(seed))
    assert blocks(reference, batch, target="paid") == []
    inverted = batch.assign(paid=1 - batch.paid)
    assert blocks(reference, inverted, target="paid") == [("labels_reversed", "paid")]


@pytest.mark.parametrize("seed", SEEDS)
def test_class_shares_that_mirror_under_label_shift_are_no_fault(seed):
    table = orders(13 * 7, seed, rows=lambda day: 150)
    is_rare = table.paid != (weeks(table) == 12)
    table = table[~is_rare | (np.random.default_rng(seed).random(len(table)) < 0.25)]
    assert blocks(*last(table), target="paid", every="7D") == []


@pytest.mark.parametrize("seed", SEEDS)
def test_a_young_table_blocks_broken_labels_and_not_a_new_relation(seed):
    reference, batch = last(orders(4 * 7, seed))

    def found(labels):
        return blocks(reference, batch.assign(paid=labels), target="paid", every="7D")

    assert found(batch.paid) == []
    assert found(1 - batch.paid) == [("labels_reversed", "paid")]
    assert found((batch.age + batch.index % 30 > 60).astype(int)) == []


@pytest.mark.parametrize("seed", SEEDS)
def test_labels_that_copy_a_column_block_and_labels_that_follow_one_do_not(seed):
    table = orders(13 * 7, seed)
    reference, batch = last(table.assign(is_gift=table.index % 3 == 0))
    copied = batch.assign(paid=batch.is_gift.astype(int))
    assert blocks(reference, copied, target="paid")[0] == ("label_leak", "is_gift")
    assert blocks(reference, batch.assign(paid=(batch.age > 50).astype(int)), target="paid") == []


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("daily_rows", [60, 400])
@pytest.mark.slow
def test_some_old_rows_under_new_dates_block_unless_every_period_has_them(seed, daily_rows):
    table = orders(13 * 7, seed, rows=lambda day: daily_rows)
    again = table[table.index % 3 == 0]
    again = again.assign(time=again.time + pd.Timedelta(weeks=1))[weeks(again) < 12]
    once = pd.concat([table, again[weeks(again) == 12]])
    assert blocks(*last(once), every="7D") == [("stale",)]
    assert blocks(*last(pd.concat([table, again])), every="7D") == []


def test_a_key_that_is_partly_loaded_twice_or_null_blocks_a_dated_table():
    table = orders(13 * 7)
    reference, batch = last(table.assign(ticket=[f"T-{row:06}" for row in table.index]))
    assert blocks(reference, batch, key="ticket") == []
    for broken in (pd.concat([batch, batch[::10]]), some(batch, 0.3, ticket=None)):
        assert blocks(reference, broken, key="ticket") == [("changed_form", "ticket")]
