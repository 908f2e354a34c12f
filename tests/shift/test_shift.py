import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom, hypergeom, norm

import shiftguard as sg
from shiftguard._shift.column_tests import _log_p
from tests.batches import customers, most_by_chance, pair, tilted


def unequal(seed):
    return pair(3000, seed, 60)


def two_coins(seed):
    rng = np.random.default_rng(seed)
    return [pd.DataFrame(rng.random((300, 2)) < [0.5, 0.1], columns=["a", "b"]) for _ in "qp"]


def each_row_copied(seed):
    return [side.loc[side.index.repeat(5)] for side in pair(100, seed)]


def sorted_rows(seed):
    return [side.sort_values("income") for side in pair(200, seed)]


def repeated_customers(seed, groups=120, first_id=0):
    rng = np.random.default_rng([seed, first_id])
    base = customers(groups, [seed, first_id]).assign(customer=np.arange(groups) + first_id)
    rows = base.loc[base.index.repeat(rng.geometric(0.2, groups))]
    return rows.assign(
        spend=rows.spend + rng.normal(size=len(rows)), score=rng.normal(size=len(rows))
    )


def assert_false_alarms_at_most_alpha(p_values, sharp_at=0.25):
    """A doubled rate at the level `sharp_at` fails 49 times in 50; lower levels need more runs."""
    runs = len(p_values)
    assert binom.cdf(most_by_chance(runs, sharp_at), runs, 2 * sharp_at) < 0.02
    for alpha in (0.25, 0.05, 0.01):
        assert np.sum(np.array(p_values) < alpha) <= most_by_chance(runs, alpha)


@pytest.mark.slow
def test_false_alarms_stay_at_alpha():
    pooled = []
    for draw in (lambda seed: pair(50, seed), unequal, two_coins, each_row_copied, sorted_rows):
        p_values = [sg.measure_shift(*draw(len(pooled) + run)).p_value for run in range(160)]
        assert_false_alarms_at_most_alpha(p_values)
        pooled += p_values
    assert_false_alarms_at_most_alpha(pooled, sharp_at=0.05)


@pytest.mark.slow
def test_false_alarms_stay_at_alpha_with_a_chosen_classifier():
    shifts = [sg.measure_shift(*pair(150, s), classifier="logistic") for s in range(100)]
    assert_false_alarms_at_most_alpha([shift.p_value for shift in shifts])


@pytest.mark.slow
@pytest.mark.parametrize("incoming_groups", [120, 15])
def test_group_keeps_false_alarms_at_alpha_where_rows_alone_would_not(incoming_groups):
    pairs = [
        (repeated_customers(seed), repeated_customers(seed, incoming_groups, 1000))
        for seed in range(100)
    ]
    grouped = [sg.measure_shift(*sides, group="customer") for sides in pairs]
    assert_false_alarms_at_most_alpha([shift.p_value for shift in grouped])
    assert np.mean([shift.auc.value for shift in grouped]) == pytest.approx(0.5, abs=0.03)
    assert all(sg.measure_shift(*sides, ignore="customer").p_value < 0.05 for sides in pairs[:5])


def test_group_still_finds_a_real_shift():
    incoming = repeated_customers(0, first_id=1000)
    incoming["age"] += 20
    shift = sg.measure_shift(repeated_customers(0), incoming, group="customer")
    assert shift.p_value < 0.001
    assert next(iter(shift.importances)) == "age"


@pytest.mark.parametrize("keeps_id", [True, False])
def test_clustered_rows_without_a_group_bring_a_warning(keeps_id):
    sides = [repeated_customers(0, 400, first).sample(frac=1, random_state=0) for first in (0, 999)]
    sides = [side.rename(columns={"customer": "customer_id"}) for side in sides]
    report = sg.compare(*sides, ignore=() if keeps_id else "customer_id")
    assert any("`group`" in warning for warning in report.warnings)
    assert not sg.compare(*sides, group="customer_id").warnings


def test_a_time_series_brings_a_warning_and_independent_rows_none():
    walks = pd.DataFrame(np.random.default_rng(0).normal(size=(1000, 3)).cumsum(axis=0))
    assert any("`group`" in warning for warning in sg.compare(walks[:500], walks[500:]).warnings)
    assert not any(sg.compare(*sorted_rows(seed)).warnings for seed in range(10))


@pytest.mark.parametrize(
    ("rows", "incoming_rows", "marked"), [(2000, 1000, 30), (100_000, 300, 1000), (100, 50, 20)]
)
def test_a_column_test_is_close_to_the_exact_test_in_the_tail(rows, incoming_rows, marked):
    law = hypergeom(rows, marked, incoming_rows)
    found = int(law.isf(1e-3))
    sizes = np.append(np.full(10, (rows - marked) / 10), marked)
    incoming = np.append(np.full(10, (incoming_rows - found) / 10), found)
    log_p = _log_p(np.eye(11)[[10]], sizes[None], incoming[None], np.ones(1))[0]
    assert np.exp(log_p) == pytest.approx(2 * law.sf(found - 1), rel=0.25)


