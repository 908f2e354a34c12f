"""An answer is about what was shown, a rejection holds, and two units never mix."""

import shutil

import numpy as np
import pandas as pd
import pytest

import shiftguard as sg
from shiftguard._gate.findings import Finding
from tests.gate.weeks import (
    ROWS,
    codes,
    from_week,
    gate_in,
    inverted,
    open_items,
    orders,
    start,
    trained,
    week_of,
    with_rows,
    with_sentinel,
)

TABLE = orders(14)
BROKEN = with_sentinel(TABLE, [8], every=20)
CENTS = from_week(TABLE, 8, price=TABLE["price"] * 100)


def with_late_rows(table, week, count, **cells):
    late = table[week_of(table) == week][1 : 1 + count]
    late = late.assign(id=late["id"] + 10**6, size=-late["size"], **cells)
    return pd.concat([table, late], ignore_index=True)


@pytest.mark.parametrize(
    ("found", "is_covered"),
    [
        ({"size": 0.03}, True),
        ({"size": 0.001}, True),
        ({"size": 0.05}, False),
        ({"code": "pile"}, False),
        ({"columns": ("size",)}, False),
        ({"values": ("a", "b")}, False),
        ({"period": 3}, False),
    ],
)
def test_an_answer_covers_those_findings_in_those_values_at_about_that_size(found, is_covered):
    shown = {"code": "sentinel", "columns": ("price",), "size": 0.025, "values": ("a",)}
    assert Finding(**shown, rows=400).covers(Finding(**shown | found, rows=400)) == is_covered


@pytest.mark.parametrize(
    ("later", "holds"),
    [
        (BROKEN.drop(index=8 * ROWS + 1), True),
        (with_late_rows(BROKEN, 8, 1, price=-9999), True),
        (with_late_rows(BROKEN, 8, 70, price=-9999), False),
    ],
    ids=["a row erased", "one more", "many more"],
)
def test_a_few_rows_more_or_fewer_keep_an_answer_and_a_larger_fault_asks_again(
    tmp_path, later, holds
):
    gate = gate_in(tmp_path)
    gate.check(BROKEN, start(8))
    gate.allow(start(8), reason="Refunds.")
    gate.check(later, start(9))
    assert (8 in trained(gate, later), open_items(tmp_path) == []) == (holds, holds)


def test_allowing_an_empty_column_allows_no_fault_in_another(tmp_path):
    gate = gate_in(tmp_path)
    empty = TABLE.assign(size=TABLE["size"].mask(week_of(TABLE) == 8))
    gate.check(empty, start(8))
    gate.allow(start(8), reason="The scale was away.")
    with pytest.raises(sg.InputError, match="did not hold"):
        gate.training_rows(with_sentinel(empty, [8]))


def test_a_rejected_week_that_had_passed_stays_out_whatever_changes(tmp_path):
    gate = gate_in(tmp_path)
    gate.check(TABLE, start(8))
    gate.reject(start(8), reason="Test orders.")
    later = with_late_rows(TABLE, 8, 1)
    assert codes(gate.check(later, start(8)))[0] == "rejected"
    gate.check(later, start(9))
    assert (8 in trained(gate, later), open_items(tmp_path)) == (False, [])


def test_a_rejected_week_that_was_blocked_returns_only_once_its_fault_is_mended(tmp_path):
    gate = gate_in(tmp_path)
    gate.check(BROKEN, start(8))
    gate.reject(start(8), reason="Broken.")
    gate.check(BROKEN, start(9))
    assert 8 not in trained(gate, with_late_rows(BROKEN, 8, 1))
    assert 8 not in trained(gate_in(tmp_path, ignore=["returned", "price"]), BROKEN)
    assert 8 in trained(gate, TABLE)


def test_another_run_of_a_period_closes_its_block(tmp_path):
    gate = gate_in(tmp_path)
    gate.check(BROKEN, start(8), run_id="scheduled")
    gate.check(TABLE, start(8), run_id="manual")
    assert open_items(tmp_path) == []


def nulls(share):
    return TABLE["size"].mask(TABLE["id"] % 10 < 10 * share)


def grown(weeks, rows):
    larger = orders(14, rows=rows, seed=1)
    larger = larger.assign(id=larger["id"] + 10**6)[week_of(larger).isin(weeks)]
    return pd.concat([TABLE[: 8 * ROWS], larger], ignore_index=True)


