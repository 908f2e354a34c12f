"""What each answer does. The task is called as Airflow calls it, with no server in between.

test_scheduler.py answers the real form.
"""

from datetime import timedelta
from types import SimpleNamespace

import pandas as pd
import pytest

import shiftguard as sg
from shiftguard._gate.ledger import read_run
from shiftguard._monitoring.gate_status import read_gate
from shiftguard.airflow import ShiftCheckOperator, training_rows
from shiftguard.airflow._sdk import AirflowFailException, airflow_is
from tests.airflow.harness import DAY, START, days, new_dag, table

pytestmark = pytest.mark.skipif(not airflow_is(3, 1), reason="approval needs Airflow 3.1")


class Waits(BaseException):
    """Carries the form, where Airflow would store it and park the task."""


@pytest.fixture(autouse=True)
def forms(monkeypatch):
    def post(form, context):
        raise Waits(form)

    monkeypatch.setattr("airflow.providers.standard.operators.hitl.HITLOperator.execute", post)


class Task:
    def __init__(self, folder, name="check", day=0, **arguments):
        dag = new_dag()
        dag.dag_id = "d"
        self.operator = ShiftCheckOperator(
            task_id=name, output_dir=folder, key="id", wait_for_approval=DAY, dag=dag, **arguments
        )
        ids = {"dag_id": "d", "task_id": name, "run_id": f"day{day}", "map_index": -1}
        self.ti = SimpleNamespace(**ids, try_number=0, xcom_push=lambda key, value: None)
        self.context = {
            "ti": self.ti,
            "dag": dag,
            "run_id": self.ti.run_id,
            "data_interval_start": START + day * DAY,
            "data_interval_end": START + (day + 1) * DAY,
        }
        self.history = folder / "d" / name / "history"

    def execute(self):
        self.ti.try_number += 1
        return self.operator.execute(self.context)

    def ask(self):
        with pytest.raises(Waits) as waits:
            self.execute()
        return waits.value.args[0]

    def answer(self, choice, reason="A new shop"):
        event = {"chosen_options": [choice], "params_input": {"reason": reason}}
        event["responded_by_user"] = {"id": "7", "name": "maria"}
        return self.operator.execute_complete(self.context, event)

    @property
    def events(self):
        return [event.kind for event in read_run(self.history, self.ti.run_id).events]


@pytest.fixture
def reference(tmp_path):
    table(0).to_parquet(tmp_path / "reference.parquet")
    return tmp_path / "reference.parquet"


@pytest.fixture
def task_on(tmp_path, reference):
    def task_on(batch, name="check", **more):
        batch.to_parquet(file := tmp_path / f"{name}.parquet")
        return Task(tmp_path, name, **{"reference": reference, "incoming": file, **more})

    return task_on


NEW_SHOP = table(3, new_share=0.3)


def test_the_form_is_the_cause_a_link_and_a_reason_that_is_required(task_on):
    form = task_on(NEW_SHOP.replace("airport", "[x](//a.invalid)")).ask()
    cause, link = form.body.split("\n\n")
    assert "`" in cause.partition("[x](//a.invalid)")[0]
    assert link.startswith("[Open the report](/shiftguard/report?dag_id=d&run_id=day0")
    assert form.options == ["Reject", "Allow", "Allow and promote"]
    assert form.serialized_params["reason"]["schema"]["type"] == "string"


def test_under_values_false_neither_the_form_nor_an_event_quotes_the_data(task_on):
    task = task_on(NEW_SHOP, values=False)
    body = task.ask().body
    assert task.answer("Allow")["override"]["by"] == "maria"
    assert "airport" not in body + "".join(file.read_text() for file in task.history.iterdir())


def test_an_allowed_run_goes_on_and_who_allowed_it_outlives_a_changed_batch(task_on, tmp_path):
    task = task_on(NEW_SHOP)
    task.ask()
    assert read_gate(task.history).open[0].waiting[0].answer.link.endswith("/required_actions")
    assert len(training_rows(task.answer("Allow"))[0]) == 600
    assert task.events == ["verdict", "waiting", "allowed"]
    table(1).to_parquet(tmp_path / "check.parquet")
    assert task.execute()["override"] is None
    allowed = read_run(task.history, "day0").events[2]
    assert (allowed.by, allowed.reason) == ("maria", "A new shop")


def test_an_allow_with_no_reason_is_asked_again(task_on):
    task = task_on(NEW_SHOP)
    task.ask()
    with pytest.raises(Waits):
        task.answer("Allow", reason=" ")
    assert task.events == ["verdict", "waiting", "waiting"]


