"""A period is known by its content: what is rewritten is judged again, and nothing else asks."""

import numpy as np
import pandas as pd
import pytest

import shiftguard as sg
from tests.gate.weeks import (
    ROWS,
    codes,
    gate_in,
    inverted,
    open_items,
    orders,
    recorded,
    start,
    trained,
    week_of,
    with_rows,
    with_sentinel,
)

TABLE = orders(14)
SHUFFLED = np.random.default_rng(0).permutation(TABLE["size"])


def test_a_week_that_is_updated_in_place_is_judged_again_and_returns_once_mended(tmp_path):
    gate, broken = gate_in(tmp_path), with_sentinel(TABLE, [6, 8], every=1)
    gate.check(TABLE, start(8))
    report = gate.check(broken, start(9))
    assert report.holds()
    assert [each.code for each in report.verdict.notices] == ["held_back"] * 2
    assert "2 earlier periods changed" in str(report)
    out = [each for each in report.metadata["training"] if each["kept"] < each["rows"]]
    assert [each["period"] for each in out] == ["2024-02-12", "2024-02-26"]
    assert trained(gate, broken) == [1, 2, 3, 4, 5, 7, 9]
    assert trained(gate, TABLE) == list(range(1, 10))
    assert open_items(tmp_path) == []


@pytest.mark.parametrize(
    "refresh",
    [
        {"size": np.nan},
        {"size": 0.0},
        {"size": SHUFFLED},
        {"size": TABLE["size"].mask(TABLE["id"] % 25 == 0, -9999)},
        {"returned": 1 - TABLE["returned"]},
    ],
    ids=["emptied", "zeroed", "shuffled", "sentinels", "inverted"],
)
@pytest.mark.slow
def test_a_column_that_a_full_refresh_breaks_blocks_until_it_is_mended(tmp_path, refresh):
    gate, broken = gate_in(tmp_path, target="returned", label_delay="7D"), TABLE.assign(**refresh)
    gate.check(TABLE, start(8))
    with pytest.raises(sg.InputError, match="did not hold"):
        gate.training_rows(broken)
    assert "rewritten_column" in codes(gate.check(broken, start(9)))
    assert gate.check(TABLE, start(10)).holds()
    assert trained(gate, TABLE) == list(range(2, 10))


def test_one_broken_week_in_a_table_that_changed_throughout_is_no_rewritten_column(tmp_path):
    gate, table = gate_in(tmp_path), with_sentinel(TABLE, [7], every=1)[TABLE["id"] % ROWS != 5]
    gate.check(TABLE, start(8))
    assert gate.check(table, start(9)).holds()
    assert trained(gate, table) == [1, 2, 3, 4, 5, 6, 8, 9]


def test_a_feed_that_resumes_after_a_whole_window_is_held_against_its_past(tmp_path):
    gate, table = gate_in(tmp_path, window="6W"), TABLE[~week_of(TABLE).between(7, 12)]
    gate.check(table, start(6))
    assert gate.check(table, start(13)).reference_rows == 6 * ROWS


def test_a_rewritten_column_is_asked_about_once(tmp_path):
    gate, broken = gate_in(tmp_path), TABLE.assign(size=0.0)
    gate.check(TABLE, start(8))
    assert not gate.check(broken, start(9)).holds()
    gate.allow(start(9), reason="The size is retired.")
    assert gate.check(broken, start(10)).holds()
    assert trained(gate, broken) == list(range(2, 11))


def test_a_column_that_is_recomputed_every_night_asks_nobody_and_answers_survive(tmp_path):
    def tonight(week):
        score = np.random.default_rng(week).normal(TABLE["size"], 0.5)
        return with_sentinel(TABLE, [8, 9]).assign(score=score)

    gate = gate_in(tmp_path)
    for week in (8, 9):
        gate.check(tonight(week), start(week))
    gate.allow(start(8), reason="Refunds.")
    gate.reject(start(9), reason="Broken.")
    report = gate.check(tonight(10), start(10))
    assert (report.holds(), report.verdict.notices, open_items(tmp_path)) == (True, (), [])
    assert trained(gate, tonight(10)) == [2, 3, 4, 5, 6, 7, 8, 10]
    assert len(recorded(tmp_path)) == 3


@pytest.mark.parametrize("as_text", [False, True])
def test_an_ignored_column_a_load_time_or_the_order_of_rows_changes_nothing(tmp_path, as_text):
    def loaded(day, table):
        return table.assign(loaded_at=day if as_text else pd.Timestamp(day))

    gate = gate_in(tmp_path)
    gate.check(loaded("2024-06-01 03:00", TABLE), start(8))
    reloaded = loaded("2024-06-02 03:00", TABLE.assign(returned=7)).sample(frac=1, random_state=0)
    assert trained(gate, reloaded) == list(range(9))
    assert len(recorded(tmp_path)) == 1


