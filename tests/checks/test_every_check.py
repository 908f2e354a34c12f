"""Each check blocks its fault with one reason, and lets the fault's harmless twin through."""

import sqlite3

import numpy as np
import pandas as pd
import pytest

import shiftguard as sg
from shiftguard._checks import CHECKS
from tests.checks.shops import blocking, check, codes, last, orders, some, where

TABLE = orders(12 * 7)
TABLE["note"] = np.where(TABLE.index % 50 == 0, 1.0, np.nan)
TABLE["ticket"] = [f"T-{number:06}" for number in TABLE.index]
TABLE["revenue"] = (3 * TABLE.amount).round(2)
REFERENCE, BATCH = last(TABLE)
DAY = BATCH.time.dt.day_of_week
IN_CA = BATCH.country == "CA"
NOISE = np.random.default_rng(0).random(len(BATCH)) / 2
LABELLED = {"target": "paid", "ignore": "revenue"}
CONTINUOUS = {"target": "revenue"}


def shuffled(values):
    return np.random.default_rng(0).permutation(values.to_numpy())


def drawn(weights):
    """Other rows of the same kind, drawn by their weights from a larger week."""
    pool = last(
        orders(12 * 7, seed=5, rows=lambda day: 900 if day >= BATCH.time.min().normalize() else 0)
    )[1]
    chances = np.asarray(weights(pool), float)
    kept = np.random.default_rng(0).choice(len(pool), len(BATCH), False, chances / chances.sum())
    rest = BATCH[["note", "ticket"]].reset_index(drop=True)
    rows = pool.iloc[np.sort(kept)].reset_index(drop=True)
    return rows.assign(**rest, revenue=(3 * rows.amount).round(2))


def more(factor):
    rows = orders(
        12 * 7, seed=6, rows=lambda day: 60 * factor * (day >= BATCH.time.min().normalize())
    )
    tickets = [f"T-{900_000 + number}" for number in rows.index]
    return rows.assign(
        note=np.where(rows.index % 50 == 0, 1.0, np.nan), ticket=tickets, revenue=3 * rows.amount
    )


LARGER = drawn(lambda pool: pool.amount**2)
WEEK_BEFORE = last(REFERENCE)[1]