@pytest.mark.slow
def test_the_auc_interval_covers_the_true_auc():
    truth, covered = norm.cdf(0.5 / np.sqrt(2)), 0
    for seed in range(60):
        reference, incoming = pair(1000, seed)
        auc = sg.measure_shift(reference, incoming.assign(score=incoming.score + 0.5)).auc
        covered += auc.low <= truth <= auc.high
    assert 60 - covered <= most_by_chance(60, 0.05)


def some(frame, share):
    return np.arange(len(frame)) < share * len(frame)


FAULTS = {
    "nulls": ("spend", lambda f: f.spend.mask(some(f, 0.1)), "nulls 0% to 10%"),
    "value_share": ("score", lambda f: f.score.mask(some(f, 0.05), 0.25), "`0.25` from 0% to 5%"),
    "scale": ("income", lambda f: f.income * 1000, "about 1,000 times as large: other units?"),
    "location": ("age", lambda f: f.age + 8, "median "),
    "shape": ("score", lambda f: f.score + 9 * some(f, 0.04), "above the reference's greatest"),
    "spread": ("score", lambda f: f.score * 0.6, "rows between"),
    "infinities": ("score", lambda f: f.score.mask(some(f, 0.03), np.inf), "infinities 0% to 3%"),
    "new_value": (
        "channel",
        lambda f: f.channel.mask(some(f, 0.09), "Mobile"),
        "new value `Mobile` in 9% of rows",
    ),
}


@pytest.mark.parametrize("kind", FAULTS)
def test_a_fault_is_found_ranked_first_and_put_in_words(kind):
    name, fault, words = FAULTS[kind]
    reference, incoming = pair(1000, 0)
    shift = sg.measure_shift(reference, incoming.assign(**{name: fault}))
    assert shift.p_value < 0.001
    assert (shift.columns[0].name, shift.columns[0].kind) == (name, kind)
    assert words in shift.columns[0].description
    assert sum(shift.importances.values()) == pytest.approx(1)


def test_a_change_between_two_columns_names_the_pair():
    reference, incoming = pair(1000, 0)
    incoming.loc[:199, "spend"] = incoming.spend[:200].to_numpy()[::-1]
    first = sg.measure_shift(reference, incoming).columns[0]
    assert {first.name, first.partner} == {"income", "spend"}
    assert first.kind == "relation"


def test_an_interaction_that_no_column_shows_is_found():
    reference, incoming, _ = tilted(1000, 0, lambda f: 1 + ((f.age > 48) == (f.score > 0)) * 1.5)
    shift = sg.measure_shift(reference, incoming)
    assert shift.p_value < 0.001
    assert {shift.columns[0].name, shift.columns[0].partner} == {"age", "score"}


def test_a_shift_spread_thinly_over_many_columns_is_found():
    rng = np.random.default_rng(0)
    sides = [pd.DataFrame(rng.normal(mean, size=(1000, 200))) for mean in (0, 0.06)]
    shift = sg.measure_shift(*sides)
    assert shift.p_value < 0.001
    assert shift.auc.value > 0.6


def test_twin_columns_share_equally_and_many_values_earn_nothing():
    reference, incoming = pair(2000, 0)
    incoming["score"] += 0.4
    rng = np.random.default_rng(0)
    sides = [
        side.assign(twin=side.score * 2, shop=rng.integers(0, 300, 2000).astype(str))
        for side in (reference, incoming)
    ]
    shares = sg.measure_shift(*sides).importances
    assert shares["score"] == pytest.approx(shares["twin"]) == pytest.approx(0.5, abs=0.03)
    assert shares["shop"] == 0


def undersampled(seed, unevenly):
    """A reference whose rows were kept with a chance that rises with `score`, and their weights."""
    pool, incoming = pair(2000, seed, 300)
    chance = unevenly(pool.score)
    kept = np.random.default_rng([seed, 2]).random(len(pool)) < chance
    return pool.assign(stands_for=1 / chance)[kept], incoming


@pytest.mark.slow
@pytest.mark.parametrize(
    "unevenly", [lambda x: np.where(x > 1, 1, 0.1), lambda x: 0.03 + 0.5 / (1 + np.exp(-2 * x))]
)
def test_false_alarms_stay_at_alpha_between_a_weighted_sample_and_its_population(unevenly):
    pairs = [undersampled(seed, unevenly) for seed in range(100)]
    shifts = [sg.measure_shift(*sides, sample_weight="stands_for") for sides in pairs]
    assert_false_alarms_at_most_alpha([shift.p_value for shift in shifts])
    reference, incoming = pairs[0]
    assert sg.measure_shift(reference, incoming, ignore="stands_for").p_value < 0.001
    older = incoming.assign(age=incoming.age + 15)
    assert sg.measure_shift(reference, older, sample_weight="stands_for").p_value < 0.001
