import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import shiftguard as sg
from shiftguard._core.phrases import cell


def table(seed, rows=400, shift=0.0):
    rng = np.random.default_rng(seed)
    x = rng.normal(shift, size=rows)
    score = 1 / (1 + np.exp(-2 * x))
    return pd.DataFrame(
        {
            "id": np.arange(rows) + seed * rows,
            "x": x.clip(-2, 2),
            "plan": rng.choice(["basic", "plus"], rows),
            "y": (rng.random(rows) < score).astype(int),
        }
    )


@pytest.fixture(autouse=True)
def tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table(0).to_csv("reference.csv", index=False)
    table(1).to_csv("same.csv", index=False)
    table(2, shift=0.6).to_csv("moved.csv", index=False)
    table(3).assign(plan=["S3CRET", "plus"] * 200).to_csv("new.csv", index=False)
    table(4).drop(columns="x").to_csv("broken.csv", index=False)


def compare(batch):
    return f"compare reference.csv {batch}.csv --target y --key id"


@pytest.mark.parametrize(
    ("batch", "flags", "action", "code"),
    [
        ("same", "--fail-on reweight", "PASS", 0),
        ("moved", "", "REWEIGHT", 0),
        ("moved", "--fail-on Reweight", "REWEIGHT", 3),
        ("new", "", "BLOCK", 3),
        ("broken", "", "BLOCK", 3),
    ],
)
def test_the_exit_code_tells_whether_the_gate_holds(run, batch, flags, action, code):
    result = run(f"{compare(batch)} {flags}")
    assert (result.returncode, result.stdout.split(":")[0]) == (code, action)


def test_json_is_the_python_result_alone_and_progress_goes_to_standard_error(run, tmp_path):
    result = run(f"{compare('moved')} --json --out out --seed 3 --ignore plan --metric log_loss")
    options = {"target": "y", "key": "id", "seed": 3, "ignore": "plan", "metric": "log_loss"}
    assert (
        json.loads(result.stdout) == sg.compare("reference.csv", "moved.csv", **options).to_dict()
    )
    assert "writing the outputs" in result.stderr
    assert result.stderr.splitlines()[-1] == "Full report: out/report.html"
    assert pd.read_parquet("out/weights.parquet")["id"].tolist() == list(range(400))
    assert len(list((tmp_path / "out").iterdir())) == 5


def test_probability_columns_are_matched_to_classes_that_are_numbers(run):
    for name in ("reference", "same"):
        frame = pd.read_csv(f"{name}.csv")
        frame["p"] = 1 / (1 + np.exp(-2 * frame["x"]))
        frame.assign(q=1 - frame["p"]).to_csv(f"{name}.csv", index=False)
    result = run(f"{compare('same')} --json --proba 1=p --proba 0=q")
    assert json.loads(result.stdout)["performance"]["model"] == "user"


def test_a_policy_file_changes_the_verdict_of_a_run_and_of_a_saved_report(run):
    sg.Policy(min_rows=1_000).save("strict.json")
    assert run(f"{compare('same')} --out out").returncode == 0
    assert run(f"{compare('same')} --policy strict.json").returncode == 3
    assert run("show out --policy strict.json").returncode == 3
    assert run("show out --markdown").stdout.startswith("### PASS")


def test_no_values_reaches_every_output(run, tmp_path):
    assert "S3CRET" in run(compare("new")).stdout
    result = run(f"{compare('new')} --no-values --json --out out --history out/runs")
    files = [path.read_bytes() for path in (tmp_path / "out").rglob("*.*")]
    assert len(files) == 6
    assert not any(b"S3CRET" in each for each in [*files, (result.stdout + result.stderr).encode()])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "COMMAND"),
        ("compare reference.csv gone.csv", "gone.csv"),
        ("compare reference.csv same.csv --target nope", "nope"),
        ("compare reference.csv same.csv --metric f7", "roc_auc"),
        ("compare reference.csv same.csv --proba p --proba 1=q", "--proba"),
        ("compare reference.csv same.csv --policy same.csv", "not valid JSON"),
        ("compare reference.csv broken.csv --out same.csv", "is a file"),
        ("compare reference.csv same.csv --run-time yesterday", "ISO 8601"),
        ("compare reference.csv same.csv postgresql://ana:hunter2@db/x", "ana:***@db"),
        ("compare reference.csv same.csv --ignore x,plan", "repeat the option"),
        ("show nowhere", "no finished report"),
        ("history nowhere", "No run is recorded"),
        ("allow nowhere", "--reason"),
        ("overview .", "No gate"),
        ("overview nowhere", "no folder"),
        ("prune . --older-than soon", "number of days"),
    ],
)
def test_a_wrong_call_exits_with_2_and_names_the_cause(run, line, cause):
    result = run(line)
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr


def test_a_fault_of_our_own_is_no_traceback_and_no_pass(run, monkeypatch):
    monkeypatch.setattr("shiftguard._api.compare", lambda *_, **__: 1 / 0)
    result = run(compare("same"))
    assert result.returncode == 1
    assert "ZeroDivisionError" in result.stderr


def test_a_block_is_let_through_for_one_run_only(run):
    gate = f"{compare('broken')} --out out --history runs --run-id"
    assert run(gate, "monday").returncode == 3
    assert run("allow out --by on-call --reason", "x is retired").returncode == 0
    assert run("show out").returncode == 0
    retry = run(gate, "monday")
    assert retry.returncode == 0
    assert retry.stdout.startswith("ALLOWED")
    assert run(gate, "tuesday").returncode == 3
    assert run(gate, "wednesday", "--allow", "still retired").returncode == 0
    timeline = run("history runs").stdout
    assert "3 periods: 3 block" in timeline
    assert "by on-call" in timeline
    assert "still retired" in timeline


def test_a_promoted_batch_passes_next_time(run):
    assert run("promote new.csv --to reference.csv --reason", "a new plan").returncode == 0
    assert run(compare("new")).returncode == 0


@pytest.mark.parametrize(
    "error", [sg.InputError(f"It holds {cell('S3CRET')}."), KeyError("S3CRET")]
)
def test_no_values_reaches_errors(run, monkeypatch, error):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr("shiftguard._api.compare", fail)
    told, hidden = run(compare("same")), run(f"{compare('same')} --no-values")
    assert "S3CRET" in told.stderr
    assert "S3CRET" not in hidden.stderr
    assert hidden.returncode == told.returncode


@pytest.mark.parametrize("batch", ["new", "broken"])
def test_a_block_stays_on_the_timeline_with_who_allowed_and_promoted_it(run, batch):
    gate = (
        f"{compare(batch)} --out gates/churn/monday --history gates/churn/history --run-id monday"
    )
    assert run(gate).returncode == 3
    assert "churn  block" in run("overview gates").stdout
    assert (
        run(f"promote {batch}.csv --to reference.csv --by ben --reason", "new plan").returncode == 0
    )
    assert run(gate).stdout.startswith("BLOCK")
    assert run("allow gates/churn/monday --by ana --reason", "expected").returncode == 0
    later = table(5).assign(plan=["S3CRET", "plus"] * 200) if batch == "new" else table(5)
    later.to_csv("next.csv", index=False)
    assert run(f"{compare('next')} --history gates/churn/history").returncode == 0
    timeline = run("history gates/churn/history --out site").stdout
    assert "Allowed by ana" in timeline
    assert "promoted by ben" in timeline
    [overview] = json.loads(run("overview gates --json --out site").stdout)["gates"]
    first, _ = overview["runs"]
    assert (first["action"], first["allowed"]) == ("block", True)
    assert "allowed on record" in run("prune gates --older-than 0").stdout


def test_a_batch_that_repeats_the_previous_run_s_is_blocked_but_a_retry_is_not(run):
    gate = f"{compare('same')} --history runs --run-id"
    assert [run(gate, "monday").returncode for _ in range(2)] == [0, 0]
    repeat = run(gate, "tuesday", "--json")
    assert json.loads(repeat.stdout)["verdict"]["reasons"][0]["code"] == "repeated_batch"
    assert run(gate, "monday").returncode == 0