#: {code: (the broken batch, the column at fault, its harmless twin, options)}
CASES = {
    "stale": (WEEK_BEFORE.assign(time=WEEK_BEFORE.time + pd.Timedelta(days=7)), None, BATCH, {}),
    "loaded_twice": (
        pd.concat([BATCH, *[BATCH[IN_CA]] * 3]),
        "country",
        BATCH.sample(frac=1, replace=True, random_state=0),
        {},
    ),
    "misdated": (
        where(BATCH, IN_CA, time=BATCH.time - pd.Timedelta(days=400)),
        "time",
        some(BATCH, 0.01, time=BATCH.time - pd.Timedelta(days=30)),
        {},
    ),
    "cut_short": (BATCH[DAY < 5], "time", BATCH[:-5], {"every": "W"}),
    "gap": (BATCH[~DAY.isin([2, 3])], "time", BATCH[BATCH.time.dt.hour != 3], {}),
    "changed_form": (BATCH.assign(ticket=BATCH.ticket.str[:3]), "ticket", BATCH, {}),
    "swapped_columns": (
        BATCH.assign(amount=BATCH.weight, weight=BATCH.amount),
        "amount",
        LARGER,
        {},
    ),
    "other_units": (BATCH.assign(amount=BATCH.amount * 100), "amount", LARGER, {}),
    "respelt": (some(BATCH, 0.04, country=BATCH.country.str.lower()), "country", BATCH, {}),
    "sentinel": (some(BATCH, 0.03, weight=-9999), "weight", some(BATCH, 0.03, weight=55.5), {}),
    "wild_labels": (
        where(BATCH, BATCH.index == BATCH.index[9], revenue=1e9),
        "revenue",
        LARGER,
        CONTINUOUS,
    ),
    "constancy": (BATCH.assign(age=40), "age", BATCH.assign(note=1.0 * BATCH.note), {}),
    "label_leak": (
        BATCH.assign(age=np.sort(BATCH.age)[(BATCH.paid + NOISE).rank().astype(int) - 1]),
        "age",
        BATCH.assign(paid=(BATCH.age > 50).astype(int)),
        LABELLED,
    ),
    "null_rise": (some(BATCH, 0.1, age=np.nan), "age", some(BATCH, 0.02, age=np.nan), {}),
    "converted": (
        some(BATCH, 0.25, weight=BATCH.weight * 0.4536),
        "weight",
        some(BATCH, 0.25, weight=BATCH.weight + 0.01),
        {},
    ),
    "far": (
        where(BATCH, IN_CA, score=BATCH.score * 20),
        "score",
        BATCH.assign(score=BATCH.score * 1.1),
        {},
    ),
    "pile": (some(BATCH, 0.25, weight=50.0), "weight", some(BATCH, 0.03, weight=50.0), {}),
    "end_pile": (some(BATCH, 0.25, age=18), "age", drawn(lambda pool: np.exp(-pool.age / 20)), {}),
    "scale": (BATCH.assign(revenue=(BATCH.revenue / 20).round(2)), "revenue", LARGER, CONTINUOUS),
    "new_values": (some(BATCH, 0.1, country="XX"), "country", some(BATCH, 0.004, country="XX"), {}),
    "labels_reversed": (
        BATCH.assign(paid=1 - BATCH.paid),
        "paid",
        drawn(lambda pool: 1 + 5 * pool.paid),
        LABELLED,
    ),
    "labels_stopped": (
        where(BATCH, DAY >= 4, paid=0),
        "paid",
        where(BATCH, DAY >= 4, paid=np.nan),
        LABELLED,
    ),
    "missing_slice": (
        BATCH[~IN_CA],
        "country",
        drawn(lambda pool: 1 - 0.7 * (pool.country == "CA")),
        {},
    ),
    "surplus": (more(3), "time", more(1.5), {}),
    "moved_alone": (
        BATCH.assign(weight=BATCH.weight.where(BATCH.weight > 50, 100 - BATCH.weight).round(1)),
        "weight",
        LARGER,
        {},
    ),
    "relation": (
        BATCH.assign(weight=shuffled(BATCH.weight)),
        "weight",
        BATCH.assign(age=shuffled(BATCH.age)),
        {},
    ),
    "new_link": (
        BATCH.assign(age=np.sort(BATCH.age)[(IN_CA + NOISE).rank().astype(int) - 1]),
        "age",
        drawn(lambda pool: 1 + 3 * (pool.country == "CA")),
        {},
    ),
}


def test_every_check_that_blocks_has_a_case():
    assert {code for code, each in CHECKS.items() if each.action == "block"} == {
        *CASES,
        "null_fall",
        "new_column",
    }


def test_a_column_that_starts_to_be_filled_gives_a_notice():
    for batch, expected in (
        (BATCH.assign(note=1.0), ["null_fall"]),
        (some(BATCH, 0.02, note=1.0), []),
    ):
        report = check(REFERENCE, batch)
        assert (codes(report), [each.code for each in report.verdict.notices]) == ([], expected)


@pytest.mark.parametrize("code", CASES)
def test_a_fault_gives_one_reason_on_the_column_that_broke(code):
    batch, column, _, options = CASES[code]
    report = check(REFERENCE, batch, **options)
    assert [(each.code, each.columns[:1]) for each in report.verdict.reasons] == [
        (code, (column,) if column else ())
    ]
    assert report.faulty.any() == (code != "missing_slice")
    assert report.faulty.index.equals(batch.index)
    assert report.policy.decide(sg.Report.from_dict(report.to_dict(full=True))) == report.verdict
    hidden = report.without_values().verdict.reasons[0]
    assert (hidden.code, hidden.rule, hidden.evidence) == (code, None, None)


@pytest.mark.parametrize("code", CASES)
def test_its_harmless_twin_is_not_blocked(code):
    report = check(REFERENCE, CASES[code][2], **CASES[code][3])
    assert codes(report) == []
    assert not report.faulty.any()


