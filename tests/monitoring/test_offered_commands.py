"""The command that a page offers closes its item, and does to training what the page says."""

import html
import re
import shlex
import shutil

import pytest

import shiftguard as sg
from shiftguard._cli import main
from shiftguard._gate.recording import record_error, record_event
from shiftguard._monitoring.gate_status import read_gates
from shiftguard._monitoring.site import write_overview
from tests.gate.weeks import (
    ROWS,
    gate_in,
    inverted,
    orders,
    start,
    week_of,
    weeks_in,
    with_sentinel,
)
from tests.monitoring.gates import BLOCK, add_gate

pytestmark = pytest.mark.slow

TABLE = orders(12)
IN_CENTS = TABLE.assign(price=TABLE["price"].mask(week_of(TABLE) >= 10, TABLE["price"] * 100))
NEW_SHOP = TABLE.assign(
    shop=TABLE["shop"].mask((week_of(TABLE) == 10) & (TABLE["id"] % 5 == 0), "pier")
)
#: {an item: its state, the table, the weeks that are checked, and the gate's options}
ITEMS = {
    "block": ("block", with_sentinel(TABLE, [9, 10]), [8, 9, 10, 11], {}),
    "lasting": ("block", with_sentinel(TABLE, [9, 10, 11]), [9, 10], {}),
    "units": ("block", IN_CENTS, [9, 10], {}),
    "audit": ("held back", with_sentinel(TABLE, [6]), [10], {}),
    "labels": (
        "broken labels",
        inverted(TABLE, [8]),
        [8, 9, 10],
        {"target": "returned", "label_delay": "14D"},
    ),
    "quarantine": (
        "quarantine",
        with_sentinel(TABLE, [9, 10], every=25),
        [9, 10],
        {"policy": sg.Policy(max_faulty=0.06)},
    ),
    "notice": ("notice", NEW_SHOP, [10], {"policy": sg.Policy(severity={"new_values": "notice"})}),
}


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    """Gives a folder with a gate that has the item open. Each gate is checked only once."""
    root = tmp_path_factory.mktemp("gates")

    def checked(item, copy):
        _, table, weeks, options = ITEMS[item]
        if not (root / item).exists():
            for week in weeks:
                gate_in(root / item, **options).check(table, start(week))
        return gate_in(shutil.copytree(root / item, copy), **options)

    return checked


def offered(page):
    """{an answer's label: its command}."""
    pairs = re.findall(r"<p><b>([^<]+)</b>[^\n]*\n\s*<pre>(.*?)</pre>", page.read_text("utf-8"))
    return {label: shlex.split(html.unescape(command)) for label, command in reversed(pairs)}


def run_offered(root, label):
    write_overview(read_gates(root), root / "site")
    program, *arguments = offered(root / "site" / "index.html")[label]
    assert (program, main(arguments)) == ("shiftguard", 0)
    [gate] = read_gates(root)
    assert gate.open == ()


@pytest.mark.parametrize(
    ("item", "label", "weeks_out"),
    [
        ("block", "Reject", {9, 10}),
        ("block", "Allow", set()),
        ("lasting", "Allow from now on", set()),
        ("units", "Allow from now on, keep old rows", set()),
        ("units", "Allow from now on, drop old rows", set(range(10))),
        ("audit", "Reject", {6}),
        ("audit", "Allow", set()),
        ("labels", "Reject", {8, 10, 11}),
        ("labels", "Allow", {10, 11}),
        ("quarantine", "Reject", {9, 10}),
        ("quarantine", "Allow", set()),
        ("quarantine", "Allow from now on", set()),
        ("notice", "Reject", {10}),
        ("notice", "Allow", set()),
    ],
)
def test_an_offered_command_closes_its_item(checked, tmp_path, item, label, weeks_out):
    gate, (state, table, *_) = checked(item, tmp_path / "a gate's folder"), ITEMS[item]
    assert read_gates(tmp_path)[0].open[0].state == state
    run_offered(tmp_path, label)
    assert gate.check(table, start(11)).holds()
    rows, _ = gate.training_rows(table)
    assert set(weeks_in(rows)) - {0, 1, 2} == set(range(3, 12)) - weeks_out
    assert set(week_of(rows).value_counts()) == {ROWS}


