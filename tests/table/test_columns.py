"""No column escapes the gate: each fault blocks and names it, and its harmless twin passes."""

import datetime
import json
import os
import platform
import sqlite3
import sys
from decimal import Decimal
from subprocess import check_output

import numpy as np
import pandas as pd
import pytest

import shiftguard as sg
from shiftguard._core.phrases import without_cells
from tests.batches import codes

ROWS = 1000
#: Where each side's ids and dates start.
OLD, NEW, EARLIER = 2000, 3000, 1000


def compare(name, ours, theirs, save=lambda frame, side: frame, **options):
    """Two tables that differ in nothing but this column. The other one is the same noise."""
    sides = [
        pd.DataFrame({name: cells, "noise": np.random.default_rng(seed).normal(size=len(cells))})
        for seed, cells in enumerate([pd.Series(ours), pd.Series(theirs)])
    ]
    return sg.compare(*map(save, sides, ["reference", "incoming"]), **options)


def blocking(report):
    return {n for each in report.verdict.reasons if each.action == "block" for n in each.columns}


def rng(seed):
    return np.random.default_rng([7, seed])


def with_some(cells, value, share=0.05):
    cells = pd.Series(cells)
    return cells.mask(cells.index < share * len(cells), value)


def counter(start):
    return np.arange(start, start + ROWS)


def moments(start):
    seconds = counter(start) * 3600 + rng(start).integers(3600, size=ROWS)
    return pd.Series(pd.Timestamp("2021-01-01") + pd.to_timedelta(seconds, unit="s"))


def epoch(start):
    return (moments(start) - pd.Timestamp(0)) // pd.Timedelta(seconds=1)


def skus(start):
    return pd.Series([f"SKU-{number:06}" for number in counter(start)])


def uuids(start):
    return pd.Series([f"{a:08x}-{b:04x}" for a, b in rng(start).integers(2**16, size=(ROWS, 2))])


#: {column name: its cells, from where they start}
MARKERS = {
    "row": counter,
    "order_id": lambda start: counter(start) // 3 * 7,
    "snowflake": lambda start: counter(start) * 4099 + 2**61,
    "sku": skus,
    "token": uuids,
    "seen": moments,
    "day": lambda start: moments(start).dt.floor("D"),
    "written": lambda start: moments(start).dt.strftime("%d/%m/%Y %H:%M"),
    "digits": lambda start: moments(start).dt.strftime("%Y%m%d").astype(int),
    "created": epoch,
    "t": lambda start: epoch(start) * 1000,
}


@pytest.mark.parametrize("name", MARKERS)
def test_fresh_ids_and_later_or_earlier_dates_pass(name):
    for start in (NEW, EARLIER):
        report = compare(name, MARKERS[name](OLD), MARKERS[name](start))
        assert report.verdict.action == "pass"
        assert report.checks[name].startswith("by its form")


@pytest.mark.parametrize("name", MARKERS)
def test_ids_and_dates_that_are_stuck_block(name):
    reference = MARKERS[name](OLD)
    report = compare(name, reference, [pd.Series(reference)[500]] * ROWS)
    assert codes(report) == ["changed_form"]
    assert blocking(report) == {name}
    assert report.shift is not None