def test_a_rejection_closes_the_run_and_a_timeout_leaves_it_open(task_on):
    rejected, late = task_on(NEW_SHOP, "rejected"), task_on(NEW_SHOP, "late")
    rejected.ask(), late.ask()
    with pytest.raises(AirflowFailException, match="Rejected by maria"):
        rejected.answer("Reject", "A test shop")
    with pytest.raises(AirflowFailException, match="Nobody let"):
        late.operator.execute_complete(late.context, {"error": "Late.", "error_type": "timeout"})
    assert (rejected.events[-1], read_gate(rejected.history).open) == ("rejected", ())
    assert [item.state for item in read_gate(late.history).open] == ["timed out"]


@pytest.mark.parametrize("choice", ["Allow", "Allow and promote"])
def test_an_answer_does_nothing_for_a_batch_that_nobody_saw(task_on, tmp_path, reference, choice):
    task, before = task_on(NEW_SHOP), reference.read_bytes()
    task.ask()
    table(5, new_share=0.6).to_parquet(tmp_path / "check.parquet")
    for go_on in (lambda: task.answer(choice), task.execute):
        with pytest.raises(AirflowFailException, match="not the findings"):
            go_on()
        assert read_gate(task.history).needs_a_look
    assert reference.read_bytes() == before


def test_a_batch_mended_during_the_wait_is_promoted(task_on, tmp_path, reference):
    task = task_on(NEW_SHOP)
    task.ask()
    table(1).to_parquet(tmp_path / "check.parquet")
    rows, _ = training_rows(task.answer("Allow and promote"))
    assert rows.id.tolist() == pd.read_parquet(reference).id.tolist() == table(1).id.tolist()
    assert "promoted" in task.events


def test_a_promotion_drops_only_the_columns_that_the_form_warned_of(task_on, tmp_path, reference):
    warned = task_on(table(1).drop(columns="z"))
    assert "**Warning:** promoting drops `z`" in warned.ask().body
    unwarned = task_on(NEW_SHOP, "unwarned", ignore=["z"])
    assert "Warning" not in unwarned.ask().body
    table(1).drop(columns="z").to_parquet(tmp_path / "unwarned.parquet")
    with pytest.raises(AirflowFailException, match=r"nothing was promoted.* now drop `z`"):
        unwarned.answer("Allow and promote")
    assert "z" in pd.read_parquet(reference)
    warned.answer("Allow and promote")
    assert "z" not in pd.read_parquet(reference)


def test_a_promotion_that_would_fail_is_not_offered(task_on, tmp_path):
    table(0).to_csv(tmp_path / "reference.csv", index=False)
    (tmp_path / "folder").mkdir()
    table(0).to_parquet(tmp_path / "folder" / "part.parquet")
    tasks = [
        task_on(table(1).head(0), "empty"),
        task_on(NEW_SHOP, "csv", reference=tmp_path / "reference.csv"),
        task_on(NEW_SHOP, "many", reference=tmp_path / "folder"),
        task_on(NEW_SHOP.drop(columns="x"), "unlabelled", target="x"),
    ]
    assert [task.ask().options for task in tasks] == [["Reject", "Allow"]] * 4


@pytest.mark.parametrize("is_cleared", [False, True])
def test_a_tenant_can_be_answered_after_another_was_promoted(task_on, is_cleared):
    first = task_on(NEW_SHOP, "first")
    second = task_on(table(4, new_share=0.3).replace("airport", "harbour"), "second")
    first.ask(), second.ask()
    first.answer("Allow and promote")
    if is_cleared:
        second.ask()
    summary = second.answer("Allow")
    assert (summary["verdict"]["action"], summary["override"]["by"]) == ("block", "maria")
    assert "airport" in set(training_rows(summary)[0].shop)
    assert not read_gate(second.history).open


@pytest.mark.parametrize("choice", ["Allow", "Allow from now on", "Reject"])
def test_only_allow_from_now_on_answers_for_the_next_period(tmp_path, choice):
    rows = days(-12, 2)
    rows.loc[(rows["at"] >= START) & (rows.id % 3 == 0), "z"] = None
    rows.to_parquet(file := tmp_path / "table.parquet")
    first, second = (Task(tmp_path, day=day, table=file, time="at", window="12D") for day in (0, 1))
    assert first.ask().options == ["Reject", "Allow", "Allow from now on"]
    if choice == "Reject":
        with pytest.raises(AirflowFailException):
            first.answer(choice)
    else:
        assert training_rows(first.answer(choice))[0].z.isna().any()
    if choice == "Allow from now on":
        assert second.execute()["override"] is None
    else:
        second.ask()


