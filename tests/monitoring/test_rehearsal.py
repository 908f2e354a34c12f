import json
import re

import numpy as np
import pandas as pd
import pytest

import shiftguard as sg
from shiftguard._monitoring.rehearsal import drill, run
from tests.gate.weeks import gate_in, inverted, orders, start, week_of, with_sentinel

pytestmark = pytest.mark.slow


def outcomes(found):
    return {(each.column, each.fault): each.outcome for each in found.drill.trials}


def said(report):
    return [(x.action, x.code, x.columns) for x in report.verdict.reasons + report.verdict.notices]


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def remedy_for(found, words):
    return next(each.remedy for each in found.advice if words in each.finding)


@pytest.fixture(scope="module")
def broken():
    return with_sentinel(orders(14), [9, 10, 12]).replace({"shop": {"web": "s3cret"}})


@pytest.fixture(scope="module")
def found(broken, tmp_path_factory):
    return gate_in(tmp_path_factory.mktemp("gate")).rehearse(broken, periods=6)


@pytest.fixture(autouse=True)
def one_period(monkeypatch):
    """Halves the time of each drill but that of `found`, which is made before this applies."""
    monkeypatch.setattr(drill, "_PERIODS", 1)


def test_the_past_is_what_a_real_gate_says(found, broken, tmp_path):
    assert isinstance(found, sg.Replay)
    assert found.periods == tuple(str(start(week).date()) for week in range(8, 14))
    real = [gate_in(tmp_path).check(broken, period) for period in found.periods]
    assert list(map(said, found.reports)) == list(map(said, real))


def test_a_fault_that_lasts_is_one_question(found):
    assert [(x.first, x.periods, x.code) for x in found.questions] == [
        (1, 2, "sentinel"),
        (4, 1, "sentinel"),
    ]
    assert found.questions_a_year == pytest.approx(2 * 365.25 / 42)
    assert 'severity={"sentinel": "notice"}' in remedy_for(found, "asked 2 times")


def test_the_drill_covers_each_column_and_the_batch_in_sound_periods_only(found):
    frame = found.drill.to_frame()
    assert set(frame["column"].dropna()) == {"id", "price", "size", "shop"}
    assert not frame.duplicated(["column", "fault"]).any()
    assert found.drill.periods == tuple(str(start(week).date()) for week in (8, 11, 13))
    told = outcomes(found)
    assert told["price", "sentinel in 25%"] == told[None, "100% loaded twice"] == "block"
    # Nothing can show that a column which is related to no other was shuffled.
    assert told["price", "shuffled in 100%"] == "missed"
    assert (frame["caught"] == (frame["outcome"] != "missed")).all()


def test_a_rehearsal_changes_neither_the_folder_nor_the_table(tmp_path):
    table, gate = orders(9), gate_in(tmp_path / "gate")
    gate.rehearse(table, periods=1, columns="price")
    assert not (tmp_path / "gate").exists()
    gate.check(table, start(7))
    before = files_in(tmp_path)
    gate.rehearse(table, periods=1, columns=[])
    assert files_in(tmp_path) == before
    pd.testing.assert_frame_equal(table, orders(9))


def test_a_lasting_answer_that_the_gate_has_still_holds(tmp_path):
    table, gate = orders(12), gate_in(tmp_path)
    table.loc[week_of(table) >= 8, "price"] *= 100
    unanswered = gate.rehearse(table, periods=4, columns=[])
    assert "lasting=True" in remedy_for(unanswered, "latest 4 periods")
    gate.check(table, start(8))
    gate.allow(start(8), "Cents.", lasting=True)
    answered = gate.rehearse(table, periods=4, columns=[])
    assert [report.holds() for report in answered.reports] == [False, True, True, True]


def test_late_labels_are_drilled_where_they_are_final(tmp_path):
    gate = gate_in(tmp_path, target="returned", label_delay="14D")
    found = gate.rehearse(inverted(orders(13), [10]), periods=1, columns=["returned"])
    assert outcomes(found)["returned", "inverted in 100%"] == "block"
    assert str(start(9).date()) in found.drill.periods


def test_the_drill_follows_the_policy_as_a_real_gate_does(tmp_path):
    policy = sg.Policy(max_faulty=0.08, severity={"null_rise": "notice"})
    gate, table = gate_in(tmp_path, policy=policy), orders(10, rows=600)
    told = outcomes(gate.rehearse(table, periods=1, start=start(8), columns=["price"]))
    assert told["price", "nulls in 30%"] == "notice"
    assert told["price", "sentinel in 25%"] == "block"
    assert told["price", "sentinel in 3%"] == "quarantine"
    assert gate.check(with_sentinel(table, [9], every=33), start(9)).quarantine


