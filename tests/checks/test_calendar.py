"""A period is held against periods like it, and no kind of column is blind."""

import numpy as np
import pandas as pd
import pytest

import shiftguard as sg
from tests.checks.seasons import weather, week
from tests.checks.shops import START, blocking, check, codes, last, orders, some, where
from tests.tables import real_table

RHYTHMS = {
    "quiet Sundays": (lambda day: 60 if day.day_of_week == 6 else 300, 35),
    "quiet Sundays for half a year": (lambda day: 60 if day.day_of_week == 6 else 300, 189),
    "busy Mondays": (lambda day: 400 if day.day_of_week == 0 else 100, 29),
    "a busy 1st": (lambda day: 400 if day.day == 1 else 100, 183),
    "a quiet 1st, once before": (lambda day: 60 if day.day == 1 else 300, 32),
    "steady growth": (lambda day: 60 * 1.04 ** (day - START).days, 50),
}


@pytest.mark.parametrize("rhythm", RHYTHMS)
def test_a_day_with_the_rows_of_days_like_it_passes(rhythm):
    rows, days = RHYTHMS[rhythm]
    assert codes(check(*last(orders(days, rows=rows), 1))) == []


def test_a_weekday_with_the_rows_of_a_weekend_blocks():
    reference, tuesday = last(orders(37, rows=lambda day: 40 if day.day_of_week > 4 else 300), 1)
    assert codes(check(reference, tuesday.sample(45, random_state=0))) == ["too_few_rows"]


def test_a_night_hour_passes_and_a_noon_with_as_few_rows_blocks():
    table = orders(6, rows=lambda day: 7000)
    table = table[(table.time.dt.hour >= 6) | (table.index % 5 == 0)]
    for hour, share, expected in ((3, 1, []), (12, 1, []), (12, 0.2, ["too_few_rows"])):
        start = START + pd.Timedelta(days=5, hours=hour)
        batch = table[table.time.dt.floor("h") == start].sample(frac=share, random_state=0)
        assert codes(check(table[table.time < start], batch)) == expected


def test_values_that_differ_on_sundays_pass_on_a_sunday_only():
    table = orders(57, rows=lambda day: 200)
    table = where(table, (table.time.dt.day_of_week == 6) & (table.index % 2 == 0), age=np.nan)
    before_monday, monday = last(table, 1)
    assert codes(check(*last(before_monday, 1))) == []
    assert codes(check(before_monday, some(monday, 0.5, age=np.nan))) == ["null_rise"]


def test_a_day_that_lacks_its_working_hours_names_the_gap():
    reference, day = last(orders(15, rows=lambda day: 400), 1)
    (reason,) = blocking(check(reference, day[~day.time.dt.hour.between(8, 15)]))
    assert reason.code == "gap" and "08:00:00 until 2024-01-15 16:00" in reason.message


def test_a_country_that_stops_on_the_second_day_is_named_with_the_day():
    reference, batch = last(orders(84))
    (reason,) = blocking(
        check(reference, batch[(batch.country != "CA") | (batch.time.dt.day_of_week < 2)])
    )
    assert reason.columns == ("country",) and "`CA` from 2024-03-" in reason.message


@pytest.mark.parametrize("every", ["W", None])
def test_closed_days_and_a_holiday_pass_but_two_lost_days_do_not(every):
    table = orders(82, rows=lambda day: 80 * (day.day_of_week < 5))
    reference, batch = last(table, 5)
    day = batch.time.dt.day_of_week
    for rows in (batch, batch[day > 0], batch[day != 2]):
        report = check(reference, rows, every=every)
        assert (codes(report), report.ordinary.every) == ([], "1 week")
    assert codes(check(reference, batch[~day.isin([1, 2])], every=every)) == ["gap"]


def test_calendar_months_are_periods_of_a_month():
    report = check(*last(orders(213, rows=lambda day: 20), 31))
    assert (report.ordinary.periods, report.ordinary.every, codes(report)) == (6, "1 month", [])


