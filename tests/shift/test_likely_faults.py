import numpy as np
import pandas as pd
import pytest

import shiftguard as sg
from tests.batches import pair, tilted
from tests.tables import real_table

ROWS = 1500
COLUMNS = {
    "whole": lambda rng: rng.integers(18, 80, ROWS),
    "small_counts": lambda rng: rng.poisson(1.2, ROWS),
    "flag": lambda rng: (rng.random(ROWS) < 0.2).astype(int),
    "few_values": lambda rng: rng.choice([0.0254, 0.1016, 0.3048], ROWS),
    "mostly_zero": lambda rng: (rng.random(ROWS) < 0.1) * rng.gamma(2, 2, ROWS).round(1),
    "prices": lambda rng: rng.lognormal(3, 0.5, ROWS).round(2),
    "signed": lambda rng: rng.normal(0, 10, ROWS).round(),
    "narrow": lambda rng: rng.normal(1013, 7, ROWS),
}


def change(reference, incoming):
    """Of a lone column, so that no other can give the fault away."""
    shift = sg.measure_shift(pd.DataFrame({"x": reference}), pd.DataFrame({"x": incoming}))
    return shift.columns[0]


def sides(name, seed=0):
    rng = np.random.default_rng(seed)
    return COLUMNS[name](rng), COLUMNS[name](rng)


@pytest.mark.parametrize("name", COLUMNS)
@pytest.mark.parametrize("factor", [1.609, 0.3048, 60, 0.001])
def test_other_units_are_named_with_their_factor(name, factor):
    reference, incoming = sides(name)
    found = change(reference, incoming * factor)
    assert (found.kind, found.is_likely_fault) == ("scale", True)
    assert float(found.description.split()[1]) == pytest.approx(factor, rel=0.1)


@pytest.mark.parametrize("decimals", [0, 1, 12])
@pytest.mark.parametrize(
    ("factor", "offset", "kind", "words"),
    [
        (1, 273.15, "offset", "an offset of about 273"),
        (1.8, 32, "scale_and_offset", "about 1.8 times as large, plus 32"),
        (1, -1000, "offset", "an offset of about -1,000"),
    ],
)
def test_an_offset_is_not_taken_for_a_factor(factor, offset, kind, words, decimals):
    reference, incoming = np.random.default_rng(0).normal(18, 6, (2, ROWS)).round(decimals)
    found = change(reference, (incoming * factor + offset).round(max(decimals, 1)))
    assert (found.kind, found.description) == (kind, f"{words}: other units?")
    assert found.is_likely_fault


@pytest.mark.parametrize("seed", range(3))
def test_an_offset_in_one_narrow_season_is_not_taken_for_a_factor(seed):
    rng = np.random.default_rng(seed)
    year, winter = rng.normal(12, 9, ROWS), rng.normal(0, 4, ROWS)
    found = change(year, winter + 273)
    assert (found.kind, found.is_likely_fault) == ("offset", True)
    assert not change(year, winter).is_likely_fault
    assert change(year, rng.permutation(year) * 3 + 500).kind == "scale_and_offset"


def test_other_units_are_named_in_a_batch_that_drifted_too():
    reference, incoming = sides("whole")
    assert "1.61 times" in change(reference, incoming[incoming > 40] * 1.609).description


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, moved: rng.normal(moved / 3, 1, ROWS),
        lambda rng, moved: rng.normal(50 + 15 * moved, 10, ROWS).round(1),
        lambda rng, moved: rng.normal(0, 1 + moved, ROWS),
        lambda rng, moved: rng.lognormal(0.5 * moved, 0.5, ROWS),
        lambda rng, moved: rng.lognormal(3 + 0.7 * moved, 1, ROWS).round(2),
        lambda rng, moved: rng.integers(18, 80, ROWS) + 8 * moved,
        lambda rng, moved: (
            rng.gamma(2, 40 - 10 * moved, ROWS).round()
            + (not moved) * (rng.random(ROWS) < 0.03) / 7
        ),
        lambda rng, moved: rng.choice([93.918, 93.444] if moved else [93.2, 92.713], ROWS),
        lambda rng, moved: rng.poisson(2 + 2 * moved, ROWS),
        lambda rng, moved: rng.integers(1, 7, ROWS) + 6 * moved,
        lambda rng, moved: rng.choice(3, ROWS, p=[0.5, 0.45, 0.05] if moved else [0.5, 0.05, 0.45]),
    ],
)
def test_another_population_is_no_fault(draw):
    for rng in map(np.random.default_rng, range(4)):
        assert not change(draw(rng, 0), draw(rng, 1)).is_likely_fault


