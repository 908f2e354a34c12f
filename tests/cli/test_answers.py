"""`check`, and the commands that answer its runs and those of `compare`."""

import json
import shutil

import pytest

import shiftguard as sg
from shiftguard._gate.log import read_events
from tests.gate import weeks
from tests.monitoring.gates import BLOCK, PASS, add_gate

CHECK = "check orders.csv --gate gate --time created --every 7D --window 8W --key id"
UNLABELLED = f"{CHECK} --ignore returned"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def day(week):
    return f"{weeks.start(week):%Y-%m-%d}"


def write_orders(broken):
    table = weeks.with_sentinel(weeks.orders(12), broken)
    table.to_csv("orders.csv", index=False)


def overview(run):
    [gate] = json.loads(run("overview . --json").stdout)["gates"]
    return gate


def test_check_gates_on_the_verdict_and_a_rejection_closes_the_block(run):
    write_orders([10])
    assert run(f"{UNLABELLED} --start {day(9)}").returncode == 0
    blocked = run(f"{UNLABELLED} --start {day(10)} --json")
    assert (blocked.returncode, json.loads(blocked.stdout)["verdict"]["action"]) == (3, "block")
    assert run(f"{UNLABELLED} --start {day(11)}").returncode == 0
    assert [item["run_id"] for item in overview(run)["open"]] == [day(10)]
    assert day(10) in run("reject gate --reason broken").stderr
    assert run(f"reject gate --start {day(10)} --reason broken --by ana").returncode == 0
    assert overview(run)["open"] == []
    assert "Rejected by ana" in run("history gate").stdout


@pytest.mark.parametrize("which", [f"gate --start {day(10)}", f"gate/runs/{day(10)}"])
@pytest.mark.parametrize("lasting", ["", "--lasting"])
def test_an_allowed_period_is_trained_on(run, which, lasting):
    write_orders([10])
    assert run(f"{UNLABELLED} --start {day(10)}").returncode == 3
    assert run(f"allow {which} {lasting} --reason unpriced").returncode == 0
    assert read_events("gate/history")[0][-1].lasting == bool(lasting)
    assert run(f"show gate/runs/{day(10)}").returncode == 0
    assert 10 in weeks.weeks_in(weeks.gate_in("gate").training_rows("orders.csv")[0])


def test_a_recurring_quarantine_is_open_until_it_is_allowed_as_lasting(run):
    weeks.with_sentinel(weeks.orders(12), [9, 10, 11], every=25).to_csv("orders.csv", index=False)
    sg.Policy(max_faulty=0.05).save("policy.json")
    line = f"{UNLABELLED} --policy policy.json"
    assert [run(f"{line} --start {day(week)}").returncode for week in (9, 10)] == [0, 0]
    [item] = overview(run)["open"]
    assert (item["state"], item["since"][:10], item["runs"]) == ("quarantine", day(9), 2)
    assert run(f"allow gate --start {day(10)} --lasting --reason unpriced").returncode == 0
    later = json.loads(run(f"{line} --start {day(11)} --json").stdout)
    assert (later["verdict"]["action"], later["quarantine"]) == ("pass", None)
    assert overview(run)["open"] == []


def test_a_lasting_change_of_units_takes_old_rows(run):
    table = weeks.orders(12)
    weeks.from_week(table, 10, price=table["price"] * 100).to_csv("orders.csv", index=False)
    assert run(f"{UNLABELLED} --start {day(10)}").returncode == 3
    answer = f"allow gate --period {day(10)} --lasting --reason cents"
    assert "--old-rows drop" in run(answer).stderr
    assert run(f"{answer} --old-rows drop").stderr == ""
    assert weeks.trained(weeks.gate_in("gate"), "orders.csv") == [10]


def test_a_lost_history_blocks_until_it_is_given_up(run):
    write_orders([])
    line = f"{UNLABELLED} --start {day(10)}"
    run(line)
    shutil.rmtree("gate/history")
    assert run(line).returncode == 3
    assert "audits the window" in run("allow gate --reason gone").stdout
    assert run(line).returncode == 0


def test_a_period_from_before_the_first_check_can_be_rejected(run):
    write_orders([])
    run(f"{UNLABELLED} --start {day(10)}")
    assert run(f"reject gate --start {day(5)} --reason broken").returncode == 0
    rows, _ = weeks.gate_in("gate").training_rows("orders.csv")
    assert weeks.weeks_in(rows)[:4] == [2, 3, 4, 6]


@pytest.mark.parametrize("slip", ["--target retruned", "--policy none.json", "--label-delay soon"])
def test_a_check_that_could_not_run_is_an_open_error(run, slip):
    write_orders([])
    assert run(f"{CHECK} {slip}").returncode == 2
    assert overview(run)["state"] == "error"
    assert run("history gate --fail-on block").returncode == 3
    assert run("reject gate --all --reason typo").stdout.startswith("Rejected 1 run,")
    assert overview(run)["open"] == []


@pytest.mark.parametrize("policy", [{}, {"max_faulty": 0.3}])
def test_without_values_no_event_holds_one(run, tmp_path, policy):
    table = weeks.orders(12).replace({"shop": {"north": "S3CRET"}})
    weeks.with_sentinel(table, [10]).replace(-9999, -77777).to_csv("orders.csv", index=False)
    sg.Policy(**policy).save("policy.json")
    line = f"{UNLABELLED} --policy policy.json --start {day(10)}"
    run(line.replace("--gate gate", "--gate told"))
    result = run(f"{line} --no-values")
    told, hidden = (
        "".join(each.read_text() for each in (tmp_path / gate / "history").iterdir())
        for gate in ("told", "gate")
    )
    assert "-77777" in told
    assert '"evidence": {' not in told  # It holds rows, and a history is never pruned.
    for value in ("-77777", "-77,777", "S3CRET"):
        assert value not in hidden + result.stdout + result.stderr


def test_lasting_with_a_fixed_reference_points_to_promote(run):
    add_gate(".", "gate", BLOCK, save=True)
    for which in (["gate", "--run", "0"], ["gate/runs/day 0:00"]):
        result = run("allow --lasting --reason new", *which)
        assert (result.returncode, "promote" in result.stderr) == (2, True)
    assert overview(run)["state"] == "block"


def test_all_open_runs_are_rejected_at_once_and_no_others(run):
    add_gate(".", "gate", BLOCK, BLOCK.allow("known"), BLOCK, PASS)
    assert run("reject gate --all --reason broken").stdout.startswith("Rejected 2 runs")
    statuses = [each["status"] for each in overview(run)["runs"]]
    assert statuses == ["rejected", "allowed", "rejected", "pass"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("allow gate --run 7", "The open ones are: `1`"),
        ("allow gate --run 0", "nothing to allow"),
        ("reject loose", "in no history"),
        ("reject loose --all", "holds no history"),
        ("reject nowhere", "no finished report"),
    ],
)
def test_an_answer_that_finds_no_run_says_why(run, line, words):
    add_gate(".", "gate", BLOCK, PASS)
    BLOCK.save("loose")
    result = run(f"{line} --reason why")
    assert result.returncode == 2
    assert words in result.stderr
