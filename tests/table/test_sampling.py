import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import shiftguard as sg
from shiftguard._sources.base import Source
from shiftguard._table.reading.sampling import Sampler, draw
from tests.sources.samples import customers


def drawn(frame, size, salt="0", chunk=700):
    def chunks():
        return (frame.iloc[start : start + chunk] for start in range(0, len(frame), chunk))

    return draw(chunks, Sampler(size, tuple(frame.columns), salt))[0]


@given(
    rows=st.lists(st.tuples(st.integers(0, 5), st.sampled_from(["a", "1", None])), min_size=12),
    chunk=st.integers(2, 12),
    seed=st.integers(0, 99),
)
def test_the_sample_ignores_the_order_of_rows_columns_and_chunks(rows, chunk, seed):
    frame = pd.DataFrame(rows, columns=["x", "y"]).astype({"y": object})
    shuffled = frame.sample(frac=1, random_state=seed)[["y", "x"]]
    first, second = (s.fillna("null") for s in (drawn(frame, 5), drawn(shuffled, 5, chunk=chunk)))
    assert len(first) == 5
    assert first.to_dict("list") == second.to_dict("list")


@pytest.mark.parametrize("singles", [0, 1000])
def test_copies_of_a_row_are_drawn_as_a_uniform_sample_would_draw_them(singles):
    frame = pd.DataFrame({"x": [-1] * 600 + [-2] * (1400 - singles) + list(range(singles))})
    counts = [(drawn(frame, 200, str(salt)).x == -1).sum() for salt in range(150)]
    law = stats.hypergeom(2000, 600, 200)
    assert abs(np.mean(counts) - law.mean()) < 3 * law.std() / np.sqrt(150)
    assert 0.82 < np.std(counts) / law.std() < 1.18


def test_a_sorted_table_is_drawn_from_end_to_end_with_no_row_twice():
    sample = drawn(pd.DataFrame({"x": np.arange(50_000) + 10**12}), 2000, chunk=5000)
    assert sample.x.is_unique
    assert stats.kstest((sample.x - 10**12) / 50_000, "uniform").pvalue > 0.01


def test_rows_that_differ_only_inside_a_vector_are_told_apart():
    sample = drawn(pd.DataFrame({"v": list(np.eye(300))}), 100)
    assert len({cell.argmax() for cell in sample.v}) == 100


def test_windows_that_share_rows_pass_and_their_overlap_is_told():
    history = customers(9000, seed=3).drop(columns=["customer", "seen"])
    for seed in range(3):
        report = sg.compare(history.head(6000), history.tail(6000), max_rows=2000, seed=seed)
        assert report.verdict.action == "pass"
        assert report.shift.auc.value == pytest.approx(0.5, abs=0.03)
        assert report.overlap == pytest.approx(0.5, abs=0.07)


def test_weights_and_flags_cover_every_row_and_their_figures_are_exact():
    reference = customers(9000, seed=1).set_axis([f"r{n % 100}" for n in range(9000)])
    incoming = customers(8000, seed=2, older=0.5).set_axis(np.arange(8000)[::-1])
    incoming.iloc[-400:, incoming.columns.get_loc("city")] = "Oslo"
    before = reference.copy()
    report = sg.compare(reference, incoming, key="customer", max_rows=2000)

    pd.testing.assert_frame_equal(reference, before)
    assert (report.reference_rows, report.incoming_rows) == (9000, 8000)
    pd.testing.assert_series_equal(report.reference_keys, reference.customer)
    pd.testing.assert_series_equal(report.incoming_keys, incoming.customer)
    weights, support = report.weights.sample_weight, report.support
    assert weights.index.equals(reference.index)
    assert weights.mean() == pytest.approx(1)
    assert report.weights.effective_sample_size == pytest.approx(9000**2 / (weights**2).sum())
    assert np.average(reference.age, weights=weights) == pytest.approx(incoming.age.mean(), abs=1.5)
    pd.testing.assert_series_equal(support.unsupported, incoming.city == "Oslo", check_names=False)
    assert (support.regions[0].reference_rows, support.regions[0].incoming_rows) == (0, 400)
    assert support.unsupported_fraction.value == pytest.approx(0.05, abs=0.002)


def test_label_weights_cover_every_row():
    def labelled(rows, share, seed):
        random = np.random.default_rng(seed)
        y = random.random(rows) < share
        return pd.DataFrame({"x": random.normal(2.5 * y), "y": np.where(y, "yes", "no")})

    reference, incoming = labelled(6000, 0.2, 1), labelled(6000, 0.5, 2).drop(columns="y")
    weights = sg.compare(reference, incoming, target="y", assume="label", max_rows=2000).weights
    assert weights.basis == "label"
    assert np.average(reference.y == "yes", weights=weights.sample_weight) == pytest.approx(
        0.5, abs=0.06
    )


def test_a_table_that_grows_between_passes_is_worth_a_retry():
    class Growing(Source):
        name, rows = "the log", 1000

        def chunks(self):
            self.rows += 1
            yield customers(self.rows, seed=1)

    with pytest.raises(sg.SourceError, match="the log changed"):
        sg.compare(Growing(), customers(300, seed=2), max_rows=300)


@pytest.mark.parametrize("seed", range(3))
def test_copies_of_a_sampled_reference_are_counted_in_all_of_it(seed):
    rows = pd.DataFrame(np.random.default_rng(seed).normal(size=(21_000, 3)))
    report = sg.compare(rows[:20_000], rows[18_960:], max_rows=1000)
    assert report.overlap == pytest.approx(1040 / 2040, abs=0.04)


@pytest.mark.parametrize("seed", range(2))
def test_overlap_from_a_sample_is_the_whole_tables_where_rows_repeat_by_nature(seed):
    random = np.random.default_rng(seed)
    kinds = pd.DataFrame(random.integers(0, 40, (6000, 6)), columns=list("abcdef"))
    reference = kinds[:3000].sample(20_000, replace=True, random_state=seed)
    batch = kinds.sample(1500, replace=True, random_state=seed + 9)
    whole = sg.compare(reference, batch).overlap
    assert whole == pytest.approx(0.5, abs=0.05)
    assert sg.compare(reference, batch, max_rows=2000).overlap == pytest.approx(whole, abs=0.03)