def test_a_broken_column_that_is_no_longer_ignored_is_judged_in_the_past_too(tmp_path):
    broken = with_sentinel(TABLE, [5, 8])
    assert gate_in(tmp_path, ignore=["returned", "price"]).check(broken, start(8)).holds()
    gate_in(tmp_path).check(broken, start(9))
    assert trained(gate_in(tmp_path), broken) == [1, 2, 3, 4, 6, 7, 9]


def test_cells_that_change_places_among_rows_of_one_day_are_judged_again(tmp_path):
    days = TABLE.assign(created=TABLE["created"].dt.normalize()).drop(columns="id")
    gate = gate_in(tmp_path, key=None, target="returned")
    gate.check(days, start(8))
    shuffled = days.groupby("created")["returned"].transform(lambda labels: labels.to_numpy()[::-1])
    changed = days.assign(returned=days["returned"].mask(week_of(days) == 7, shuffled))
    assert "1 earlier period changed" in str(gate.check(changed, start(9)))


def test_a_row_erased_from_every_week_sets_off_the_window_alone(tmp_path):
    gate = gate_in(tmp_path, window="6W")
    for week in (6, 12):
        gate.check(TABLE, start(week))
    before, erased = recorded(tmp_path), TABLE[TABLE["id"] % ROWS != 5]
    report = gate.check(erased, start(13))
    assert "6 earlier periods changed" in str(report)
    assert recorded(tmp_path) == [*before, "2024-04-01"]
    assert trained(gate, erased) == list(range(7, 14))


def test_faults_from_before_the_first_check_stay_out_as_one_item_each(tmp_path):
    table = inverted(with_sentinel(orders(22), range(3, 7)), range(12, 16))
    gate = gate_in(tmp_path, target="returned", window="20W")
    report = gate.check(table, start(20))
    assert report.holds()
    assert "first check" in report.warnings[0]
    assert [each.observed for each in report.verdict.notices if each.code == "held_back"] == [4, 4]
    assert open_items(tmp_path) == [("held back", "2024-03-25", 4), ("held back", "2024-01-22", 4)]
    assert trained(gate, table) == [0, 1, 2, *range(7, 12), *range(16, 21)]


def test_a_fault_that_began_before_the_first_check_and_goes_on_blocks(tmp_path):
    report = gate_in(tmp_path, window="12W").check(with_sentinel(TABLE, range(9, 13)), start(12))
    assert (report.holds(), report.metadata["fault_since"]) == (False, "2024-03-04")


def test_a_lasting_answer_to_the_first_period_of_an_item_releases_them_all(tmp_path):
    gate = gate_in(tmp_path, window="12W")
    table = TABLE.assign(size=TABLE["size"].mask((week_of(TABLE) >= 9) & (TABLE["id"] % 4 == 0)))
    assert not gate.check(table, start(12)).holds()
    assert gate.allow(start(9), reason="It is optional now.", lasting=True) is None
    assert open_items(tmp_path) == []
    assert trained(gate, table) == list(range(13))


def test_the_run_blocks_while_over_half_of_its_window_fails_the_audit(tmp_path):
    gate, table = gate_in(tmp_path, window="12W"), TABLE.copy()
    gate.check(TABLE, start(12))
    table.loc[week_of(TABLE).between(6, 9), "price"] = -9999
    table.loc[week_of(TABLE).between(10, 12), "size"] = -9999
    assert "window_held_back" in codes(gate.check(table, start(13)))
    for week in (6, 7):
        gate.reject(start(week), reason="Broken.")
    assert trained(gate, table) == [0, 1, 2, 3, 4, 5, 13]


def test_a_failed_load_of_a_few_rows_stays_out(tmp_path):
    gate, table = gate_in(tmp_path), with_rows(with_sentinel(TABLE, [8], every=1), 8, 15)
    assert "too_few_rows" in codes(gate.check(table, start(8)))
    gate.check(table, start(9))
    assert 8 not in trained(gate, table)


def test_where_all_periods_are_small_each_gets_the_checks_that_need_no_history(tmp_path):
    table = with_sentinel(orders(12, rows=30), [5, 9], every=2)
    gate = gate_in(tmp_path)
    for week in (8, 9, 10):
        gate.check(table, start(week))
    gate.allow(start(10), reason="Our weeks are small.")
    assert trained(gate, table) == [2, 3, 4, 6, 7, 8, 10]