FAULTS = {
    "blank": ("sku", lambda cells: cells.str.slice(0, 0)),
    "placeholder": ("sku", lambda cells: with_some(cells, "UNKNOWN")),
    "separator": ("sku", lambda cells: cells.str.replace("-", "_")),
    "case": ("token", lambda cells: cells.str.upper()),
    "cut short": ("token", lambda cells: cells.str.slice(4, 11)),
    "repeats": ("sku", lambda cells: cells[cells.index // 2].to_numpy()),
    "sentinel": ("row", lambda cells: with_some(cells, 999_999)),
    "fractions": ("order_id", lambda cells: cells * 1.609),
    "hundredfold": ("order_id", lambda cells: cells * 100),
    "1970": ("seen", lambda cells: pd.to_datetime(epoch(NEW))),
    "some 1900": ("day", lambda cells: with_some(cells, pd.Timestamp("1900-01-01"))),
    "unreadable": ("written", lambda cells: with_some(cells, "never")),
    "milliseconds": ("created", lambda cells: cells * 1000),
    "decades back": ("created", lambda cells: cells // 2),
    "zero": ("digits", lambda cells: with_some(cells, 0)),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_change_of_form_blocks(fault):
    name, spoil = FAULTS[fault]
    report = compare(name, MARKERS[name](OLD), spoil(MARKERS[name](NEW)))
    assert codes(report) == ["changed_form"]
    assert blocking(report) == {name}


HARMLESS = {
    "a counter far ahead": (counter(0), counter(10**6)),
    "a counter that restarts": (counter(10**6), counter(0)),
    "ids that gain digits": ([f"u{n}" for n in counter(0)], [f"u{n}" for n in counter(10**5)]),
    "one new day": (MARKERS["day"](OLD), [pd.Timestamp("2022-01-01")] * ROWS),
    "an old placeholder": (with_some(skus(OLD), "none"), with_some(skus(NEW), "none")),
    "yes and no": (rng(0).choice(["Yes", "No"], ROWS), rng(1).random(ROWS) < 0.5),
    "y and n": (rng(0).random(ROWS) < 0.5, rng(1).choice(["y", "n"], ROWS)),
    "float32": tuple(
        (1e9 + rng(seed).integers(5000, size=ROWS) * 3).astype(dtype)
        for seed, dtype in enumerate([np.float64, np.float32])
    ),
}


@pytest.mark.parametrize("case", HARMLESS)
def test_harmless_changes_pass(case):
    assert compare("size", *HARMLESS[case]).verdict.action == "pass"


def test_rows_drawn_with_replacement_are_not_repeated_ids():
    sides = [pd.DataFrame({"sku": skus(n), "x": rng(n).normal(size=ROWS)}) for n in (OLD, NEW)]
    resampled = sides[1].sample(frac=1, replace=True, random_state=0)
    assert sg.compare(sides[0], resampled).verdict.action == "pass"


def tags(random, prefix, vocabulary=12):
    sizes = random.integers(0, 4, ROWS)
    return [[f"{prefix}{n}" for n in random.integers(vocabulary, size=size)] for size in sizes]


def clock(random, first_hour):
    minutes = first_hour * 60 + random.integers(6 * 60, size=ROWS)
    return [datetime.time(*divmod(int(minute), 60)) for minute in minutes]


def records(random, scale):
    rows = zip(random.random(ROWS), random.integers(2**40, size=ROWS), strict=True)
    return [{"id": f"r{n:x}", "paid": {"amount": scale * (1 + x)}} for x, n in rows]


#: {column name: (its cells from a generator and a setting, the usual setting, a faulty one)}
FEATURES = {
    "memory_bytes": (lambda r, mean: r.normal(mean, 2e7, ROWS).round(), 2e9, 2.6e9),
    "disk_bytes": (lambda r, low: r.integers(low, low + 10**7, ROWS), 15 * 10**8, 16 * 10**8),
    "lifetime_value": (lambda r, mean: r.normal(mean, mean / 50, ROWS), 2e9, 2e3),
    "claims_nbr": (lambda r, high: r.integers(high, size=ROWS), 5000, 500_000),
    "code": (lambda r, form: [form % n for n in r.integers(100, size=ROWS)], "P%03d", "P-%03d"),
    "label": (lambda r, form: [form % n for n in r.integers(200, size=ROWS)], "P%03d", "Q%03d"),
    "merchant": (lambda r, by: r.choice([400000001, 400000002, 500000001], ROWS) + by, 0, 3),
    "account": (lambda r, by: r.choice([1, 2, 3], ROWS) + 2**62 + by, 0, 3),
    "reading": (lambda r, by: 4e9 + r.normal(by, 5, ROWS), 0, 50),
    "decimal": (
        lambda r, by: [Decimal(10**18 + by + int(n)) for n in r.integers(3, size=ROWS)],
        0,
        3,
    ),
    "weight": (lambda r, by: [f"{x * by:.3f} kg" for x in r.normal(70, 9, ROWS)], 1, 10),
    "cents": (lambda r, by: (r.lognormal(8, 2, ROWS).astype(int) * by).astype(str), 1, 10**6),
    "dose": (lambda r, by: ["<5" if x < 0.6 else f"{x * by:.4f}" for x in r.random(ROWS)], 1, 9),
    "huge": (lambda r, mean: r.normal(mean, 1, ROWS) * 1e40, 10, 20),
    "tiny": (lambda r, mean: r.normal(mean, 1, ROWS) * 1e-50, 10, 20),
    "opened": (clock, 9, 0),
    "closed": (lambda r, hour: [f"{t:%I:%M %p}" for t in clock(r, hour)], 12, 0),
    "tags": (tags, "a", "b"),
    "many_tags": (lambda r, prefix: tags(r, prefix, 1000), "a", "b"),
    "joined_tags": (lambda r, prefix: list(map("|".join, tags(r, prefix))), "a", "b"),
    "json_tags": (lambda r, prefix: list(map(json.dumps, tags(r, prefix))), "a", "b"),
    "series": (lambda r, by: [list(r.random(1 + n % 3) + by) for n in range(ROWS)], 0, 5),
    "record": (records, 1, 100),
    "json_record": (lambda r, scale: list(map(json.dumps, records(r, scale))), 1, 100),
    "constant": (lambda r, value: [value] * ROWS, "crm", "erp"),
}


@pytest.mark.parametrize("name", FEATURES)
def test_a_column_that_is_easily_mistaken_is_checked(name):
    make, usual, faulty = FEATURES[name]
    reference = make(rng(0), usual)
    assert compare(name, reference, make(rng(1), usual)).verdict.action == "pass"
    assert name in blocking(compare(name, reference, make(rng(1), faulty)))


@pytest.mark.parametrize("name", ["merchant", "reading", "huge", "opened"])
def test_a_rule_selects_the_rows_in_the_columns_own_terms(name):
    make, usual, faulty = FEATURES[name]
    incoming = pd.Series([*make(rng(1), usual)[:700], *make(rng(2), faulty)[:300]], name=name)
    support = compare(name, make(rng(0), usual), incoming).support
    connection = sqlite3.connect(":memory:")
    (incoming.astype(str) if name == "opened" else incoming).to_sql("batch", connection)
    rule = " OR ".join(region.rule for region in support.regions)
    (selected,) = connection.execute(f"SELECT count(*) FROM batch WHERE {rule}").fetchone()
    connection.close()
    assert selected == support.unsupported.sum() == pytest.approx(300, abs=15)


@pytest.fixture
def as_csv(tmp_path):
    def save(frame, side):
        frame.to_csv(tmp_path / f"{side}.csv", index=False)
        return tmp_path / f"{side}.csv"

    return save


def prices(seed, factor=1, word=None):
    cells = pd.Series((rng(seed).lognormal(4, 0.5, ROWS) * factor).round(2), dtype=object)
    return cells if word is None else cells.mask(cells.index == 700, word)


@pytest.mark.parametrize("word", ["-", "?", "<5", "$1,008.53", "price"])
def test_numbers_with_a_stray_word_stay_numbers(word, as_csv):
    reference = prices(0, word=word)
    assert blocking(compare("price", reference, prices(1, 10_000, word), as_csv)) == {"price"}
    report = compare("price", reference, prices(1))
    assert (report.verdict.action, report.checks["price"]) == ("pass", "as numbers")
    assert any(word in warning for warning in report.warnings) == (word[0] != "$")


def test_amounts_are_numbers_in_the_references_currency_only():
    def amounts(seed, sign, factor=1):
        return prices(seed, 20 * factor).map(f"{sign}{{:,.2f}}".format)

    assert compare("price", amounts(0, "$"), amounts(1, "$")).verdict.action == "pass"
    assert compare("price", amounts(0, "$"), amounts(1, "$", 1.3)).verdict.action == "reweight"
    assert blocking(compare("price", amounts(0, "$"), amounts(1, "€"))) == {"price"}


def test_a_scale_with_a_word_in_it_stays_categories():
    sides = [rng(seed).choice(["1", "2", "3", "4+"], ROWS) for seed in (0, 1)]
    assert compare("rooms", *sides).checks["rooms"] == "as categories"


@pytest.mark.parametrize("seed", range(3))
def test_a_word_that_the_sample_lacks_blocks_and_is_quoted(seed, as_csv):
    for save in (as_csv, lambda frame, side: frame):
        sides = prices(0).astype(float), prices(1, word="12 kg")
        report = compare("price", *sides, save, max_rows=100, seed=seed)
        assert codes(report) == ["type_changed"]
        assert "`12 kg`" in report.verdict.reasons[0].message
        assert "12 kg" not in json.dumps(report.without_values().to_dict())


def test_named_columns_are_never_features_and_every_column_has_its_check():
    def side(start):
        random = rng(start)
        columns = {"sku": skus(start), "year": start, "shop": counter(start) // 10, "note": "a"}
        return pd.DataFrame(
            columns | {"zone": random.integers(2, size=ROWS), "x": random.random(ROWS)}
        )

    options = {"key": "sku", "time": "year", "group": "shop", "ignore": "note", "segment": "zone"}
    report = sg.compare(side(OLD), side(NEW).assign(extra=1), **options)
    assert set(report.shift.importances) == {"x", "zone"}
    assert set(report.checks) == {*side(OLD), "extra"}
    assert report.checks["zone"] == "as categories"
    assert report.verdict.action == "pass"
    assert blocking(sg.compare(side(OLD), side(NEW).assign(sku=""), **options)) == {"sku"}


def test_an_error_marks_the_cell_that_it_quotes(as_csv):
    with pytest.raises(sg.InputError, match="775,561") as caught:
        compare("price", ["775,561"] * 50, ["775,561"] * 50, lambda f, s: as_csv(f[["price"]], s))
    assert "775" not in without_cells(str(caught.value))


def test_rows_that_share_only_a_missing_vector_are_not_copies():
    def side(seed):
        vectors = pd.Series(list(rng(seed).normal(size=(ROWS, 8))))
        codes = rng(seed).integers(20, size=ROWS)
        return pd.DataFrame({"photo": vectors.mask(vectors.index % 5 == 0), "shop": codes})

    assert sg.compare(side(0), side(1)).overlap == 0


@pytest.mark.slow
def test_vectors_give_the_same_features_on_an_older_processor():
    code = """
import numpy as np
from shiftguard._table.values.cells import Cells
from shiftguard._table.kinds.vector import Vector
sides = [Cells("vector", np.random.default_rng(n).random((500, 48), "f4")) for n in (0, 1)]
print(*np.ravel(Vector.fit(sides).convert(sides[1])))
"""
    older = {"OPENBLAS_CORETYPE": "Nehalem", "NPY_DISABLE_CPU_FEATURES": "X86_V4 X86_V3"}
    features = [
        np.array(check_output([sys.executable, "-c", code], env=os.environ | env).split(), float)
        for env in ({}, older if platform.machine() == "x86_64" else {})
    ]
    np.testing.assert_allclose(*features, atol=1e-6)


def test_every_kind_is_saved_with_the_weight_function(tmp_path):
    def side(seed):
        names = ["merchant", "reading", "huge", "weight", "opened", "tags", "record"]
        columns = {name: FEATURES[name][0](rng(seed), FEATURES[name][1]) for name in names}
        return pd.DataFrame(columns | {"x": rng(seed + 5).normal(seed, size=ROWS)})

    report = sg.compare(side(0), side(1))
    report.save(tmp_path / "report")
    weights = sg.Report.load(tmp_path / "report").weights.for_rows(side(2))
    assert weights.std() > 0.1
    np.testing.assert_array_equal(weights, report.weights.for_rows(side(2)))
