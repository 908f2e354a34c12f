"""A rule runs on the engine that its table came from, and selects the faulty rows."""

import numpy as np
import pandas as pd
import pytest

import shiftguard as sg
from tests.checks.shops import last, orders, some, where
from tests.sources.engines import Database, Spark

TABLE = orders(8 * 7).assign(row=lambda rows: np.arange(len(rows)))
TABLE["company"] = np.where(TABLE.row % 9, (TABLE.row * 7919 % 400).astype(str), "NULL")
REFERENCE, BATCH = last(TABLE)
HOSTILE = "a\\' OR 1=1 -- %s %% :x ${env:HOME} é"
IN_CA = BATCH.country == "CA"
#: {fault: its batch}. `weight` is stored as float32, `amount` as float64.
FAULTS = {
    "a fraction as sentinel": some(BATCH, 0.2, weight=-999.9),
    "a long fraction as default": some(BATCH, 0.3, amount=23.456789123),
    "nulls and NaN": some(BATCH, 0.3, weight=np.nan),
    "far, beside NaN": some(where(BATCH, IN_CA, score=BATCH.score * 20), 0.01, score=np.nan),
    "more decimals": some(BATCH, 0.25, weight=BATCH.weight * 0.4536),
    "another case": some(BATCH, 0.1, country=BATCH.country.str.lower()),
    "hostile text": some(BATCH, 0.2, country=HOSTILE),
    "misdated": where(BATCH, IN_CA, time=BATCH.time - pd.Timedelta(days=400)),
    "codes as text": some(BATCH, 0.2, company=(BATCH.row % 90 + 960).astype(str)),
}


@pytest.fixture(
    params=[
        "sqlite",
        "duckdb",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("postgres", "mariadb", "spark")),
    ]
)
def engine(request, tmp_path):
    if request.param == "spark":
        return Spark(request.getfixturevalue("spark"))
    if request.param == "duckdb":
        pytest.importorskip("duckdb_engine")
    if request.param in ("sqlite", "duckdb"):
        return Database(f"{request.param}:///{tmp_path}/a.db")
    return Database(request.getfixturevalue(f"{request.param}_url"))


@pytest.mark.parametrize("fault", FAULTS)
def test_a_rule_selects_the_faulty_rows_where_they_lie(engine, fault):
    table = engine.store(FAULTS[fault])
    report = sg.compare(REFERENCE, table, time="time", key="row")
    rules = [each.rule for each in report.verdict.reasons if each.action == "block"]
    faulty = engine.marked(report, report.faulty)
    assert 0 < len(faulty) < len(BATCH)
    assert engine.selected(table, " OR ".join(f"({rule})" for rule in rules)) == faulty
    for region in (each for each in report.support.regions if each.rule):
        assert len(engine.selected(table, region.rule)) == region.incoming_rows
    again = sg.Report.from_dict(report.to_dict(full=True))
    assert report.policy.decide(again) == report.verdict


def test_a_rule_names_a_column_as_its_table_spells_it(engine):
    name = 'Weight %; `x` "y"'
    batch = FAULTS["a fraction as sentinel"].assign(**{name: lambda rows: rows.weight})
    table = engine.store(batch)
    reference = REFERENCE.assign(**{name.lower(): REFERENCE.weight})
    report = sg.compare(reference, table, time="time", key="row", ignore="weight")
    faulty = engine.marked(report, report.faulty)
    assert engine.selected(table, report.verdict.reasons[0].rule) == faulty != set()


def test_with_no_engine_text_that_some_engine_would_run_gives_no_rule():
    report = sg.compare(REFERENCE, FAULTS["hostile text"], time="time", key="row")
    assert report.verdict.action == "block" and report.verdict.reasons[0].rule is None
    assert [region.rule for region in report.support.regions] == [None]
    assert report.faulty.equals((FAULTS["hostile text"].country == HOSTILE).rename("faulty"))