def test_the_limit_that_is_advised_closes_the_blind_spot(tmp_path):
    table, given = orders(8, rows=2000), {"periods": 1, "columns": ["price"]}
    found = gate_in(tmp_path, policy={"max_null_rise": 0.1}).rehearse(table, **given)
    assert outcomes(found)["price", "nulls in 3%"] == "missed"
    limits = json.loads(re.search("column_limits=(.*)`", remedy_for(found, "nulls in"))[1])
    strict = gate_in(tmp_path, policy={"max_null_rise": 0.1, "column_limits": limits})
    assert outcomes(strict.rehearse(table, **given))["price", "nulls in 3%"] == "block"


def test_a_segment_is_drilled_with_the_whole_comparison(tmp_path):
    table = orders(8, rows=600)[["id", "created", "price", "shop", "returned"]]
    policy = {"severity": {"missing_slice": "notice"}}
    for segment, outcome in ((None, "notice"), ("shop", "block")):
        gate = gate_in(tmp_path, policy=policy, segment=segment)
        told = outcomes(gate.rehearse(table, periods=1, columns=["shop"]))
        assert told["shop", "a slice of about 30% gone"] == outcome


def test_a_csv_file_gets_the_drill_of_its_frame(tmp_path):
    orders(8).to_csv(tmp_path / "orders.csv", index=False)
    tables, gate = (orders(8), tmp_path / "orders.csv"), gate_in(tmp_path / "gate")
    held, read = (gate.rehearse(each, 1, columns=["price"]).drill for each in tables)
    assert held == read and len(read.trials) == 20


def test_columns_of_every_type_can_take_faults(tmp_path):
    table = orders(8)
    count, random = len(table), np.random.default_rng(0)
    odd = {
        "flag": random.random(count) < 0.4,
        "maybe": pd.Series(random.integers(0, 50, count), dtype="Int64").mask(table["size"] > 1),
        "kind": pd.Categorical(random.choice(["a", "b"], count)),
        "tags": [["x"] if each > 0 else ["y", "z"] for each in table["size"]],
        "sent": table["created"] + pd.Timedelta(days=2),
        "{0} zero": 0,
    }
    table = table[["id", "created", "returned"]].assign(**odd)
    table["created"] = table["created"].dt.tz_localize("Asia/Tokyo")
    told = outcomes(gate_in(tmp_path).rehearse(table.sample(frac=1, random_state=0), periods=1))
    assert [name for name in odd if told[name, "nulls in 30%"] != "block"] == []
    assert ("{0} zero", "other units, times 100") not in told


def test_a_large_table_is_thinned_and_still_drilled(tmp_path):
    gate = gate_in(tmp_path, max_rows=5000, policy={"min_rows": 4500})
    told = outcomes(gate.rehearse(orders(9, rows=5000), periods=1, columns=[]))
    assert told[None, "20% of rows lost at random"] == "block"


def test_a_wide_table_says_what_it_sampled_and_how_long_is_left(tmp_path, monkeypatch):
    monkeypatch.setattr(run, "_COLUMNS_TIMES_WIDTH", 0)
    monkeypatch.setattr(run, "_FEWEST_COLUMNS", 2)
    steps, table = [], orders(8)
    found = gate_in(tmp_path, target="returned", progress=steps.append).rehearse(table, periods=1)
    assert "2 of 5 columns" in steps[0] and "`returned`" in steps[0] and steps[0] in str(found)
    assert re.fullmatch(r"drill 3 of 3, about \d+ (s|min) left", steps[-1])
    with pytest.warns(UserWarning, match="2 of 4 columns.* left"):
        gate_in(tmp_path).rehearse(table, periods=1)


def test_a_short_table_gives_the_periods_that_have_a_past(tmp_path):
    found = gate_in(tmp_path).rehearse(orders(8), columns=[])
    assert len(found.periods) == 2 and "24 earlier periods" in found.skipped


def test_with_no_sound_period_the_drill_says_so(tmp_path):
    found = gate_in(tmp_path).rehearse(orders(9, rows=10), periods=3)
    assert found.drill.to_frame().empty and "the drill" in found.skipped
    assert "longer period" in str(found) and "Skipped the drill" in found.to_html()


@pytest.mark.parametrize(
    ("weeks", "given", "error"),
    [
        (8, {"periods": 0}, "whole number"),
        (8, {"periods": "26"}, "whole number"),
        (8, {"columns": ["prize"]}, "`prize`, which the gate does not check"),
        (1, {}, "nothing to rehearse"),
    ],
)
def test_a_wrong_call_is_refused(weeks, given, error, tmp_path):
    with pytest.raises(sg.InputError, match=error):
        gate_in(tmp_path).rehearse(orders(weeks), **given)


def test_without_values_no_form_quotes_the_table(found, broken, tmp_path):
    hidden = gate_in(tmp_path, values=False).rehearse(broken, periods=2, columns=["shop"])
    assert "-9999" in found.to_html().replace(",", "")
    forms = found.to_html(values=False), json.dumps(found.to_dict(values=False))
    for text in (*forms, str(hidden), hidden.to_html(), json.dumps(hidden.to_dict())):
        assert not re.search(r"s3cret|-9,?999\b", text)