@pytest.mark.parametrize(
    ("changed", "worse"),
    [
        (from_week(TABLE, 8, size=nulls(0.2)), lambda x: from_week(x, 10, size=nulls(0.7))),
        (CENTS, lambda x: from_week(x, 10, price=x["price"] * 100)),
        (grown(range(8, 14), 4 * ROWS), lambda x: with_rows(x, 10, ROWS)),
    ],
    ids=["nulls", "units", "volume"],
)
def test_a_lasting_answer_moves_the_baseline_and_switches_no_check_off(tmp_path, changed, worse):
    gate = gate_in(tmp_path)
    assert not gate.check(changed, start(8)).holds()
    gate.allow(start(8), reason="From now on.", lasting=True)
    assert gate.check(changed, start(9)).holds()
    assert not gate.check(worse(changed), start(10)).holds()


@pytest.mark.parametrize("way_on", ["convert", "drop", "keep"])
@pytest.mark.slow
def test_two_units_never_mix_until_a_person_says_what_becomes_of_the_old_rows(tmp_path, way_on):
    gate, table = gate_in(tmp_path), CENTS
    gate.check(table, start(8))
    gate.allow(start(8), reason="Prices are in cents now.", lasting=True)
    assert [x.code for x in gate.check(table, start(9)).verdict.notices] == ["mixed_units"]
    for touched in (table, table[table["id"] % ROWS != 5]):
        with pytest.raises(
            sg.InputError, match=r'convert them.*old_rows="drop" or old_rows="keep"'
        ):
            gate.training_rows(touched)

    if way_on == "convert":
        table = from_week(TABLE, 2, price=TABLE["price"] * 100)  # Just the window.
    else:
        gate.allow(start(8), reason="As said.", lasting=True, old_rows=way_on)
        assert open_items(tmp_path) == []
    assert gate.check(table, start(10)).verdict.notices == ()
    assert trained(gate, table) == list(range(8 if way_on == "drop" else 2, 11))
    assert open_items(tmp_path) == []


def test_old_rows_may_be_converted_straight_after_the_answer(tmp_path):
    gate, converted = gate_in(tmp_path), TABLE.assign(price=TABLE["price"] * 100)
    gate.check(CENTS, start(8))
    gate.allow(start(8), reason="Prices are in cents now.", lasting=True)
    assert trained(gate, converted) == list(range(9))


def test_a_new_type_is_refused_too_and_no_old_value_becomes_null(tmp_path):
    words = TABLE["size"].gt(0).map({True: "big", False: "small"})
    gate, table = gate_in(tmp_path), from_week(TABLE.astype({"size": object}), 8, size=words)
    gate.check(table, start(8))
    gate.allow(start(8), reason="Sizes are words now.", lasting=True)
    with pytest.raises(sg.InputError, match="old_rows="):
        gate.training_rows(table)
    gate.allow(start(8), reason="The model reads both.", lasting=True, old_rows="keep")
    assert gate.training_rows(table)[0]["size"].notna().all()


@pytest.mark.parametrize("answer", [{"old_rows": "keep"}, {"old_rows": "all", "lasting": True}])
def test_old_rows_needs_a_lasting_answer_and_one_of_its_two_words(tmp_path, answer):
    with pytest.raises(sg.InputError, match="'keep' or 'drop', in a lasting answer"):
        gate_in(tmp_path).allow(start(8), reason="Cents.", **answer)