@pytest.mark.parametrize(("way", "first"), [("keep", 3), ("drop", 10)])
def test_the_offered_command_ends_a_mix_of_units(checked, tmp_path, way, first):
    gate = checked("units", tmp_path / "gate")
    gate.allow(start(10), "Cents.", lasting=True)
    assert [each.code for each in gate.check(IN_CENTS, start(11)).verdict.notices] == [
        "mixed_units"
    ]
    write_overview(read_gates(tmp_path), tmp_path / "site")
    assert "Allow" not in offered(tmp_path / "site/index.html")  # That would change nothing.
    run_offered(tmp_path, f"Allow from now on, {way} old rows")
    assert weeks_in(gate.training_rows(IN_CENTS)[0]) == list(range(first, 12))


@pytest.mark.parametrize("label", ["Allow", "Reject"])
@pytest.mark.parametrize(("item", "run", "at_fault"), [("units", 10, 10), ("labels", 10, 8)])
def test_the_offered_command_answers_a_wait_that_timed_out(
    checked, tmp_path, item, run, at_fault, label
):
    gate, table = checked(item, tmp_path / "gate"), ITEMS[item][1]
    for kind in ("waiting", "timed_out"):
        record_event(tmp_path / "gate/history", kind, run_id=f"{start(run):%Y-%m-%d}")
    states = [each.state for each in read_gates(tmp_path)[0].open]
    assert states == ["timed out" if run == at_fault else "broken labels"]
    run_offered(tmp_path, label)
    if (label, run) == ("Reject", at_fault):
        with pytest.raises(sg.InputError, match="was rejected"):
            gate.training_rows(table)
    else:
        assert (at_fault in weeks_in(gate.training_rows(table)[0])) == (label == "Allow")


@pytest.mark.parametrize(("label", "status"), [("Allow", "allowed"), ("Reject", "rejected")])
def test_the_offered_command_answers_a_fixed_reference_s_wait_that_timed_out(
    tmp_path, label, status
):
    history = add_gate(tmp_path, "gate", BLOCK, save=True)
    for kind in ("waiting", "timed_out"):
        record_event(history, kind, run_id="0")
    run_offered(tmp_path, label)
    [run] = read_gates(tmp_path)[0].runs
    assert (run.status, sg.Report.load(run.folder).holds()) == (status, label == "Allow")


def test_an_offered_command_closes_an_error_or_a_fixed_reference_s_block(tmp_path):
    for label in ("Allow", "Reject"):
        add_gate(tmp_path / label, "gate", BLOCK, BLOCK)
        run_offered(tmp_path / label, label)
    for label, run_id in (("Reject", "-monday; ls"), ("Reject all", None)):
        record_error(tmp_path / str(run_id) / "history", OSError("No table."), run_id=run_id)
        run_offered(tmp_path / str(run_id), label)


def test_the_offered_command_goes_on_without_a_lost_answer(checked, tmp_path):
    gate, table = checked("audit", tmp_path / "gate"), ITEMS["audit"][1]
    gate.reject(start(6), "broken")
    next((tmp_path / "gate/history").glob("*.rejected.*")).unlink()
    assert not gate.check(table, start(11)).holds()
    write_overview(read_gates(tmp_path), tmp_path / "site")
    assert main(offered(tmp_path / "site/index.html")["Allow"][1:]) == 0
    assert gate.check(table, start(11)).holds()
    assert 6 not in weeks_in(gate.training_rows(table)[0])


def test_saved_pages_follow_late_labels_and_their_answer(checked, tmp_path):
    checked("labels", tmp_path / "gate")
    sound, stopped = (tmp_path / f"gate/runs/{start(n):%Y-%m-%d}/report.html" for n in (8, 10))

    def badges():
        return [re.search('"badge">([^<]+)', x.read_text("utf-8"))[1] for x in (sound, stopped)]

    assert badges() == ["broken labels", "block"]
    assert f"{start(8):%Y-%m-%d}" in offered(stopped)["Reject"]
    write_overview(read_gates(tmp_path), tmp_path / "site")
    [timeline] = (tmp_path / "site").glob("timeline-*")
    assert f'title="{start(8):%Y-%m-%d}: broken labels"' in timeline.read_text("utf-8")
    run_offered(tmp_path, "Reject")
    assert badges() == ["rejected", "released"]


def test_a_lasting_answer_stands_once_on_the_timeline(checked, tmp_path):
    gate = checked("block", tmp_path / "gate")
    gate.allow(start(9), "unpriced", lasting=True, by="ana")
    gate.check(ITEMS["block"][1], start(9))
    timeline = str(sg.Replay.from_history(tmp_path / "gate/history"))
    assert re.findall("Allowed.*? by ana", timeline) == ["Allowed from now on by ana"]
