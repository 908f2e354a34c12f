"""With `time=`, seasons pass and faults block, from the first run."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

import shiftguard as sg
from shiftguard._compare.policy.freshness import as_of_run
from tests.batches import most_by_chance, pair
from tests.checks import shops
from tests.checks.seasons import START, blamed, blocks, weather, week
from tests.tables import real_table

STREAM = weather(0)


def gate(reference, batch, **options):
    return sg.compare(reference, batch, time="time", **{"ignore": "demand", **options})


def some(batch, share, **values):
    chosen = np.random.default_rng(0).random(len(batch)) < share
    return batch.assign(**{name: batch[name].mask(chosen, x) for name, x in values.items()})


def shuffled(batch, *names):
    others = batch[list(names)].sample(frac=1, random_state=0).set_axis(batch.index)
    return batch.assign(**others)


@pytest.mark.slow
def test_ordinary_weeks_pass_where_the_default_limits_block_most():
    weeks = [week(weather(seed), number) for seed in range(4) for number in range(16, 40, 3)]
    blocked = sum(bool(blocks(gate(*sides))) for sides in weeks)
    assert blocked <= most_by_chance(len(weeks), 0.03)
    undated = [sg.compare(*sides, ignore="demand") for sides in weeks[:8]]
    assert sum(bool(blocks(report)) for report in undated) >= 6
    assert any("Name it as `time`" in note for note in undated[0].warnings)


FAULTS = {
    "sentinel": (lambda b: some(b, 0.25, temp=-9999), "temp"),
    "other units": (lambda b: b.assign(wind=b.wind * 3.6), "wind"),
    "other units in part": (lambda b: some(b, 0.25, wind=b.wind * 1.609), "wind"),
    "kelvin": (lambda b: b.assign(temp=b.temp + 273), "temp"),
    "stuck": (lambda b: b.assign(dew=b.dew.iloc[0]), "dew"),
    "default": (lambda b: some(b, 0.4, wind=7.0), "wind"),
    "nulls": (lambda b: some(b, 0.2, dew=np.nan), "dew"),
    "swapped": (lambda b: b.assign(temp=b.dew, dew=b.temp), "dew"),
    "broken join": (lambda b: shuffled(b, "dew"), "dew"),
    "new category": (lambda b: some(b, 0.12, site="west"), "site"),
    "calendar sentinel": (lambda b: b.assign(month=-999), "month"),
    "thinned": (lambda b: b[::3], None),
    "loaded twice": (lambda b: pd.concat([b, b]), None),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("number", [18, 33])
def test_a_fault_blocks_and_names_its_column(fault, number):
    (plant, column), (reference, batch) = FAULTS[fault], week(STREAM, number)
    report = gate(reference, plant(batch))
    assert blocks(report) and (column is None or column in blamed(report))


def test_a_small_exact_factor_blocks_but_a_like_rise_on_the_columns_own_grid_does_not():
    reference, batch = week(STREAM, 24)
    assert blamed(gate(reference, batch.assign(wind=batch.wind * 1.151))) == {"wind"}
    assert not blocks(gate(reference, batch.assign(wind=(batch.wind * 1.151).round(1))))


def test_shuffled_labels_block_but_a_new_relation_calls_for_an_update():
    reference, batch = week(STREAM, 24)
    options = {"ignore": (), "target": "demand"}
    assert blocks(gate(reference, shuffled(batch, "demand"), **options))["relation"].columns == (
        "demand",
    )
    changed = batch.assign(demand=batch.demand + 20 * (batch.wind - 7))
    assert gate(reference, changed, **options).verdict.action == "update"


def test_a_fault_in_the_past_neither_widens_a_limit_nor_hides_its_repeat():
    reference, batch = week(STREAM, 24)
    bad_week = reference.time.between(
        START + pd.Timedelta(weeks=20), START + pd.Timedelta(weeks=21)
    )
    spoilt = pd.concat(
        [reference[~bad_week], some(reference[bad_week], 0.5, temp=-9999, dew=np.nan)]
    )
    report = gate(spoilt, some(batch, 0.25, temp=-9999, dew=np.nan))
    assert {"sentinel", "null_rise"} <= blocks(report).keys()
    assert "temp" in report.ordinary.broken_periods
    assert not blocks(gate(spoilt, batch))


def test_outages_that_recur_are_ordinary_in_that_column_only():
    number = (STREAM.time - START).dt.days // 7
    reference, batch = week(STREAM.assign(dew=STREAM.dew.mask(number % 3 == 0)), 24)
    assert batch.dew.isna().all()
    assert not blocks(gate(reference, batch))
    assert blocks(gate(reference, some(batch, 0.3, wind=np.nan)))["null_rise"].columns == ("wind",)


def test_the_report_says_what_was_learned_and_survives_saving(tmp_path):
    report = gate(*week(STREAM, 20))
    assert (report.ordinary.periods, report.ordinary.every) == (16, "1 week")
    assert "Learned from 16 past periods of 1 week" in report.to_text()
    assert "this batch" in report.to_html()
    report.save(tmp_path)
    loaded = sg.Report.load(tmp_path)
    assert loaded.ordinary == report.ordinary
    assert loaded.policy.decide(loaded) == report.verdict


def test_with_too_few_periods_the_defaults_are_used_and_the_report_says_so():
    report = gate(*week(STREAM, 20, window=4))
    assert report.policy.in_force(report) == sg.Policy()
    assert "holds 4 past periods" in report.to_text()


def test_a_limit_that_the_user_set_wins_even_at_its_default_value(tmp_path):
    report = gate(*week(STREAM, 20))
    assert report.verdict.action == "pass"
    sg.Policy(max_auc=0.55).save(tmp_path / "policy.json")
    for policy in (sg.Policy(max_auc=0.55), sg.Policy.load(tmp_path / "policy.json")):
        assert policy.chosen == {"max_auc"}
        assert policy.decide(report).reasons[0].code == "shift"
    first_format = {**sg.Policy().to_dict(), "format_version": 1}
    del first_format["chosen"], first_format["max_lag"]
    assert sg.Policy.from_dict(first_format).in_force(report).max_unsupported == 0.01
    assert replace(sg.Policy(), max_auc=0.6).chosen == {"max_auc"}


def test_a_steady_stream_keeps_the_strict_limit_on_support():
    reference, incoming = pair(4000, 0, incoming_rows=400)
    reference = reference.assign(row=np.arange(4000))[reference.age < 70]
    report = sg.compare(reference, incoming.assign(row=4000 + np.arange(400)), time="row")
    assert "missing_support" in blocks(report)


def test_a_batch_cut_short_shows_only_against_every():
    reference, batch = week(STREAM, 24)
    assert not blocks(gate(reference, batch[:110]))
    assert "cut_short" in blocks(gate(reference, batch[:110], every="7D"))
    assert not blocks(gate(reference, batch, every="7D"))


def test_a_batch_from_before_the_reference_is_stale_and_a_backfill_is_not():
    reference = week(STREAM, 30)[0]
    old = week(STREAM, 13)[1]
    assert "stale" in blocks(gate(reference, old))
    assert "stale" not in blocks(gate(reference, old, policy={"max_lag": "2D"}))
    assert not blocks(gate(reference, week(weather(1), 20)[1]))


def test_a_run_knows_its_interval_and_its_previous_batch():
    report = gate(*week(STREAM, 20))
    start = datetime(2024, 1, 1, tzinfo=UTC) + timedelta(weeks=20)

    def code(weeks, policy=report.policy, length=1, **known):
        interval = start + timedelta(weeks=weeks), start + timedelta(weeks=weeks + length)
        return policy.decide(as_of_run(report, interval=interval, **known)).reasons[0].code

    assert code(1) == code(-1) == code(2, sg.Policy(max_lag="7D")) == "stale"
    assert code(0) == code(1, sg.Policy(max_lag="7D")) == code(5, length=0) == "small_shift"
    assert code(0, previous_fingerprint=report.batch_fingerprint) == "repeated_batch"


@pytest.mark.parametrize(
    "spell",
    [
        lambda time: time.dt.strftime("%d/%m/%Y %H:%M"),
        lambda time: time.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        lambda time: (time - pd.Timestamp(0)) // pd.Timedelta(milliseconds=1),
    ],
)
def test_the_spelling_of_times_and_the_order_of_rows_do_not_matter(spell):
    sides = week(STREAM, 18)  # 6 to 12 May: alone, these could be June to December.
    expected = gate(*sides)
    report = gate(*(side.assign(time=spell(side.time))[::-1] for side in sides))
    assert report.verdict.action == expected.verdict.action
    assert report.ordinary.limits == expected.ordinary.limits
    assert report.dates == expected.dates


def test_a_long_history_is_learned_from_whole_periods_whatever_the_sample():
    reference, batch = week(weather(2, weeks=120), 110, window=110)
    report = gate(reference, batch, max_rows=1000)
    assert report.ordinary.periods == 26
    assert set(report.ordinary.past[1].periods) == {168}
    assert not blocks(report)


def test_a_batch_without_usable_times_never_passes():
    reference, batch = week(STREAM, 20)
    for broken in (batch.drop(columns="time"), batch.assign(time=None), batch.assign(time="soon")):
        assert "time" in blamed(gate(reference, broken))
    with pytest.raises(sg.InputError, match="needs time="):
        sg.compare(reference, batch, every="7D")


def test_real_novelty_still_blocks():
    bank = real_table("bank_marketing").drop(columns="y")
    year = pd.to_datetime(bank.month_start).dt.year
    for every in (None, "M"):
        report = sg.compare(bank[year == 2008], bank[year == 2010], time="month_start", every=every)
        assert "euribor3m" in blamed(report)
    wine = real_table("wine_quality").sort_values("colour", ascending=False, kind="stable")
    wine = wine.drop(columns="colour").assign(row=np.arange(len(wine)))
    assert blocks(sg.compare(wine[:4898], wine[4898:5300], time="row"))


@pytest.mark.slow
def test_a_suggested_policy_passes_seasons_blocks_faults_and_says_what_is_off():
    stream = weather(3, weeks=80).drop(columns="demand")
    place = (stream.time - START).dt.days // 7
    reference = stream[place < 52]
    replayed = sg.replay(reference, stream[place.between(52, 69)], time="time", every="7D")
    with pytest.warns(UserWarning, match="switched off: `max_unsupported`"):
        policy = replayed.suggest_policy()
    batch = stream[place == 72]
    assert not blocks(sg.compare(reference, batch, policy=policy))
    for fault in ("sentinel", "other units", "stuck", "nulls", "broken join", "thinned"):
        assert blocks(sg.compare(reference, FAULTS[fault][0](batch), policy=policy)), fault


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Ordinary periods come so near")
@pytest.mark.parametrize("is_dated", [True, False])
def test_a_suggested_policy_holds_in_months_that_its_history_lacks(is_dated):
    stream = weather(5, weeks=100).drop(columns="demand")
    place = (stream.time - START).dt.days // 7
    reference = stream[place < 52].drop(columns=[] if is_dated else "time")
    replayed = sg.replay(reference, stream[place.between(52, 63)], time="time", every="7D")
    policy = replayed.suggest_policy()
    assert set(policy.column_limits["month"]) == {"far"}

    def judge(batch):
        return blocks(sg.compare(stream[place < 52], batch, ignore="time", policy=policy))

    later = [stream[place == number] for number in range(66, 98, 4)]
    assert sum(bool(judge(batch)) for batch in later) <= (1 if is_dated else 3)
    assert judge(FAULTS["sentinel"][0](later[0]))
    assert judge(some(later[0], 0.3, month=-999))


@pytest.mark.parametrize("seed", range(3))
def test_a_column_that_is_nearly_always_zero_may_be_so_a_little_more_often(seed):
    rows, rng = shops.orders(12 * 7, seed=seed), np.random.default_rng(seed)
    share = np.where(rows.index < len(shops.last(rows)[0]), 0.05, 0.01)
    rows["waited"] = rng.integers(1, 40, len(rows)) * (rng.random(len(rows)) < share)
    assert shops.blocking(shops.check(*shops.last(rows))) == []


@pytest.mark.parametrize("seed", range(3))
def test_a_sparse_category_that_always_gains_values_may_gain_more_or_be_empty(seed):
    rows, rng = shops.orders(12 * 7, seed=seed), np.random.default_rng(seed)
    week = (rows.time - rows.time.min()).dt.days // 7
    firms = "firm " + (2 * week + rng.integers(3, size=len(rows))).astype(str)
    rows["firm"] = firms.where(rng.random(len(rows)) < 0.02 + 0.04 * (week % 3))
    reference, batch = shops.last(rows)
    assert shops.blocking(shops.check(reference, batch)) == []
    assert (
        shops.blocking(shops.check(reference, batch.assign(firm=batch.firm.mask(week > 0)))) == []
    )
    flooded = shops.check(reference, shops.some(batch, 0.6, firm="UNKNOWN"))
    assert {name for reason in shops.blocking(flooded) for name in reason.columns} == {"firm"}


@pytest.mark.parametrize("seed", range(3))
def test_a_holiday_on_a_new_weekday_is_no_missing_support(seed):
    rows = shops.orders(12 * 7, seed=seed)
    rows["weekday"] = rows.time.dt.day_of_week
    rows["open"] = (rows.weekday < 5).astype(int)
    reference, batch = shops.last(rows)
    holiday = batch.assign(open=batch.open.mask(batch.weekday == 3, 0))
    report = shops.check(reference, holiday)
    assert report.support.unsupported.any()
    assert "missing_support" not in shops.codes(report)


def test_a_past_fault_is_set_aside_even_among_few_periods():
    reference, batch = shops.last(shops.orders(8 * 7))
    older, latest = shops.last(reference)
    spoilt = pd.concat([older, shops.some(latest, 0.05, weight=-9999)])
    assert shops.codes(shops.check(spoilt, shops.some(batch, 0.05, weight=-9999))) == ["sentinel"]
    assert shops.blocking(shops.check(spoilt, batch)) == []