@pytest.mark.parametrize(
    "code",
    ["misdated", "respelt", "sentinel", "null_rise", "converted", "far", "new_values", "new_link"],
)
def test_the_rule_and_the_mask_give_the_planted_rows(code):
    batch = CASES[code][0]
    planted = (batch.fillna(0) != BATCH.fillna(0)).any(axis="columns")
    planted = IN_CA if code == "new_link" else planted
    report = check(REFERENCE, batch)
    assert (report.faulty != planted).sum() <= 0.02 * planted.sum()
    with sqlite3.connect(":memory:") as database:
        batch.to_sql("batch", database, index_label="row")
        rows = database.execute(
            f"SELECT row FROM batch WHERE {blocking(report)[0].rule}"
        ).fetchall()
    database.close()
    assert len(set(np.ravel(rows)) ^ set(batch.index[report.faulty])) <= 0.02 * planted.sum()


def test_a_fault_comes_with_its_chart_its_past_and_its_rows():
    report = check(REFERENCE, CASES["sentinel"][0])
    evidence = blocking(report)[0].evidence
    assert [evidence.profile.cells[place] for place in evidence.profile.faulty] == ["-9,999"]
    assert len(evidence.past.periods) == len(report.ordinary.starts) == 11
    assert max(evidence.past.periods) == 0 < evidence.past.batch
    assert {row["weight"] for row in evidence.examples} == {"-9999"}


def test_two_faults_give_two_reasons():
    batch = some(CASES["sentinel"][0], 0.2, age=np.nan)
    assert codes(check(REFERENCE, batch)) == ["sentinel", "null_rise"]


def test_an_indirect_sign_beside_a_fault_is_left_out_unless_the_user_set_its_limit():
    batch = some(more(3), 0.2, age=np.nan)
    assert codes(check(REFERENCE, batch)) == ["null_rise"]
    limits = {"column_limits": {"time": {"surplus": 2}}}
    assert set(codes(check(REFERENCE, batch, policy=limits))) == {"null_rise", "surplus"}


def test_shuffled_labels_block_and_labels_that_never_had_a_relation_pass():
    assert codes(check(REFERENCE, BATCH.assign(paid=shuffled(BATCH.paid)), **LABELLED)) == [
        "relation"
    ]
    for seed in range(5):
        flips = TABLE.assign(paid=np.random.default_rng(seed).integers(2, size=len(TABLE)))
        assert codes(check(*last(flips), **LABELLED)) == []


def test_a_column_that_is_null_where_the_label_is_set_is_a_leak():
    report = check(REFERENCE, where(BATCH, BATCH.paid == 1, age=np.nan), **LABELLED)
    assert [(each.code, each.columns) for each in blocking(report)] == [
        ("label_leak", ("age", "paid"))
    ]


def test_one_row_that_is_there_many_times_blocks():
    assert codes(check(REFERENCE, pd.concat([BATCH, *[BATCH[:1]] * 80]))) == ["loaded_twice"]


@pytest.mark.parametrize(
    ("batch", "limits", "code"),
    [
        (more(1.5), {"time": {"surplus": 1.2}}, "surplus"),
        (some(BATCH, 0.05, weight=50.0), {"weight": {"pile": 0.01}}, "pile"),
        (some(BATCH, 0.008, country="XX"), {"country": {"new_values": 0}}, "new_values"),
    ],
)
def test_the_users_limit_holds_however_small_the_mark(batch, limits, code):
    report = check(REFERENCE, batch)
    assert codes(report) == []
    assert sg.Policy(column_limits=limits).decide(report).reasons[0].code == code


def test_the_users_limit_lifts_the_learned_one_and_no_other():
    assert (
        codes(check(REFERENCE, more(3), policy={"column_limits": {"time": {"surplus": 4}}})) == []
    )
    limits = {"column_limits": {"country": {"new_values": 0.5}}}
    assert codes(check(REFERENCE, BATCH.assign(country="DE"), policy=limits)) == ["constancy"]


@pytest.mark.parametrize("version", [1, 2])
def test_only_a_stored_policy_lets_a_column_with_limits_be_constant_without_saying_so(version):
    limits = {"column_limits": {"country": {"outside": 0.5}}}
    report = sg.compare(REFERENCE, BATCH.assign(country="DE"), ignore=["paid", "time"])
    stored, new = sg.Policy.from_dict({"format_version": version, **limits}), sg.Policy(**limits)
    outright = sg.Policy(**limits, may_be_constant=["country"])
    for policy, is_blocked in ((stored, False), (new, True), (outright, False)):
        for each in (policy, sg.Policy.from_dict(policy.to_dict())):
            assert (each.decide(report).action == "block") == is_blocked