def test_the_new_options_give_what_they_give_in_python(run):
    for name, start, days in (("past", "2025-01-01", 12), ("today", "2025-01-13", 1)):
        rows = table(days, rows=100 * days).assign(w=2.0)
        rows["p"] = 1 / (1 + np.exp(-2 * rows["x"]))
        rows["day"] = pd.date_range(start, periods=days).repeat(100)
        rows.to_parquet(f"{name}.parquet")
    options = {"target": "y", "time": "day", "every": "1D", "segment": "plan", "proba": "p"}
    flags = " ".join(f"--{name} {value}" for name, value in options.items())
    printed = run(f"compare past.parquet today.parquet {flags} --sample-weight w --json --out out")
    report = sg.compare("past.parquet", "today.parquet", **options, sample_weight="w")
    assert json.loads(printed.stdout) == report.to_dict()
    saved = sg.Report.load("out")
    assert saved.to_dict(full=True) == report.to_dict(full=True)
    assert saved.weights.training_weight.equals(report.weights.training_weight)
    assert "What is ordinary here" in run("show out").stdout
    assert "basic" not in run("show out --no-values --json").stdout


def test_a_replay_writes_its_timeline_and_a_policy_that_compare_takes(run, tmp_path):
    days = pd.date_range("2025-01-01", periods=12).repeat(100)
    table(1, rows=1_200).assign(day=days).to_csv("days.csv", index=False)
    line = "replay reference.csv days.csv --time day --every 1D --ignore id --ignore y"
    result = run(f"{line} --json --out out --save-policy policy.json")
    assert result.returncode == 0
    assert len(json.loads(result.stdout)["periods"]) == 12
    assert "2025-01-12" in (tmp_path / "out/timeline.html").read_text()
    assert run(f"{compare('new')} --policy policy.json").returncode == 3
    rolled = json.loads(run(f"{line.replace('1D', '4D')} --window 2D --json").stdout)["periods"]
    assert rolled[-1]["report"]["reference_rows"] == 200


def test_the_demo_shows_each_action_and_its_tables_give_the_same_again(run):
    result = run("demo --out demo")
    assert result.returncode == 0
    for action in ("pass", "reweight", "block"):
        assert f"\n{action.upper()}: " in result.stdout
        again = f"compare demo/{action}/reference.csv demo/{action}/incoming.csv --target diagnosis"
        assert run(again).stdout.startswith(action.upper())


def test_help_loads_no_library():
    line = [sys.executable, "-X", "importtime", "-m", "shiftguard", "compare", "--help"]
    result = subprocess.run(line, capture_output=True, text=True, check=True)
    loaded = {row.rpartition("|")[2].strip() for row in result.stderr.splitlines()}
    assert "argparse" in loaded
    assert not loaded & {"numpy", "pandas", "rich", "fsspec", "jinja2", "pydantic"}


def test_a_closed_pipe_and_an_ascii_terminal_leave_the_exit_code_alone(run):
    run(f"{compare('broken')} --out out --allow", "größer")
    sg.Policy().save("policy.json")
    line = [sys.executable, "-m", "shiftguard", "show", "out"]
    narrow = subprocess.run(line, env={**os.environ, "PYTHONIOENCODING": "ascii"}, stdout=-1)
    assert (narrow.returncode, b"gr\\xf6" in narrow.stdout) == (0, True)
    reader, writer = os.pipe()
    os.close(reader)
    closed = subprocess.run([*line, "--policy", "policy.json"], stdout=writer, stderr=-1)
    os.close(writer)
    assert (closed.returncode, closed.stderr) == (3, b"")


@pytest.mark.parametrize(
    "twice",
    [
        "--segment plan --segment id",
        "--fail-on reweight --fail-on block",
        "--out a --out=b",
        "--proba 1=x --proba 1=id",
    ],
)
def test_a_second_value_never_replaces_the_first(run, twice):
    result = run(f"{compare('same')} {twice}")
    assert result.returncode == 2
    assert f"{twice.split()[0]} " in result.stderr
    assert "given twice" in result.stderr


def test_the_same_value_twice_is_no_conflict(run):
    assert run(f"{compare('broken')} --seed 1 --seed 1").returncode == 3


def test_a_replay_without_values_names_no_date_in_its_progress(run):
    days = pd.date_range("2025-01-01", periods=2).repeat(100)
    table(1, rows=200).assign(day=days).to_csv("days.csv", index=False)
    line = "replay reference.csv days.csv --time day --every 1D --ignore id --ignore y"
    assert "2025" in run(line).stderr
    hidden = run(f"{line} --no-values")
    assert "period 2 of 2" in hidden.stderr
    assert "2025" not in hidden.stderr + hidden.stdout
