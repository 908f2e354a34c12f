"""The operators that check a table or a batch, write the outputs and gate on the verdict."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NoReturn

from jinja2 import TemplateError

from shiftguard._core.errors import InputError
from shiftguard._core.files import shown
from shiftguard._core.phrases import listed
from shiftguard._core.results.verdict import Action
from shiftguard.airflow import _approval
from shiftguard.airflow._approval import ApprovalForm, Reply
from shiftguard.airflow._base import Operator
from shiftguard.airflow._batch_check import Promotable, check_batch
from shiftguard.airflow._link import FOLDER_KEY, ReportLink, TaskInstance, whole_url
from shiftguard.airflow._locations import hide
from shiftguard.airflow._options import TEMPLATED, options_of, takes_options
from shiftguard.airflow._retries import no_retry_on_wrong_call
from shiftguard.airflow._run import GateRun
from shiftguard.airflow._sdk import (
    AirflowFailException,
    AirflowSkipException,
    AirflowTaskTimeout,
    Asset,
    BaseBranchOperator,
)
from shiftguard.airflow._stats import emit_metrics
from shiftguard.airflow._table_check import MAPPED_TO, check_table
from shiftguard.airflow._templates import given
from shiftguard.airflow._timing import RunTiming

if TYPE_CHECKING:
    from shiftguard._report.report import Report


class ShiftCheckOperator(Operator):
    """Check the run's rows, write the outputs, and fail on `fail_on` or worse.

    Give `table`, `time` and `window` to check the run's period of one growing table, as
    `shiftguard.Gate` does. Or give `reference` and `incoming` to compare two tables. The
    first form judges the table's past too. The second assumes that the reference is sound.

    The summary is the task's XCom, also when the gate fails. Each Asset among `outlets` gets
    an event, only when the gate holds, that `training_rows` takes.

    Args:
        table: Any source that `shiftguard.compare` takes, a `SqlTable`, or object storage
            through a connection, as in `s3://conn_id@bucket/signups`.
        window: How far back in `table` the reference reaches, such as "52W".
        label_delay: How long a label in `table` takes to be final, such as "21D".
        reference: A fixed reference, named as `table` is.
        incoming: The batch to compare with it.
        output_dir: A folder. Each run writes to `DAG/TASK/runs/RUN_ID` in it, and adds every try
            and answer to `DAG/TASK/history`.
        policy: A `Policy`, a dict of its limits, or a saved policy's location.
        fail_on: The mildest action that fails the task, with no retries.
        allow: A reason to let this run through if the gate does not hold. Give a template that
            is empty for every other run.
        values: False keeps raw values out of the log, XCom, the outputs, alerts and lineage.
        wait_for_approval: If the gate does not hold, wait this long for a person to decide in
            Airflow's web page, holding no worker. Needs Airflow 3.1.
        approvers: The ids of the Airflow users who may decide. By default, anyone who may
            answer this DAG's required actions.
        on_waiting: Notifiers to call when the wait begins.
        on_notice: Notifiers to call when a run has a notice that the run before it did not have.

    The other arguments are those of `shiftguard.compare` and of every Airflow operator.

    Examples:
        >>> check = ShiftCheckOperator(
        ...     task_id="check",
        ...     table="s3://lake@signups/all",
        ...     time="created",
        ...     every="W",
        ...     window="52W",
        ...     output_dir="s3://lake@models/checks",
        ... )
        >>> check.fail_on
        'block'
    """

    _locations = ("output_dir", "table", "reference", "incoming", "policy")
    template_fields: Sequence[str] = (
        *_locations,
        *("window", "label_delay", "fail_on", "allow"),
        *TEMPLATED,
    )
    template_ext: Sequence[str] = (".sql",)
    operator_extra_links = (ReportLink(),)
    #: The step of the report without which the task has not done its job.
    _needs: str | None = None
    #: Whether a decorated function gives the rows.
    _has_function = False
    #: The XCom, once there is one, for OpenLineage.
    _summary: dict[str, Any] | None = None

    @takes_options
    def __init__(
        self,
        *,
        output_dir: Any,
        table: Any = None,
        window: str | timedelta | None = None,
        label_delay: str | timedelta | None = None,
        reference: Any = None,
        incoming: Any = None,
        policy: Any = None,
        fail_on: str = "block",
        allow: str | None = None,
        values: bool = True,
        wait_for_approval: timedelta | None = None,
        approvers: Sequence[str] = (),
        on_waiting: Any = None,
        on_notice: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.table = hide(table)
        self.window = window
        self.label_delay = label_delay
        self.reference = hide(reference)
        self.incoming = hide(incoming)
        self.output_dir = hide(output_dir)
        self.policy = hide(policy)
        self.fail_on = fail_on
        self.allow = allow
        self.values = values
        self.wait_for_approval = wait_for_approval
        self.approvers = [approvers] if isinstance(approvers, str) else approvers
        self.on_waiting = on_waiting
        self.on_notice = on_notice
        callbacks = getattr(self, "on_failure_callback", None) or []
        own = callbacks if isinstance(callbacks, list | tuple) else [callbacks]
        self.on_failure_callback: Any = [*own, _record_failure]
        self._check_tables()
        if wait_for_approval is not None:
            _approval.check_wait(wait_for_approval)

    def execute(self, context: Any) -> dict[str, Any] | None:
        with no_retry_on_wrong_call():
            return self._run(context, self._gate_run(context))

    def execute_complete(self, context: Any, event: Mapping[str, Any]) -> dict[str, Any] | None:
        """Airflow resumes a task that waited here, with the answer or without one."""
        with no_retry_on_wrong_call():
            run = replace(self._gate_run(context), is_resumed=True)
            question = ApprovalForm.last_asked(run)
            if "error" in event:
                run.record("timed_out")
                raise AirflowFailException(f"Nobody let this run through. {event['error']}")
            reply = Reply.from_event(event)
            seen = question.findings if question else ()
            if reply.choice == _approval.REJECT:
                reply.record(run, seen)
                raise AirflowFailException(f"Rejected by {reply.by or 'a user'}. {reply.reason}")
            if not reply.reason:
                self.log.warning("%s needs a reason, so the question is put again.", reply.choice)
                return self._run(context, run)
            # A promotion is recorded once it is done, so that no retry goes on without it.
            if reply.choice != _approval.PROMOTE:
                reply.record(run, seen)
            return self._run(context, run, reply)

    def get_openlineage_facets_on_start(self) -> Any:
        from shiftguard.airflow._lineage import lineage

        checked = self.incoming if self.table is None else self.table
        return lineage(f"{self.dag_id}.{self.task_id}", self.reference, checked, self._summary)

    def get_openlineage_facets_on_complete(self, task_instance: Any) -> Any:
        return self.get_openlineage_facets_on_start()

    def _check_tables(self) -> None:
        names = ("table", "window", "label_delay", "reference", "incoming")
        named = {name for name in names if getattr(self, name) is not None}
        if self._has_function:
            named.add("table" if "window" in named else "incoming")
        if named != {"reference", "incoming"} and named - {"label_delay"} != {"table", "window"}:
            raise InputError(
                f"{self.task_id} needs either table= and window=, or reference= and incoming=. "
                f"It was given {', '.join(sorted(named)) or 'none of them'}."
            )

    def _run(self, context: Any, run: GateRun, reply: Reply | None = None) -> dict[str, Any] | None:
        """With a reply, the check runs again: the tables may have changed during the wait."""
        context["ti"].xcom_push(key=FOLDER_KEY, value=shown(run.folder))
        with _recording_timeout(run), run.hiding_values():
            with run.recording_errors(but=AirflowSkipException):
                run = replace(run, fail_on=Action(self.fail_on))
                rows = self._rows(context)
                options = options_of(self)
            report, batch = self._check(run, rows, options)
            with run.recording_errors():
                # Before a first question, any on record is that of a deleted run with the same id.
                may_have_asked = run.is_resumed or context["ti"].try_number > 1
                question = ApprovalForm.last_asked(run) if may_have_asked else None
                if reply and question and batch:
                    report = reply.settle(run, report, batch, question)
                if given(self.allow) and not report.holds(run.fail_on):
                    report = Reply(_approval.ALLOW, str(self.allow), None).let_through(run, report)
                self.log.info("%s", run.shown(report).to_text())
                summary = self._summary = run.summary(report)
                refusal = run.refusal(report)
                if refusal and self.wait_for_approval and not question:
                    question = ApprovalForm.about(run, report, batch)
        if not run.is_resumed:
            emit_metrics(run, run.shown(report))
            if self.on_notice and _has_new_notice(run):
                self._publish(context, summary)
                _approval.notify(self.on_notice, context)
        if refusal and self.wait_for_approval and question:
            unseen = [each.summary for each in question.unseen(report)]
            if not unseen:
                self._publish(context, summary)
                _approval.ask(self, context, run, report, question)  # It does not return.
            new = listed(unseen, show=str)
            refusal = f"{_approval.OTHER_FINDINGS} New or larger: {new}. {refusal}"
        if refusal:
            self._fail(context, summary, refusal)
        if self._needs and getattr(report, self._needs) is None:
            why = report.skipped.get(self._needs, "The log says why.")
            self._stop(context, run, summary, f"The {self._needs} could not be estimated. {why}")
        for outlet in self.outlets:
            if isinstance(outlet, Asset):
                event = context["outlet_events"][outlet]
                event.extra = {"action": str(report.verdict.action), "outputs": summary["outputs"]}
        return self._proceed(context, run, report, summary)

    def _check(self, run: GateRun, rows: Any, options: Any) -> tuple[Report, Promotable | None]:
        """Either way, the verdict or the error is on record afterwards."""
        if self.window is None:
            with run.recording_errors():
                return check_batch(run, self.reference, rows, options)
        delay = given(self.label_delay) and self.label_delay
        return check_table(run, rows, options | {"window": self.window, "label_delay": delay}), None

    def _proceed(
        self, context: Any, run: GateRun, report: Report, summary: dict[str, Any]
    ) -> dict[str, Any] | None:
        return summary

    def _stop(self, context: Any, run: GateRun, summary: dict[str, Any], why: str) -> NoReturn:
        """Fail although the gate holds, so that the verdict alone would not show it."""
        run.record_error(InputError(why))
        self._fail(context, summary, why)

    def _rows(self, context: Any) -> Any:
        return self.incoming if self.window is None else self.table

    def _gate_run(self, context: Any) -> GateRun:
        ti = context["ti"]
        run = GateRun(
            output_dir=self.output_dir,
            dag_id=ti.dag_id,
            task_id=ti.task_id,
            run_id=context["run_id"],
            label=self._label(context),
            timing=RunTiming.of(context, needs_period=self.window is not None),
            values=self.values,
        )
        task = TaskInstance.of(ti)
        gate = "/".join(run.path[1:])
        facts = {
            "url": whole_url(task.page_path("report", gate=gate, try_number=ti.try_number)),
            "links": {label: whole_url(path) for label, path in task.links(gate).items()},
            "map_index": ti.map_index,
            "try_number": ti.try_number,
        }
        if isinstance(run.label, int):  # A decorated function's table goes by its arguments.
            names = [getattr(self, name, None) for name in ("table", "op_args", "op_kwargs")]
            facts[MAPPED_TO] = zlib.crc32(repr(names).encode())
        return replace(run, facts=facts)

    def _label(self, context: Any) -> str | int | None:
        """What a mapped instance is called. Its index changes when the list that it maps does."""
        index = context["ti"].map_index
        if index is None or index < 0:
            return None
        template = context.get("map_index_template")
        try:
            return given(template and self.render_template(template, context)) or index
        except TemplateError as error:
            self.log.warning("The history goes by the index: map_index_template failed. %s", error)
            return index


class ShiftBranchOperator(ShiftCheckOperator, BaseBranchOperator):
    """Check as `ShiftCheckOperator` does, then follow the branch of the verdict's action.

    A `block` has no branch: it fails this task, and so the run. So does any action that
    `branches` leaves out. A `block` that was let through follows `update` where the labels
    call for one, else `pass`. It assumes that no later task hides a failure, as one with
    `trigger_rule="all_done"` at the end of every path would.

    Args:
        branches: {action: the id of a task or task group directly downstream, or a list}.

    Examples:
        >>> tables = {"reference": "train.parquet", "incoming": "{{ ds }}.parquet"}
        >>> branches = {"pass": "train", "reweight": "train_weighted"}
        >>> ShiftBranchOperator(task_id="route", branches=branches, output_dir="checks", **tables)
        <Task(ShiftBranchOperator): route>
    """

    def __init__(self, *, branches: Mapping[str, str | Sequence[str]], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.branches = {str(Action(action)): tasks for action, tasks in branches.items()}
        if Action.BLOCK in self.branches:
            raise InputError(
                "branches cannot hold 'block', which fails this task so that the run fails. To "
                "run a task on a block, put it downstream with trigger_rule='one_failed'."
            )

    def _proceed(self, context: Any, run: GateRun, report: Report, summary: dict[str, Any]) -> None:
        action = report.verdict.action
        if action == Action.BLOCK:
            calls_for_update = any(each.action == Action.UPDATE for each in report.verdict.reasons)
            action = Action.UPDATE if calls_for_update else Action.PASS
        if action not in self.branches:
            why = f"The action is {action}, and branches= has none for it."
            self._stop(context, run, summary, why)
        self._publish(context, summary)
        self.do_branch(context, self.branches[action])


class ImportanceWeightsOperator(ShiftCheckOperator):
    """Check as `ShiftCheckOperator` does, and also fail where no weights can be estimated.

    The importance weights, one for each reference row, assume covariate shift or label shift: they
    cannot mend a changed relation, nor rows that the reference lacks. `training_rows` reads them.

    Examples:
        >>> tables = {"reference": "train.parquet", "incoming": "{{ ds }}.parquet"}
        >>> ImportanceWeightsOperator(task_id="weigh", key="id", output_dir="checks", **tables)
        <Task(ImportanceWeightsOperator): weigh>
    """

    _needs = "weights"


class LabelPriorsOperator(ShiftCheckOperator):
    """Estimate the incoming class shares, without incoming labels, and the label weights.

    Assumes label shift unless `assume` says otherwise. Fails where there are no priors.

    Examples:
        >>> tables = {"reference": "train.parquet", "incoming": "{{ ds }}.parquet"}
        >>> LabelPriorsOperator(task_id="priors", target="y", output_dir="checks", **tables).assume
        'label'
    """

    _needs = "priors"

    def __init__(self, *, target: str, assume: str | None = "label", **kwargs: Any) -> None:
        super().__init__(target=target, assume=assume, **kwargs)


def _record_failure(context: Any) -> None:
    """A task may fail after its check, as in `post_execute`, or be failed while it waits."""
    run = context["task"]._gate_run(context)
    recorded = run.recorded()
    if recorded is None or recorded.status == "rejected":
        return
    if recorded.status == "waiting":
        run.record("timed_out", reason="The task was failed.")
    elif not recorded.is_open:
        error = context.get("exception")
        unknown = InputError("The task failed after its check. Its log says why.")
        run.record_error(error if isinstance(error, Exception) else unknown)


def _has_new_notice(run: GateRun) -> bool:
    """A notice that lasts is told once."""
    from shiftguard._gate.findings import unanswered
    from shiftguard._gate.recording import previous_run

    recorded = run.recorded()
    assert recorded is not None
    previous = previous_run(run.history, run.run_id, recorded.time)
    told = [*recorded.subject.allowed, *(previous.findings if previous else ())]
    return bool(unanswered(recorded.findings, told, "notice"))


@contextmanager
def _recording_timeout(run: GateRun) -> Iterator[None]:
    """`execution_timeout` ends a task with what is no `Exception`, and so passes other handlers."""
    try:
        yield
    except AirflowTaskTimeout:
        run.record_error(InputError("The task ran past its execution_timeout."))
        raise
