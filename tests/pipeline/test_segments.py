"""With `segment=`, a small part of a batch is judged by itself."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import shiftguard as sg

SHARES = {"big": 0.6, "middle": 0.35, "kiribati": 0.048, "tiny": 0.002}


def orders(seed, rows=4000, shares=SHARES):
    random = np.random.default_rng(seed)
    x = random.normal(size=rows)
    return pd.DataFrame(
        {
            "country": random.choice(list(shares), rows, p=list(shares.values())),
            "x": x,
            "price": random.lognormal(3, 0.5, rows),
            "y": (x + random.normal(0, 0.4, rows) > 0).astype(int),
        }
    )


def changed(table, column, change):
    return table.assign(**{column: table[column].mask(table["country"] == "kiribati", change)})


def compare(reference, incoming, **options):
    return sg.compare(reference, incoming, segment="country", **options)


@pytest.fixture(scope="module")
def broken():
    incoming = changed(orders(1), "price", np.nan)
    return compare(orders(0), incoming, target="y")


def test_sound_segments_pass_and_a_tiny_one_is_said_to_be_unjudged():
    report = compare(orders(0), orders(1))
    assert report.verdict.action == "pass"
    assert {name for name, each in report.segments.items() if not each.is_judged} == {"tiny"}
    assert report.segments["tiny"].verdict.reasons[0].code == "not_judged"
    assert report.segments["big"].incoming_rows == (orders(1)["country"] == "big").sum()


def test_a_segment_with_fewer_rows_than_min_rows_can_block_but_not_pass():
    strict = sg.Policy(min_rows=500)
    assert not compare(orders(0), orders(1), policy=strict).segments["kiribati"].is_judged
    incoming = changed(orders(1), "price", np.nan)
    assert (
        compare(orders(0), incoming, policy=strict).segments["kiribati"].verdict.action == "block"
    )


def test_five_failed_segments_are_named_and_the_rest_are_counted():
    shares = dict.fromkeys(range(20), 0.05)
    incoming = orders(1, shares=shares)
    report = compare(orders(0, shares=shares), incoming[incoming.country >= 7])
    messages = [each.message for each in report.verdict.reasons if each.code == "segment_gone"]
    counts_the_rest = [each.endswith("2 more segments did not pass.") for each in messages]
    assert counts_the_rest == [False] * 4 + [True]


def test_many_sound_segments_raise_no_more_alarms_than_alpha():
    shares = dict.fromkeys(range(20), 0.05)
    reports = [compare(orders(s, 1200, shares), orders(s + 9, 1200, shares)) for s in range(3)]
    assert sum(report.verdict.action != "pass" for report in reports) <= 1


@pytest.mark.parametrize(("p_value", "action"), [(0.001, "pass"), (1e-6, "reweight")])
def test_a_segment_needs_more_evidence_than_the_whole_batch(p_value, action):
    report = compare(orders(0), orders(1))
    first, *others = report.by_segment
    moved = replace(first.shift, p_value=p_value, auc=sg.Estimate(0.7, 0.65, 0.75))
    doubtful = replace(report, by_segment=(replace(first, shift=moved), *others))
    assert sg.Policy().decide(doubtful).action == action
    assert sg.Policy().decide(replace(report, shift=moved)).action == "reweight"


def test_a_model_scores_the_segments_of_a_table_that_is_sampled():
    model = make_pipeline(
        make_column_transformer(("passthrough", ["x", "price"])), LogisticRegression()
    )
    report = compare(orders(0), orders(1), target="y", model=model, max_rows=2500)
    assert report.segments["big"].performance.model == "user"
    assert report.segments["kiribati"].is_judged


@pytest.mark.parametrize(
    "options", [{"ignore": "day"}, {"key": "day"}, {"target": "country", "ignore": "y"}]
)
def test_a_column_that_two_options_name_gives_a_report(options):
    table = orders(0, 1600).assign(day=np.arange(1600))
    report = compare(
        table[:1400], table[1400:].drop(columns=options.get("target", [])), time="day", **options
    )
    assert report.ordinary.periods == 7 and report.shift is not None


@pytest.mark.parametrize(("rows", "action"), [(4, "pass"), (20, "block")])
def test_a_rare_value_that_one_segment_lacked_by_chance_is_no_sentinel(rows, action):
    def capped(table, country, count):
        chosen = table.index[table["country"] == country][:count]
        return table.assign(price=table["price"].mask(table.index.isin(chosen), 99999))

    reference, incoming = (capped(orders(seed), "big", 30) for seed in (0, 1))
    report = compare(reference, capped(incoming, "kiribati", rows))
    assert report.verdict.action == action
    assert ("sentinel" in report.verdict.reasons[0].message) == (action == "block")


def test_a_shift_that_all_segments_share_blocks_none_and_names_few():
    shares = dict.fromkeys(range(20), 0.05)
    incoming = orders(1, 3000, shares)
    incoming["x"] += 0.5
    verdict = compare(orders(0, 3000, shares), incoming, ignore=["y"]).verdict
    assert verdict.action == "reweight"
    assert verdict.reasons[0].code == "shift"
    assert len(verdict.reasons) <= 3


def test_a_broken_segment_blocks_is_named_and_comes_first(broken):
    assert broken.verdict.action == "block"
    assert any("`kiribati`" in r.message and "price" in r.columns for r in broken.verdict.reasons)
    assert [each.verdict.action for each in broken.segments.values()] == ["block"] + ["pass"] * 3
    assert next(iter(broken.segments)) == "kiribati"


def test_a_fault_in_every_segment_is_told_once():
    incoming = orders(1)
    incoming["price"] = incoming["price"].mask(incoming.index % 3 == 0)
    report = compare(orders(0), incoming)
    assert report.verdict.action == report.segments["big"].verdict.action == "block"
    assert "segment_changed" not in [reason.code for reason in report.verdict.reasons]


def test_a_segment_that_is_gone_blocks_but_a_tiny_one_may_be_absent():
    incoming = orders(1)
    reason = compare(orders(0), incoming[incoming["country"] != "kiribati"]).verdict.reasons[0]
    assert (reason.code, reason.action) == ("segment_gone", "block")
    few = incoming[incoming["country"] != "tiny"][:1000]
    assert compare(orders(0), few).verdict.action == "pass"


def test_one_segment_that_booms_does_not_make_the_others_gone():
    boom = orders(2, 3000, {"kiribati": 1.0})
    report = compare(orders(0), pd.concat([orders(1, 400), boom]))
    assert "segment_gone" not in [reason.code for reason in report.verdict.reasons]


def test_a_segment_of_one_group_may_be_absent():
    def by_customer(seed):
        table = orders(seed)
        customers = np.arange(len(table)) // 10 + 1000 * seed
        return table.assign(customer=np.where(table["country"] == "kiribati", -1, customers))

    incoming = by_customer(1).query("country != 'kiribati'")
    report = compare(by_customer(0), incoming, group="customer")
    assert report.segments["kiribati"].verdict.action == "pass"


def test_a_segment_that_is_often_absent_may_be_absent_with_time():
    table = orders(0, 8400).assign(day=pd.date_range("2024-01-01", periods=84).repeat(100))
    week = np.arange(len(table)) // 700
    last_only, after_one_outage, often = week == 11, np.isin(week, [7, 11]), week % 3 == 2
    actions = []
    for is_closed in (last_only, after_one_outage, often):
        rows = table[~(is_closed & (table["country"] == "kiribati"))]
        is_past = rows["day"] < "2024-03-18"
        report = compare(rows[is_past], rows[~is_past], time="day")
        actions.append(report.segments["kiribati"].verdict.action)
    assert actions == ["block", "block", "pass"]


def test_a_new_relation_in_one_segment_gives_update():
    incoming = orders(1)
    report = compare(orders(0), changed(incoming, "y", 1 - incoming["y"]), target="y")
    assert report.verdict.action == report.segments["kiribati"].verdict.action == "update"
    assert report.segments["big"].verdict.action == "pass"


def test_a_small_segment_of_a_large_table_gets_a_sample_of_its_own():
    incoming = orders(1)
    incoming = changed(incoming, "x", incoming["x"] + 1)
    segment = compare(orders(0), incoming, max_rows=300).segments["kiribati"]
    assert segment.incoming_rows == (incoming["country"] == "kiribati").sum()
    assert segment.verdict.action != "pass"


def test_values_keep_their_types_through_a_save(tmp_path):
    shares = {1: 0.5, 20: 0.4, np.nan: 0.1}
    report = compare(orders(0, 800, shares), orders(1, 800, shares), target="y")
    report.save(tmp_path)
    loaded = sg.Report.load(tmp_path)
    assert set(loaded.segments) == {1, 20, None}
    assert loaded.segments[20].priors == report.segments[20].priors
    assert loaded.to_dict(full=True) == report.to_dict(full=True)


def test_another_policy_judges_the_segments_again():
    incoming = orders(1)
    report = compare(orders(0), changed(incoming, "x", incoming["x"] + 0.8), ignore=["y"])
    assert report.verdict.action == "reweight"
    assert sg.Policy(max_auc=0.9).decide(report).action == "pass"
    again = sg.Report.from_findings(report, sg.Policy(max_auc=0.9))
    assert again.segments["kiribati"].verdict.action == "pass"


def test_the_page_names_the_segment_unless_values_are_hidden(broken, tmp_path):
    broken.save(tmp_path / "shown")
    broken.save(tmp_path / "hidden", values=False)
    assert "kiribati" in (tmp_path / "shown" / "report.html").read_text()
    assert not any(b"kiribati" in file.read_bytes() for file in (tmp_path / "hidden").iterdir())
    hidden = sg.Report.load(tmp_path / "hidden")
    assert hidden.segments["#1"].verdict.action == "block"
    assert any("`#1`" in reason.message for reason in hidden.verdict.reasons)


def test_the_summary_stays_small_and_cannot_be_judged_again():
    shares = {f"{number} {'x' * 300}": 1 / 400 for number in range(400)}
    summary = compare(orders(0, 2000, shares), orders(1, 2000, shares)).to_dict()
    assert len(json.dumps(summary)) <= 48_000
    with pytest.raises(sg.InputError, match="summary"):
        sg.Policy().decide(sg.Report.from_dict(summary))


def test_too_many_segments_are_refused():
    with pytest.raises(sg.InputError, match=r"segment='price' has [\d,]+ values.*limit is 500"):
        sg.compare(orders(0), orders(1), segment="price")