def test_rows_that_lose_their_time_block_until_that_is_answered_and_are_counted(tmp_path):
    is_lost = (week_of(TABLE) >= 8) & (TABLE["id"] % 2 == 0)
    gate, table = gate_in(tmp_path), TABLE.assign(created=TABLE["created"].mask(is_lost))
    reports = [gate.check(table, start(week)) for week in range(8, 13)]
    assert not any(report.holds() for report in reports)
    assert f"{is_lost.sum()} rows of the table have no time" in str(reports[-1])
    gate.allow(start(8), reason="Half of the shops send no time.", lasting=True)
    assert gate.check(table, start(13)).holds()


def test_a_replay_blocks_a_fault_for_as_long_as_a_gate_does():
    table = with_sentinel(orders(15), range(8, 14), every=10).drop(columns="returned")
    options = {"time": "created", "every": "7D", "window": "8W", "key": "id", "n_jobs": 1}
    replay = sg.replay(table[: 8 * ROWS], table[8 * ROWS :], **options)
    assert replay.to_frame()["action"].tolist() == ["block"] * 6 + ["pass"]


def test_a_replay_counts_the_false_alarms_before_its_first_period_as_a_gate_does(tmp_path):
    table = with_sentinel(orders(11), [7]).drop(columns="returned")
    options = {"time": "created", "every": "7D", "window": "10W", "key": "id", "n_jobs": 1}
    (replayed,) = sg.replay(table[: 10 * ROWS], table[10 * ROWS :], **options).reports
    checked = sg.Gate(tmp_path, **options).check(table, start(10))
    assert [each.code for each in checked.ordinary.episodes] == ["sentinel"]
    assert replayed.ordinary.episodes == checked.ordinary.episodes


@pytest.mark.parametrize("form", ["frame", "csv", "parquet", "sqlite"])
@pytest.mark.slow
def test_a_few_rows_with_no_time_are_a_notice_until_that_many_are_allowed(tmp_path, form):
    def stored(every):
        is_lost = (week_of(TABLE) == 8) & (TABLE["id"] % every == 1)
        rows = TABLE.assign(created=TABLE["created"].mask(is_lost))
        if form == "sqlite":
            url = f"sqlite:///{tmp_path}/orders.db"
            rows.to_sql("orders", url, index=False, if_exists="replace")
            return sg.Table(url, table="orders")
        if form != "frame":
            getattr(rows, f"to_{form}")(tmp_path / f"orders.{form}", index=False)
        return rows if form == "frame" else tmp_path / f"orders.{form}"

    def notices(report):
        return [(each.code, each.observed) for each in report.verdict.notices]

    gate = gate_in(tmp_path / "gate")
    assert notices(gate.check(stored(every=1), start(7))) == []  # It loses none.
    report = gate.check(stored(every=40), start(8))
    assert (report.holds(), notices(report)) == (True, [("undated_rows", 5)])
    gate.allow(start(8), reason="Drafts have no time.")
    report = gate.check(stored(every=40), start(9))
    assert (notices(report), "5 rows of the table have no time" in str(report)) == ([], True)
    assert notices(gate.check(stored(every=20), start(10))) == [("undated_rows", 10)]


@pytest.mark.parametrize(("weeks", "is_in_doubt"), [(range(3), True), (range(7, 10), False)])
def test_a_notice_says_where_only_later_periods_speak_against_the_oldest(
    tmp_path, weeks, is_in_doubt
):
    gate = gate_in(tmp_path, target="returned", window="12W")
    (notice,) = gate.check(inverted(TABLE, weeks), start(12)).verdict.notices
    assert (notice.code, notice.observed) == ("held_back", 3)
    assert ("the later ones were taken as right" in notice.message) == is_in_doubt


@pytest.mark.parametrize("delay", [None, "7D"])
@pytest.mark.slow
def test_the_periods_before_a_first_window_tell_which_side_of_it_is_faulty(tmp_path, delay):
    options = {"target": "returned", "window": "10W", "label_delay": delay}
    table, gate = orders(17), gate_in(tmp_path / "newer", **options)
    broken = inverted(table, range(10, 17))  # The newer 60% of the window, and the period itself.
    assert not gate.check(broken, start(16)).holds()
    with pytest.raises(sg.InputError, match="did not hold"):
        gate.training_rows(broken)
    assert [first for _, first, _ in open_items(tmp_path / "newer")][-1] == "2024-03-11"

    broken, gate = inverted(table, range(6, 9)), gate_in(tmp_path / "oldest", **options)
    (notice,) = gate.check(broken, start(16)).verdict.notices
    assert "taken as right" not in notice.message
    assert trained(gate, broken) == list(range(9, 16 if delay else 17))


