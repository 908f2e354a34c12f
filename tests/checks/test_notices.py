"""A finding blocks where rows would mislead a model. A doubtful and harmless one is a notice."""

import numpy as np
import pandas as pd
import pytest

import shiftguard as sg
from tests.checks.shops import START, check, codes, last, orders, some, where

TABLE = orders(20 * 7)
WEEK = (TABLE.time - START).dt.days // 7
REFERENCE, BATCH = last(TABLE)


def noticed(report):
    return [each.code for each in report.verdict.notices]


def with_episodes(weeks, **values):
    """The reference, with a fault in a fifth of the rows of these weeks."""
    return last(where(TABLE, WEEK.isin(weeks) & (TABLE.index % 5 == 0), **values))[0]


def test_a_check_that_has_cried_wolf_twice_gives_a_notice_until_a_clearly_larger_finding():
    batch, twice = some(BATCH, 0.2, age=np.nan), with_episodes([7, 13], age=np.nan)
    report = check(twice, batch)
    assert (codes(report), noticed(report)) == ([], ["null_rise"])
    assert report.holds() and not report.faulty.any()
    assert codes(check(twice, some(BATCH, 0.6, age=np.nan))) == ["null_rise"]
    assert codes(check(twice, some(BATCH, 0.2, weight=np.nan))) == ["null_rise"]


@pytest.mark.parametrize("weeks", [[7], [7, 8, 9]])
def test_one_episode_is_no_wolf_however_long(weeks):
    report = check(with_episodes(weeks, age=np.nan), some(BATCH, 0.2, age=np.nan))
    assert codes(report) == ["null_rise"]


def test_a_sentinel_and_the_users_own_limit_always_block():
    sentinels = with_episodes([4, 9, 14], weight=-9999)
    assert codes(check(sentinels, some(BATCH, 0.2, weight=-9999))) == ["sentinel"]
    nulls, batch = with_episodes([7, 13], age=np.nan), some(BATCH, 0.2, age=np.nan)
    assert codes(check(nulls, batch, policy={"max_null_rise": 0.1})) == ["null_rise"]


def test_a_change_that_the_reference_has_held_for_a_while_is_no_news():
    cents = where(TABLE, WEEK >= 15, amount=(100 * TABLE.amount).round())
    reference, batch = last(cents)
    assert codes(check(reference, batch)) == []
    assert codes(check(reference, batch.assign(amount=100 * batch.amount))) != []


@pytest.mark.parametrize("column", ["country", "age"])
def test_a_few_unsupported_rows_are_flagged_with_a_notice_and_many_block(column):
    def batch(share):
        novel = {"country": "XX", "age": 85 + BATCH.index % 10}[column]
        return some(BATCH, share, **{column: novel})

    few = check(REFERENCE, batch(0.035))
    assert few.holds() and len(few.verdict.notices) == 1 and few.support.unsupported.any()
    assert codes(check(REFERENCE, batch(0.12)))
    assert codes(check(REFERENCE, batch(0.035), policy={"max_unsupported": 0.01}))
    assert codes(check(REFERENCE, batch(0.035), time=None, ignore=["time", "paid"]))


def test_a_slice_that_comes_and_goes_gives_a_notice_and_a_steady_one_blocks():
    is_away = (WEEK == 19) | (WEEK.isin([3, 9]) & (TABLE.index % 6 > 0))
    reference, batch = last(TABLE[~(is_away & (TABLE.country == "CA"))])
    report = check(reference, batch)
    assert (codes(report), noticed(report)) == ([], ["missing_slice"])
    assert codes(check(REFERENCE, batch)) == ["missing_slice"]


def test_severity_overrides_by_code_in_both_directions_and_is_saved(tmp_path):
    sg.Policy(severity={"new_values": "block", "null_rise": "notice"}).save(tmp_path / "p.json")
    policy = sg.Policy.load(tmp_path / "p.json")
    assert codes(check(REFERENCE, some(BATCH, 0.035, country="XX"), policy=policy)) == [
        "new_values"
    ]
    report = check(REFERENCE, some(BATCH, 0.3, age=np.nan), policy=policy)
    assert (codes(report), noticed(report)) == ([], ["null_rise"])
    assert sg.Policy().decide(report).action == "block"


def test_a_notice_hides_no_other_fault_in_its_column():
    batch = where(some(BATCH, 0.3, weight=np.nan), BATCH.index % 3 == 0, weight=50.0)
    report = check(REFERENCE, batch, policy={"severity": {"null_rise": "notice"}})
    assert (codes(report), noticed(report)) == (["pile"], ["null_rise"])


@pytest.mark.parametrize(
    ("severity", "cause"),
    [
        ({"too_few_rows": "notice"}, "could not be checked"),
        ({"rejected": "notice"}, "could not be checked"),
        ({"sentinal": "notice"}, "unknown code"),
        ({"sentinel": "warn"}, '"block" or "notice"'),
        (["sentinel"], "must be"),
    ],
)
def test_a_wrong_severity_is_refused_with_its_cause(severity, cause):
    with pytest.raises(sg.InputError, match=cause):
        sg.Policy(severity=severity)


def test_a_notice_survives_saving_and_quotes_nothing_without_values(tmp_path):
    report = check(REFERENCE, some(BATCH, 0.035, country="Atlantis"))
    report.save(tmp_path / "all")
    assert sg.Report.load(tmp_path / "all").verdict.notices[0].values == ("Atlantis",)
    report.save(tmp_path / "bare", values=False)
    assert noticed(sg.Report.load(tmp_path / "bare")) == ["new_values"]
    assert not any(
        b"Atlantis" in file.read_bytes() for file in (tmp_path / "bare").glob("report.*")
    )


def test_a_segments_notice_is_the_whole_batchs_too():
    table = orders(12 * 7, rows=lambda day: 300).assign(note=np.nan)
    reference, batch = last(table)
    is_filled = (batch.country == "CA") & (batch.index % 8 == 0)
    filled = pd.concat([reference, where(batch, is_filled, note=1.0)])
    report = check(*last(filled), segment="country")
    assert report.verdict.action != "block" and "new_column" in noticed(report)