def test_quarantined_rows_stay_out_when_their_column_is_converted(tmp_path):
    gate = gate_in(tmp_path, policy=sg.Policy(max_faulty=0.06))
    for week in (8, 9):
        gate.check(BROKEN, start(week))
    rows, _ = gate.training_rows(BROKEN.assign(price=BROKEN["price"] * 100))
    assert (len(rows), rows["price"].min() > 0) == (9 * ROWS - ROWS // 20, True)


def test_a_mistyped_start_is_refused_or_undone_by_a_rejection(tmp_path):
    gate = gate_in(tmp_path)
    gate.check(TABLE, start(8))
    with pytest.raises(sg.InputError, match="has not begun"):
        gate.check(TABLE, start(52 * 200))
    gate.check(TABLE[: 9 * ROWS], start(60))
    gate.reject(start(60), reason="A slip.")
    assert trained(gate, TABLE) == list(range(9))


def test_without_values_the_folder_holds_no_key(tmp_path):
    table = BROKEN.assign(id=[f"person{number}@example.org" for number in TABLE["id"]])
    gate = gate_in(tmp_path, values=False, policy=sg.Policy(max_faulty=0.06))
    gate.check(table, start(8))
    assert len(gate.training_rows(table)[0]) == 9 * ROWS - ROWS // 20
    for file in filter(lambda each: each.is_file(), tmp_path.rglob("*")):
        is_table = file.suffix == ".parquet"
        assert "example.org" not in (
            pd.read_parquet(file).to_csv() if is_table else file.read_text()
        )


@pytest.mark.parametrize("lost", ["*", "*.rejected.*"])
@pytest.mark.parametrize("is_restored", [True, False])
@pytest.mark.slow
def test_a_lost_history_or_answer_blocks_until_it_is_restored_or_given_up(
    tmp_path, lost, is_restored
):
    gate, table = gate_in(tmp_path / "gate", window="12W"), with_sentinel(TABLE, range(9, 14))
    gate.check(table, start(9))
    gate.reject(start(5), reason="Test orders.")
    backup = shutil.copytree(history := tmp_path / "gate" / "history", tmp_path / "backup")
    for file in history.glob(lost):
        file.unlink()
    assert codes(gate.check(table, start(12))) == ["damaged_record"]
    if is_restored:
        shutil.copytree(backup, history, dirs_exist_ok=True)
    else:
        gate.allow(start(12), reason="There is no backup.")
    assert codes(gate.check(table, start(12)))[0] == "sentinel"
    gate.check(TABLE, start(12))
    assert (5 in trained(gate, TABLE)) != is_restored


def late_gate(folder):
    return gate_in(folder, target="returned", label_delay="14D", window="9W")


def test_the_late_labels_of_a_week_that_was_allowed_for_an_empty_column_are_judged(tmp_path):
    gate = late_gate(tmp_path)
    table = inverted(TABLE.assign(shop=TABLE["shop"].mask(week_of(TABLE) == 9)), [9])
    gate.check(table, start(9))
    gate.allow(start(9), reason="No shop was recorded.")
    assert not gate.check(table, start(11)).holds()
    assert open_items(tmp_path) == [("broken labels", "2024-03-04", 1)]
    gate.allow(start(11), reason="Go on without them.")
    assert 9 not in trained(gate, table)


def test_late_labels_that_copy_a_feature_block_a_first_check_too(tmp_path):
    table = TABLE.assign(member=np.random.default_rng(1).integers(0, 2, len(TABLE)))
    leaked = from_week(table, 9, member=table["returned"])
    report = late_gate(tmp_path).check(leaked, start(11))
    assert not report.holds()
    assert "labels of 2024-03-04" in report.verdict.reasons[0].message


def test_final_labels_that_are_mostly_null_give_a_notice_and_are_trained_on(tmp_path):
    is_null = (week_of(TABLE) == 9) & (TABLE["id"] % 20 > 0)
    gate, table = late_gate(tmp_path), TABLE.assign(returned=TABLE["returned"].mask(is_null))
    assert "few_labels" in [each.code for each in gate.check(table, start(11)).verdict.notices]
    assert (week_of(gate.training_rows(table)[0]) == 9).sum() == ROWS // 20
    assert open_items(tmp_path) == [("notice", "2024-03-04", 1)]
    gate.allow(start(9), reason="Few customers answered.")
    assert open_items(tmp_path) == []


def test_a_replay_takes_a_label_delay():
    table = inverted(orders(12), [9])
    options = {"time": "created", "every": "7D", "window": "9W", "key": "id", "target": "returned"}
    replay = sg.replay(table[: 9 * ROWS], table[9 * ROWS :], label_delay="14D", **options)
    assert replay.to_frame()["action"].tolist() == ["pass", "pass", "block"]


def in_week_8(table, every, price):
    is_hit = (week_of(table) == 8) & (table["id"] % every == 1)
    return table.assign(price=table["price"].mask(is_hit, price))


WILD = 900 + TABLE["id"] % 97 * 1.01


@pytest.mark.parametrize(
    ("allowed", "later", "holds"),
    [
        (BROKEN, in_week_8(BROKEN, 20, 99_999), False),
        (BROKEN, in_week_8(BROKEN, 4, np.nan), False),
        (BROKEN, in_week_8(BROKEN, ROWS, np.nan), True),
        (in_week_8(TABLE, 40, WILD), in_week_8(TABLE, 3, WILD), False),
        (in_week_8(TABLE, 40, WILD), in_week_8(TABLE, 40, WILD).drop(index=8 * ROWS), True),
    ],
)
@pytest.mark.slow
def test_an_allowed_finding_hides_no_later_fault_in_its_column(tmp_path, allowed, later, holds):
    gate = gate_in(tmp_path)
    assert not gate.check(allowed, start(8)).holds()
    gate.allow(start(8), reason="These few are real.")
    assert gate.check(later, start(8)).holds() == holds
    gate.allow(start(8), reason="So are these.")
    assert 8 in trained(gate, later)


@pytest.mark.parametrize(("rows", "is_kept"), [(60, True), (38, True), (4, False)])
@pytest.mark.slow
def test_an_allowed_short_period_asks_again_only_if_it_shrinks(tmp_path, rows, is_kept):
    gate = gate_in(tmp_path)
    assert codes(gate.check(with_rows(TABLE, 8, 40), start(8))) == ["too_few_rows"]
    gate.allow(start(8), reason="A holiday.")
    table = with_rows(TABLE, 8, rows)
    gate.check(table, start(9))
    assert (8 in trained(gate, table)) == is_kept


@pytest.mark.parametrize(
    ("new", "mixes"),
    [
        ({"price": (TABLE["price"] * 100).round()}, True),
        ({"price": (TABLE["price"] * 10).round(1)}, True),
        ({"shop": TABLE["shop"].map({"north": "a1", "south": "b2", "web": "c3"})}, True),
        ({"shop": TABLE["shop"].mask(TABLE["id"] % 3 == 0, "east")}, False),
    ],
)
@pytest.mark.slow
def test_a_unit_or_code_that_changes_within_a_period_is_not_mixed_either(tmp_path, new, mixes):
    is_later = TABLE["id"] >= 8.6 * ROWS
    table = TABLE.assign(**{name: TABLE[name].mask(is_later, new[name]) for name in new})
    gate = gate_in(tmp_path)
    assert not gate.check(table, start(8)).holds()
    gate.allow(start(8), reason="Since Friday.", lasting=True)
    gate.check(table, start(9))
    if mixes:
        with pytest.raises(sg.InputError, match="old unit"):
            gate.training_rows(table)
        gate.allow(start(9), reason="The first whole week.", lasting=True, old_rows="drop")
    assert trained(gate, table) == ([9] if mixes else list(range(1, 10)))


@pytest.mark.slow
@pytest.mark.parametrize("delay", [None, "7D"])
def test_labels_in_another_unit_are_not_mixed_until_the_old_ones_are_converted(tmp_path, delay):
    dollars = TABLE.assign(returned=(100 + 20 * TABLE["size"] + TABLE["id"] % 23).round(2))
    cents = dollars.assign(returned=dollars["returned"] * 100)
    table = from_week(dollars, 8, returned=cents["returned"])
    gate = gate_in(tmp_path, target="returned", label_delay=delay)
    assert not gate.check(table, start(9 if delay else 8)).holds()
    gate.allow(start(8), reason="Cents.", lasting=True)
    with pytest.raises(sg.InputError, match="old unit"):
        gate.training_rows(table)
    assert trained(gate, cents)[-8:] == list(range(1, 9))


def test_a_stray_row_does_not_excuse_a_mistyped_start(tmp_path):
    stray = TABLE[:1].assign(id=-1, created=start(52 * 200))
    with pytest.raises(sg.InputError, match="has not begun"):
        gate_in(tmp_path).check(pd.concat([TABLE, stray]), start(52 * 200))


def test_a_mistyped_start_leaves_the_columns_watched_and_held_periods_listed(tmp_path):
    gate = gate_in(tmp_path)
    gate.check(TABLE, start(60))
    gate.reject(start(60), reason="A slip.")
    table = with_sentinel(TABLE, [4])
    gate.check(table, start(8))
    assert ("held back", "2024-01-29", 1) in open_items(tmp_path)
    assert "rewritten_column" in codes(gate.check(table.assign(size=0.0), start(9)))


def test_an_answer_about_one_segment_covers_no_other(tmp_path):
    table, gate = orders(9, 450), gate_in(tmp_path, segment="shop")

    def doubled(shop):
        rows = (week_of(table) == 8) & (table.shop == shop)
        return table.assign(price=table.price.mask(rows, table.price * 2))

    assert not gate.check(doubled("web"), start(8)).holds()
    gate.allow(start(8), reason="The web shop sells pairs now.")
    assert gate.check(doubled("web"), start(8)).holds()
    assert not gate.check(doubled("north"), start(8)).holds()