def on_table(folder, rows, *numbers, **more):
    rows.to_parquet(file := folder / "table.parquet")
    return [Task(folder, day=day, table=file, time="at", window="12D", **more) for day in numbers]


def test_an_old_form_does_not_allow_a_fault_that_came_later(tmp_path):
    (first,) = on_table(tmp_path, days(-12, 0), 0)
    assert "0 rows" in first.ask().body
    rows = days(-12, 2)
    rows.loc[rows["at"].between(START, START + DAY, "left") & (rows.id % 2 == 0), "z"] = -9999
    (second,) = on_table(tmp_path, rows, 1)
    summary = second.execute()
    with pytest.raises(AirflowFailException, match="New or larger: sentinel in `z`"):
        first.answer("Allow")
    assert training_rows(summary)[0].z.min() >= 0
    assert [item.state for item in read_gate(first.history).open] == ["block"]


def test_the_form_asks_about_old_rows_and_a_later_day_that_waits_stays_listed(tmp_path):
    rows = days(-12, 3)
    rows.loc[rows["at"] >= START, "z"] *= 100
    first, second, third = on_table(tmp_path, rows, 0, 1, 2)
    assert "Allow from now on, drop old rows" in first.ask().options
    second.ask()
    first.answer("Allow from now on, drop old rows")
    assert first.events == ["verdict", "waiting", "allowed"]
    assert training_rows(third.execute())[0]["at"].min() == START
    (item,) = read_gate(first.history).open
    assert [run.run_id for run in item.waiting] == ["day1"]
    assert second.answer("Allow")["verdict"]["action"] != "block"
    assert read_gate(first.history).open == ()


@pytest.mark.slow
def test_a_run_that_is_stopped_by_late_labels_asks_too(tmp_path):
    rows = days(-12, 3)
    rows["y"] = (rows.x > rows.x.median()) != rows["at"].between(START, START + DAY, "left")
    *sound, stopped = on_table(tmp_path, rows, 0, 1, 2, target="y", label_delay="2D")
    for task in sound:
        task.execute()
    assert "now final" in stopped.ask().body
    assert START not in set(training_rows(stopped.answer("Allow"))[0]["at"])


def test_a_notifier_that_raises_leaves_the_task_waiting_and_is_on_record(task_on):
    task = task_on(NEW_SHOP, on_waiting=lambda context: 1 / 0)
    (alert,) = task.ask().notifiers
    alert(task.context)
    run = read_run(task.history, "day0")
    assert (run.status, "ZeroDivisionError" in run.answer.reason) == ("waiting", True)


def test_a_wait_that_is_failed_from_outside_or_outlives_its_time_is_an_open_block(task_on):
    failed, forgotten = task_on(NEW_SHOP, "failed"), task_on(NEW_SHOP, "forgotten")
    forgotten.operator.wait_for_approval = timedelta(microseconds=1)
    failed.ask(), forgotten.ask()
    failed.operator.on_failure_callback[-1](failed.context | {"task": failed.operator})
    for task in (failed, forgotten):
        (item,) = read_gate(task.history).open
        assert (item.state, item.waiting) == ("timed out", [])


def test_a_notice_that_lasts_calls_its_notifier_once(tmp_path):
    rows, calls = days(-12, 2), []
    rows.loc[rows["at"].between(START - 3 * DAY, START - 2 * DAY, "left"), "z"] = -9999
    for task in on_table(tmp_path, rows, 0, 1, on_notice=lambda c: calls.append(c["run_id"])):
        assert task.execute()["verdict"]["notices"][0]["code"] == "held_back"
    assert calls == ["day0"]


def test_an_empty_period_cannot_become_the_new_normal(tmp_path):
    days(-12, 0).to_parquet(file := tmp_path / "table.parquet")
    assert Task(tmp_path, table=file, time="at", window="12D").ask().options == ["Reject", "Allow"]


@pytest.mark.parametrize("unset", ["false", "null", "None"])
def test_a_variable_that_is_switched_off_is_no_reason_to_allow(task_on, unset):
    assert "Reject" in task_on(NEW_SHOP, allow=unset).ask().options


def test_the_wait_must_have_a_length():
    with pytest.raises(sg.InputError, match="positive timedelta"):
        ShiftCheckOperator(
            task_id="t", reference="a", incoming="b", output_dir=".", wait_for_approval=timedelta(0)
        )
