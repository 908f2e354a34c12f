"""Broken batches block with no history, and their harmless twins do not."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shiftguard as sg
from shiftguard._checks.signs.repeats import loaded_twice
from tests.batches import customers, pair
from tests.checks.seasons import blocks
from tests.tables import real_table


def in_rows(frame, share, **values):
    chosen = np.arange(len(frame)) < share * len(frame)
    return frame.assign(**{name: frame[name].mask(chosen, x) for name, x in values.items()})


def priced(rows, seed):
    return [side.assign(price=3 * side.income) for side in pair(rows, seed)]


@pytest.mark.parametrize(("name", "value"), [("age", 37), ("channel", "web"), ("member", False)])
def test_a_column_that_varied_and_is_now_constant_blocks(name, value):
    reference, incoming = pair(1500, 0)
    reason = sg.compare(reference, incoming.assign(**{name: value})).verdict.reasons[0]
    assert (reason.code, reason.columns) == ("constancy", (name,))


@pytest.mark.parametrize("seed", range(3))
def test_a_true_subgroup_is_reweighted_since_the_other_columns_follow(seed):
    reference, incoming = (
        side.assign(rich=side.income * np.exp(side.score / 2) > 25_000) for side in pair(3000, seed)
    )
    assert sg.compare(reference, incoming[incoming.rich]).verdict.action == "reweight"
    assert "constancy" in blocks(sg.compare(reference, incoming.assign(rich=True)))


def test_adult_blocks_when_stuck_but_not_for_women_only():
    adult = real_table("adult").drop(columns=["split", "income"]).sample(8000, random_state=0)
    reference, incoming = adult[:2000], adult[2000:4000]
    for stuck in ({"capital_gain": 0}, {"age": 37}):
        assert blocks(sg.compare(reference, incoming.assign(**stuck)))["constancy"].columns == (
            *stuck,
        )
    assert sg.compare(reference, adult[2000:].query("sex == 'Female'")).verdict.action == "reweight"


def test_a_rare_value_that_is_absent_by_chance_passes():
    reference, incoming = pair(2000, 1, incoming_rows=300)
    report = sg.compare(reference.assign(fraud=reference.index < 20), incoming.assign(fraud=False))
    assert report.verdict.action == "pass"


def test_a_sentinel_is_named_first_and_blocks_under_any_limit_on_support():
    reference, incoming = pair(1000, 2)
    report = sg.compare(reference, in_rows(incoming, 0.05, spend=-9999))
    assert "`-9999`" in report.verdict.reasons[0].message
    assert sg.Policy(max_unsupported=1).decide(report).action == "block"
    assert "9999" not in report.to_text(values=False)
    both = [in_rows(side, 0.05, spend=-9999) for side in (reference, incoming)]
    assert sg.compare(*both).verdict.action == "pass"


def test_other_units_in_part_of_the_rows_block_but_more_decimals_do_not():
    reference, incoming = pair(1500, 3)
    assert "converted" in blocks(
        sg.compare(reference, in_rows(incoming, 0.3, age=incoming.age * 0.62))
    )
    finer = in_rows(incoming, 0.3, age=incoming.age + 0.25)
    assert not blocks(sg.compare(reference, finer))


@pytest.mark.parametrize("max_rows", [500, 100_000])
def test_a_batch_loaded_twice_blocks_even_with_fresh_ids(max_rows):
    reference, incoming = pair(3000, 4)
    twice = pd.concat([incoming, incoming]).assign(id=np.arange(6000) + 3000)
    report = sg.compare(reference.assign(id=np.arange(3000)), twice, max_rows=max_rows)
    assert report.verdict.reasons[0].code == "loaded_twice"


@given(st.integers(0, 999), st.integers(30, 3000), st.floats(0.2, 8))
def test_resampling_is_never_taken_for_a_second_load(seed, rows, times):
    rng = np.random.default_rng(seed)
    reference, batch = rng.integers(2**63, size=(2, rows)).astype(np.uint64)
    assert loaded_twice(reference, rng.choice(batch, int(times * rows))) is None
    assert loaded_twice(reference, np.tile(batch, 2)) is not None
    assert loaded_twice(np.tile(reference, 2), np.tile(batch, 2)) is None


def test_half_a_batch_loaded_again_blocks():
    reference, incoming = pair(1000, 5)
    assert "loaded_twice" in blocks(sg.compare(reference, pd.concat([incoming, incoming[:500]])))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda rows: in_rows(rows, 0.05, price=rows.price * 1000),
        lambda rows: in_rows(rows, 0.02, price=-999),
        lambda rows: in_rows(rows, 0.002, price=np.inf),
    ],
)
def test_labels_far_outside_the_reference_block(spoil):
    reference, incoming = priced(1000, 6)
    reason = sg.compare(reference, spoil(incoming), target="price").verdict.reasons[0]
    assert (reason.action, reason.columns) == ("block", ("price",))


def test_one_wild_label_is_found_outside_the_sample_and_a_long_tail_passes():
    reference, incoming = priced(20_000, 7)
    assert not blocks(sg.compare(reference[:300], incoming, target="price", max_rows=300))
    spoilt = in_rows(incoming, 1 / 20_000, price=1e12)
    assert "wild_labels" in blocks(sg.compare(reference, spoilt, target="price", max_rows=300))


@pytest.mark.parametrize("seed", range(3))
def test_a_limit_on_a_relation_blocks_a_broken_join_but_not_a_season_that_turns_it(seed):
    random = np.random.default_rng(seed)

    def air(slope):
        temp, noise = random.normal(size=(2, 1500))
        return pd.DataFrame({"temp": temp, "smog": slope * temp + 0.8 * noise})

    policy = sg.Policy(column_limits={"smog": {"relation": 0.5}})
    reference = air(0.6)
    assert "relation" in blocks(sg.compare(reference, air(0), policy=policy))
    assert "relation" not in blocks(sg.compare(reference, air(-0.6), policy=policy))


@pytest.mark.parametrize(
    ("wet", "factor", "is_blocked"), [(0.9, 3, True), (0.1, 3, False), (0.1, 100, True)]
)
def test_a_limit_on_scale_allows_for_the_bursts_of_a_column_that_is_mostly_zero(
    wet, factor, is_blocked
):
    random = np.random.default_rng(0)
    reference, batch = (
        pd.DataFrame({"rain": size * random.exponential(size=2000) * (random.random(2000) < wet)})
        for size in (1, factor)
    )
    report = sg.compare(reference, batch, policy={"column_limits": {"rain": {"scale": 1.5}}})
    marks = [each.value for each in report.marks if each.measure == "scale"]
    assert (max(marks, default=0) > 1.5) == is_blocked


def test_nulls_are_judged_by_their_own_limit_alone():
    reference, incoming = pair(2000, 8)
    report = sg.compare(
        reference, in_rows(incoming, 0.03, score=np.nan), policy={"max_null_rise": 0.5}
    )
    assert not blocks(report)
    assert sg.Policy(max_null_rise=0.01).decide(report).reasons[0].code == "null_rise"


def test_a_misspelt_column_in_the_limits_is_named_with_the_nearest():
    rows = customers(400, 9)
    report = sg.compare(rows[:200], rows[200:], policy={"column_limits": {"Incme": {"outside": 0}}})
    assert any("`Incme`" in note and "`income`" in note for note in report.warnings)
    report = sg.compare(
        rows[:200], rows[200:], policy={"column_limits": {"income": {"outside": 1}}}
    )
    assert not any("column_limits" in note for note in report.warnings)