def test_related_columns_tell_other_units_from_richer_customers():
    reference, richer, _ = tilted(1000, 0, lambda f: np.minimum(f.income, 1e5) ** 2)
    assert richer.income.median() / reference.income.median() == pytest.approx(1.6, abs=0.15)
    assert not any(c.is_likely_fault for c in sg.measure_shift(reference, richer).columns)
    incoming = pair(1000, 0)[1]
    first, second, *_ = sg.measure_shift(reference, incoming.eval("income = income * 1.6")).columns
    assert (first.name, first.is_likely_fault, first.partner) == ("income", True, None)
    assert second.share == 0


@pytest.mark.parametrize("seed", range(3))
def test_real_miles_in_kilometres_blame_no_other_column(seed):
    flights = real_table("nyc_flights")[["distance", "dest", "carrier", "dep_delay"]]
    reference, incoming = (flights.sample(2000, random_state=s) for s in (seed, seed + 9))
    first, *others = sg.measure_shift(
        reference, incoming.eval("distance = distance * 1.609")
    ).columns
    assert first.description == "about 1.61 times as large: other units?"
    assert not any(other.partner or other.is_likely_fault for other in others)


def labels(seed, names=("New York", "Zürich", "P007", "A+"), shares=(0.4, 0.3, 0.2, 0.1)):
    return pd.Series(np.random.default_rng(seed).choice(names, ROWS, p=shares))


@pytest.mark.parametrize(
    ("respell", "words"),
    [
        (lambda x: x.str.upper(), "`New York` is now `NEW YORK`"),
        (lambda x: x + " ", '`New York` is now `"New York "`'),
        (lambda x: x.replace("P007", "P-007"), "`P007` is now `P-007`"),
        (lambda x: x.replace("Zürich", "Zurich"), "`Zürich` is now `Zurich`"),
        (lambda x: x.mask(x.index < 150, x.str.lower()), "respelt in 10% of rows"),
        (lambda x: x.replace("New York", "NYC"), "`New York` may now be `NYC`"),
        (lambda x: "k" + x.str.len().astype(str), "renamed in 100% of rows"),
    ],
)
def test_respelt_labels_are_named(respell, words):
    found = change(labels(0), respell(labels(1)))
    assert (found.kind, found.is_likely_fault) == ("respelt", True)
    assert words in found.description


@pytest.mark.parametrize(
    "incoming",
    [
        labels(1).mask(lambda x: x.index < 150, "Lima"),
        labels(1).mask(lambda x: x.index < 150, "A-"),
        labels(1).mask(lambda x: x.index < 3, "new york"),
        labels(1, ("New York", "Zürich", "P007", "Lima"), (0.2, 0.2, 0.2, 0.4)),
        labels(1, shares=(0, 0, 0.5, 0.5)),
    ],
)
def test_labels_that_really_came_or_went_are_not_respelt(incoming):
    assert not change(labels(0), incoming).is_likely_fault


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_any_odd_numbers_give_a_report_and_an_unchanged_column_no_fault():
    odd = np.array([0, 0, 1, -1, 2, 0.1, 999, 1e-30, 1e30, 4e8 + 1, np.inf, -np.inf, np.nan])
    for rng in map(np.random.default_rng, range(120)):
        values = rng.choice(odd, rng.integers(2, 7))
        shares = rng.dirichlet(np.full(len(values), 0.5))
        reference, incoming = rng.choice(values, (2, 200), p=shares)
        factor, offset = rng.choice([1, 1, -1, 1.609, 1e6]), rng.choice([0, 0, 0.1, 273])
        frames = (
            pd.DataFrame({"x": x, "y": rng.normal(size=200)})
            for x in (reference, incoming * factor + offset)
        )
        report = sg.compare(*frames)
        if report.shift and (factor, offset) == (1, 0):
            assert not any(column.is_likely_fault for column in report.shift.columns)
        if report.support:
            assert all(0 <= (region.distance or 0) < np.inf for region in report.support.regions)
