import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.pandas import column, data_frames, range_indexes

import shiftguard as sg
from shiftguard._core.threads import thread_count
from tests.batches import codes, f1, holed, pair, tilted
from tests.tables import real_table

seeds = st.integers(0, 10_000)


def moved(seed, rows=300):
    reference, incoming = pair(rows, seed)
    return reference, incoming.assign(age=incoming.age + seed % 4 * 5)


def assert_same_result(first, second):
    assert first.verdict.action == second.verdict.action
    assert first.shift.auc.value == pytest.approx(second.shift.auc.value, abs=1e-3)
    for left, right in [
        (first.weights.sample_weight, second.weights.sample_weight),
        (first.support.unsupported, second.support.unsupported),
    ]:
        pd.testing.assert_series_equal(left.sort_index(), right.sort_index(), rtol=1e-3)


@pytest.mark.slow
@given(seeds, st.permutations(range(7)))
def test_column_order_is_irrelevant(seed, order):
    reference, incoming = moved(seed)
    shuffled = sg.compare(reference.iloc[:, order], incoming.iloc[:, order[::-1]])
    assert shuffled.to_dict() == sg.compare(reference, incoming).to_dict()


@pytest.mark.slow
@given(seeds)
def test_row_order_is_irrelevant_and_results_follow_the_rows(seed):
    sides = moved(seed)
    shuffled = [side.sample(frac=1, random_state=seed) for side in sides]
    report = sg.compare(*shuffled)
    assert report.weights.sample_weight.index.equals(shuffled[0].index)
    assert_same_result(report, sg.compare(*sides))


@pytest.mark.slow
@given(seeds, st.sampled_from([["a"] * 300, list(np.linspace(1, 0, 300))]))
def test_any_index_is_carried_and_changes_nothing(seed, index):
    reference, incoming = moved(seed)
    report = sg.compare(reference.set_axis(index), incoming.set_axis(index))
    assert report.to_dict() == sg.compare(reference, incoming).to_dict()
    assert list(report.weights.sample_weight.index) == list(report.support.unsupported.index)
    assert list(report.weights.sample_weight.index) == index


@pytest.mark.slow
@given(seeds, st.sampled_from([1e-6, 0.3048, 12, 1e6]))
def test_a_change_of_units_on_both_sides_changes_nothing(seed, factor):
    sides = moved(seed)
    scaled = [side.assign(age=side.age * factor, income=side.income * factor) for side in sides]
    assert_same_result(sg.compare(*scaled), sg.compare(*sides))


any_frame = data_frames(
    [
        column("real", st.floats()),
        column("small", st.floats(0, 1, width=16)),
        column("whole", dtype="int64"),
        column("text", st.none() | st.text(max_size=3)),
        column("flag", dtype=bool),
    ],
    index=range_indexes(20, 80),
)


@pytest.mark.slow
@given(any_frame, any_frame)
def test_any_frames_give_a_sound_report_and_are_left_unchanged(reference, incoming):
    before = reference.copy(), incoming.copy()
    report = sg.compare(reference, incoming)
    assert reference.equals(before[0]) and incoming.equals(before[1])
    if report.weights is None:
        assert report.verdict.action == "block"
    else:
        weights = report.weights.sample_weight
        assert np.isfinite(weights).all() and (weights >= 0).all()
        assert weights.mean() == pytest.approx(1)
        assert 0 < report.shift.p_value <= 1


def test_the_thread_count_is_irrelevant():
    reference, incoming = moved(1, rows=16_000)
    one, four = (sg.compare(reference, incoming, n_jobs=jobs) for jobs in (1, 4))
    assert one.to_dict() == four.to_dict()
    assert one.weights.sample_weight.equals(four.weights.sample_weight)


def test_the_cpu_limit_caps_the_threads_unless_they_are_given(monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    assert thread_count(None) == 1
    assert thread_count(3) == 3


def test_single_steps_give_the_results_of_compare():
    sides = moved(3)
    report = sg.compare(*sides)
    assert sg.measure_shift(*sides) == report.shift
    assert sg.estimate_weights(*sides).sample_weight.equals(report.weights.sample_weight)
    assert sg.measure_support(*sides).unsupported.equals(report.support.unsupported)


def test_rows_outside_the_sample_are_flagged_and_counted_too():
    reference, incoming, truth = holed(6000, 0, lambda f: (f.age > 60) & (f.channel == "web"))
    support = sg.compare(reference, incoming, max_rows=2000).support
    assert f1(support.unsupported, truth) > 0.9
    assert support.regions[0].incoming_rows > 0.8 * truth.sum()


def test_profiles_show_the_weights_closing_the_gap():
    reference, incoming, _ = tilted(3000, 0, lambda f: np.exp(f.age / 30))
    profile = sg.compare(reference, incoming).profiles[0]
    before, after = (
        np.abs(np.subtract(shares, profile.incoming)).sum()
        for shares in (profile.reference, profile.reweighted)
    )
    assert profile.column == "age"
    assert after < before / 3


def test_importing_the_package_loads_no_numerical_library_or_adapter():
    heavy = {"numpy", "pandas", "airflow", "great_expectations"}
    code = (
        f"import sys, shiftguard; shiftguard.Policy(); sys.exit(bool({heavy} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_every_public_name_loads():
    assert all(getattr(sg, name).__name__ == name for name in sg.__all__)


@pytest.mark.slow
def test_adult_train_against_test_passes_and_against_older_people_is_reweighted():
    adult = real_table("adult")
    train, test = adult[adult.split == "train"], adult[adult.split == "test"]
    assert sg.compare(train, test, target="income", ignore="split").verdict.action == "pass"
    older = test.sample(8000, weights=test.age**2, replace=True, random_state=0)
    report = sg.compare(train, older, target="income", ignore="split")
    assert report.verdict.action == "reweight"
    assert next(iter(report.shift.importances)) == "age"


def test_red_wine_is_unsupported_by_white():
    wine = real_table("wine_quality")
    report = sg.compare(wine[wine.colour == "white"], wine[wine.colour == "red"], ignore="colour")
    assert report.verdict.action == "block"
    assert "missing_support" in codes(report)


def test_the_bank_in_2010_is_blocked_for_its_economic_indicators():
    bank = real_table("bank_marketing")
    year = pd.to_datetime(bank.month_start).dt.year
    verdict = sg.compare(bank[year == 2008], bank[year == 2010], target="y").verdict
    assert verdict.action == "block"
    assert all(name in verdict.reasons[0].message for name in ("euribor3m", "nr_employed"))