def test_a_period_of_the_reference_that_is_sent_again_is_stale():
    reference = last(orders(40 * 7, rows=lambda day: 30))[0]
    for weeks in (1, 30):
        old = reference[(reference.time - START).dt.days // 7 == 39 - weeks]
        assert codes(check(reference, old)) == ["stale"]


def test_a_wet_season_that_earlier_years_had_passes():
    table = orders(2 * 365 + 160, rows=lambda day: 25)
    is_wet = table.time.dt.day_of_year.between(152, 200)
    table["rain"] = np.random.default_rng(0).random(len(table)) < np.where(is_wet, 0.62, 0.22)
    assert codes(check(*last(table))) == []


def test_a_slow_measurement_is_no_calendar():
    table = orders(20 * 7)
    number = (table.time - START).dt.days // 7
    table = table.assign(price=1999 + 10 * number, plan=np.array(["v1", "v2", "v3"])[number // 7])
    reference, batch = last(table)
    for sound in (batch, batch.assign(plan="v4")):
        report = check(reference, sound)
        assert (codes(report), report.ordinary.calendar) == ([], ())
    for name, broken in (("price", batch.price / 100), ("plan", "UNKNOWN")):
        assert [x.columns for x in blocking(check(reference, batch.assign(**{name: broken})))] == [
            (name,)
        ]


@pytest.fixture(scope="module")
def nested():
    table = weather(0, weeks=14).drop(columns="demand")
    rng = np.random.default_rng(0)
    words = ["rain", "today", "bright", "wind", "over", "the", "bay", "later", "cold", "north"]
    return week(
        table.assign(
            reading=[{"level": round(x, 1), "unit": "m"} for x in rng.normal(20, 3, len(table))],
            vector=list(rng.normal(size=(len(table), 6))),
            tags=[list(rng.choice(words, rng.integers(1, 4), False)) for _ in table.index],
            remark=[" ".join(rng.choice(words, rng.integers(6, 12))) for _ in table.index],
        ),
        13,
    )


NESTED_FAULTS = {
    "reading": lambda cells: [{**x, "level": -9999} if n % 2 else x for n, x in enumerate(cells)],
    "vector": lambda cells: [0 * x for x in cells],
    "tags": lambda cells: [[] for _ in cells],
    "remark": lambda cells: cells.str[:10],
}


@pytest.mark.parametrize("name", [None, *NESTED_FAULTS])
def test_records_vectors_lists_and_texts_are_checked_beside_a_seasonal_column(nested, name):
    reference, batch = nested
    broken = batch.assign(**{name: NESTED_FAULTS[name](batch[name])}) if name else batch
    reasons = blocking(sg.compare(reference, broken, time="time"))
    assert [each.columns for each in reasons] == [(name,)] * bool(name)


def test_one_seasonal_column_lifts_no_limit_for_the_others():
    table = orders(20 * 7)
    table["temp"] = (
        (table.time - START).dt.days / 3 + table.score.sample(frac=1, random_state=0).to_numpy()
    ).round(1)
    reference, batch = last(table)
    report = check(reference, batch)
    assert (report.verdict.action, report.ordinary.seasonal) == ("pass", ("temp",))
    moved = check(reference, batch.assign(score=batch.score + 0.6)).verdict.reasons
    assert [(each.code, each.columns) for each in moved] == [("shift", ("score",))]
    (reason,) = blocking(check(reference[reference.age < 72], batch))
    assert (reason.code, reason.columns) == ("missing_support", ("age",))


@pytest.mark.parametrize(
    ("change", "words"),
    [(lambda x: x * 100, "100 times"), (lambda x: x + 273.15, "offset of about 273")],
)
def test_a_seasonal_column_in_other_units_is_one_reason_with_the_true_size(change, words):
    reference, batch = week(weather(0), 30)
    (reason,) = sg.compare(
        reference, batch.assign(temp=change(batch.temp)), time="time"
    ).verdict.reasons
    assert reason.columns == ("temp",) and words in reason.message


def test_another_population_lacks_support_and_is_not_in_other_units():
    wine = real_table("wine_quality")
    report = sg.compare(wine[wine.colour == "white"], wine[wine.colour == "red"], ignore="colour")
    assert codes(report) == ["missing_support"]
    assert "other units" not in report.to_text()


def test_infinite_values_raise_no_warning(recwarn):
    reference, batch = last(
        some(orders(70).astype({"age": float}), 0.01, score=np.inf, age=-np.inf)
    )
    assert codes(check(reference, batch)) == []
    assert not [each for each in recwarn if issubclass(each.category, RuntimeWarning)]