@pytest.mark.parametrize(
    "spell", [lambda x: x, lambda x: x.astype(str), lambda x: x.dt.strftime("%d/%m/%Y")]
)
def test_another_timestamp_that_turns_into_a_placeholder_is_judged_again(tmp_path, spell):
    gate, sent = gate_in(tmp_path), TABLE["created"] + pd.Timedelta(days=2)
    gate.check(TABLE.assign(sent=spell(sent)), start(8))
    assert len(trained(gate, TABLE.assign(sent=spell(sent + pd.Timedelta(days=1))))) == 9
    assert len(recorded(tmp_path)) == 1
    broken = sent.mask(week_of(TABLE) == 7, pd.Timestamp(0))
    assert 7 not in trained(gate, TABLE.assign(sent=spell(broken)))


def test_a_version_number_is_not_taken_for_a_date(tmp_path):
    gate, table = (
        gate_in(tmp_path),
        TABLE.assign(app=np.where(TABLE["size"] > 0, "1.2.10", "1.3.11")),
    )
    gate.check(table, start(8))
    assert 7 not in trained(
        gate, table.assign(app=table["app"].mask(week_of(table) == 7, "0.0.00"))
    )


@pytest.mark.parametrize("every", [1, 20])
@pytest.mark.parametrize("weeks", [range(6), range(4, 10)], ids=["older", "newer"])
def test_a_sentinel_in_most_of_a_first_window_blocks_and_is_never_handed_over(
    tmp_path, weeks, every
):
    gate, table = gate_in(tmp_path, window="10W"), with_sentinel(TABLE, weeks, every)
    assert "window_held_back" in codes(gate.check(table, start(10)))
    gate.reject(start(weeks[0]), reason="Broken.")  # No longer over half of it is unanswered.
    assert trained(gate, table) == sorted(set(range(11)) - set(weeks))


def test_a_code_that_every_period_has_is_no_fault_of_a_first_window(tmp_path):
    gate, table = gate_in(tmp_path, window="10W"), with_sentinel(TABLE, range(11), every=20)
    assert gate.check(table, start(10)).holds()
    assert trained(gate, table) == list(range(11))


def test_a_rewritten_column_is_not_handed_over_as_of_an_earlier_period(tmp_path):
    table, gate = orders(9), gate_in(tmp_path)
    gate.check(table, start(7))
    emptied = table.assign(size=np.nan)
    assert not gate.check(emptied, start(8)).holds()
    with pytest.raises(sg.InputError, match="did not hold"):
        gate.training_rows(emptied, start(7))
    assert len(gate.training_rows(table, start(7))[0]) == 8 * ROWS


@pytest.mark.slow
@pytest.mark.parametrize("delay", [None, "7D"])
@pytest.mark.parametrize(("factor", "is_kept"), [(-1, False), (1.01, True)])
def test_a_feature_that_turns_against_its_labels_stays_out_until_it_is_mended(
    tmp_path, delay, factor, is_kept
):
    table, gate = orders(12), gate_in(tmp_path, target="returned", label_delay=delay)
    gate.check(table, start(11))
    changed = table.assign(size=table["size"].mask(week_of(table) == 7, factor * table["size"]))
    assert (7 in trained(gate, changed)) == is_kept
    assert 7 in trained(gate, table)


@pytest.mark.parametrize(("broken", "sound"), [([0], [1, 2, 3]), ([], [0, 1, 2, 3])])
def test_a_sentinel_in_a_tables_very_first_period_shows_against_the_next(tmp_path, broken, sound):
    table, gate = with_sentinel(orders(4), broken), gate_in(tmp_path)
    for week in range(4):
        if gate.check(table, start(week)).holds():
            assert (gate.training_rows(table)[0]["price"] > 0).all()
    assert trained(gate, table) == sound


@pytest.mark.parametrize(
    ("size", "is_sound"),
    [
        (SHUFFLED, False),
        (TABLE["size"].mask(TABLE["id"] % 3 == 0), False),
        (TABLE["size"].round(2), True),
    ],
    ids=["shuffled", "thinned", "rounded"],
)
@pytest.mark.slow
def test_a_rewrite_of_the_older_periods_alone_blocks_until_it_is_mended(tmp_path, size, is_sound):
    gate = gate_in(tmp_path, target="returned")
    rewritten = TABLE.assign(size=TABLE["size"].mask(week_of(TABLE) < 7, size))
    gate.check(TABLE, start(8))
    for week in (9, 10):
        assert ("rewritten_column" not in codes(gate.check(rewritten, start(week)))) == is_sound
    assert gate.check(TABLE, start(11)).holds()
