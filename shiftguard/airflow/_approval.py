"""Asks a person about a run whose gate did not hold, through Airflow's required actions.

Airflow keeps showing a task's first question, also after the task is cleared. So the history keeps
what that question described, and an answer lets nothing else through.
"""

from __future__ import annotations

import inspect
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

from shiftguard._core.errors import InputError
from shiftguard._core.phrases import listed
from shiftguard.airflow._batch_check import Promotable
from shiftguard.airflow._link import TaskInstance, whole_url
from shiftguard.airflow._run import GateRun
from shiftguard.airflow._sdk import airflow_is

if TYPE_CHECKING:
    from shiftguard._gate.findings import Finding
    from shiftguard._report.report import Report

REJECT, ALLOW = "Reject", "Allow"
ALLOW_LASTING, PROMOTE = "Allow from now on", "Allow and promote"
#: {the label of a lasting answer: what it does with older rows in another unit, type or code}
LASTING: dict[str, Any] = {
    ALLOW_LASTING: None,
    f"{ALLOW_LASTING}, drop old rows": "drop",
    f"{ALLOW_LASTING}, keep old rows": "keep",
}
OTHER_FINDINGS = (
    "These are not the findings that this task's approval request shows, so no answer to it can "
    "let them through."
)
#: With more text than this above them, the buttons leave a laptop's screen.
_SHOWN_REASONS = 2
_REASON_CHARACTERS = 300


@dataclass(frozen=True)
class ApprovalForm:
    """What the form shows and offers."""

    findings: Sequence[Finding]
    choices: Sequence[str]
    #: The columns that a promotion would drop from the gate, which the form warns of.
    lost_columns: Sequence[str]
    #: The batch, and when the reference was last promoted.
    batch_fingerprint: str | None
    promoted_at: str | None

    @classmethod
    def about(cls, run: GateRun, report: Report, batch: Promotable | None) -> ApprovalForm:
        """`batch` is None for a gate on one table, where an answer may last instead."""
        from shiftguard._gate.ledger import leaves_old_rows, that_can_last

        recorded = run.recorded()
        assert recorded is not None
        # A quarantine is not on the form, so no answer to the form ends it.
        shown = [each for each in recorded.findings if each.effect != "aside"]
        lasting = [each for each in that_can_last(shown, recorded.period) if each.effect == "stop"]
        choices, lost = [REJECT, ALLOW], []
        if batch:
            with suppress(InputError):
                lost = batch.lost_columns()
                choices.append(PROMOTE)
        elif lasting:
            choices += LASTING if any(map(leaves_old_rows, lasting)) else [ALLOW_LASTING]
        return cls(shown, choices, lost, report.batch_fingerprint, _promoted_at(report))

    @classmethod
    def last_asked(cls, run: GateRun) -> ApprovalForm | None:
        recorded, question = run.recorded(), None
        shown: Sequence[Finding] = ()
        for event in recorded.events if recorded else ():
            shown = event.findings or shown
            if event.kind == "waiting":
                question = cls(shown, *(event.details[name] for name in _DETAILS))
        return question

    def unseen(self, report: Report) -> list[Finding]:
        """What stops the report, and would not be let through by an answer to this question.

        A promotion by another run changes every finding, but is itself a person's decision.
        """
        from shiftguard._gate.findings import findings_of, unanswered

        is_same_batch = (
            self.batch_fingerprint and report.batch_fingerprint == self.batch_fingerprint
        )
        if is_same_batch and _promoted_at(report) != self.promoted_at:
            return []
        # A report does not say whose late labels a finding is in. The recorded answer does.
        shown = [replace(each, period=None) for each in self.findings]
        return unanswered(findings_of(report), shown)


_DETAILS = ("choices", "lost_columns", "batch_fingerprint", "promoted_at")


@dataclass(frozen=True)
class Reply:
    """What a person sent through the form, or what `allow=` says."""

    choice: str
    #: The form insists on one, but Airflow's API does not.
    reason: str
    #: The Airflow user. None where Airflow names nobody.
    by: str | None

    @classmethod
    def from_event(cls, event: Mapping[str, Any]) -> Reply:
        """From what Airflow hands a task that it resumes."""
        (choice,) = event["chosen_options"]
        reason = str((event.get("params_input") or {}).get("reason") or "").strip()
        return cls(choice, reason, (event.get("responded_by_user") or {}).get("name"))

    def record(self, run: GateRun, findings: Sequence[Finding] | None) -> None:
        """Answer these findings. None stands for those of the run's latest verdict."""
        from shiftguard._gate.recording import record_answer

        record_answer(
            run.history,
            "rejected" if self.choice == REJECT else "allowed",
            run_id=run.run_id,
            reason=self.reason or "No reason was given.",
            by=self.by,
            lasting=self.choice in LASTING,
            old_rows=LASTING.get(self.choice),
            findings=findings,
        )

    def let_through(self, run: GateRun, report: Report) -> Report:
        """Allow whatever the report holds."""
        self.record(run, None)
        return report.allow(self.reason, by=self.by)

    def settle(
        self, run: GateRun, report: Report, batch: Promotable, question: ApprovalForm
    ) -> Report:
        """Do for a fixed reference what the recorded answer could not.

        That is a promotion, and allowing findings that only another run's promotion has changed.
        """
        is_stopped = not report.holds(run.fail_on)
        is_other = is_stopped and bool(question.unseen(report))
        if self.choice == PROMOTE and "promoted_to" not in report.metadata:
            self._require_as_shown(batch, question, is_other)
            report = batch.promote(run, report, reason=self.reason, by=self.by)
        return self.let_through(run, report) if is_stopped and not is_other else report

    def _require_as_shown(self, batch: Promotable, question: ApprovalForm, is_other: bool) -> None:
        try:
            if is_other:
                raise InputError(OTHER_FINDINGS)
            if lost := [name for name in batch.lost_columns() if name not in question.lost_columns]:
                raise InputError(f"It would now drop {listed(lost)}, which the form did not say.")
        except InputError as error:
            asked = f"{self.by or 'A user'} chose {PROMOTE} ({self.reason})"
            raise InputError(f"{asked}, but nothing was promoted. {error}") from None


def notify(notifiers: Any, context: Any) -> list[str]:
    """Call each notifier, and say which failed. A broken alert must not decide a run."""
    failures = []
    for notifier in notifiers if isinstance(notifiers, list | tuple) else filter(None, [notifiers]):
        try:
            notifier(context)
        except Exception as error:
            logging.getLogger("airflow.task").exception("A notifier failed.")
            failures.append(f"Its notifier failed with {type(error).__name__}: see the task's log.")
    return failures


def check_wait(wait: Any) -> None:
    if not airflow_is(3, 1):
        raise InputError(
            "wait_for_approval needs Airflow 3.1 or later. Before that, let a run through with "
            "`shiftguard allow` or allow=."
        )
    if not isinstance(wait, timedelta) or wait <= timedelta(0):
        raise InputError(f"wait_for_approval={wait!r} must be a positive timedelta.")


def ask(operator: Any, context: Any, run: GateRun, report: Report, question: ApprovalForm) -> None:
    """Post the question and free the worker. Airflow resumes the task in `execute_complete`."""
    from airflow.providers.standard.operators.hitl import HITLOperator
    from airflow.sdk import Param

    from shiftguard._gate.ledger import UNTIL

    task = TaskInstance.of(context["ti"])
    details = {name: getattr(question, name) for name in _DETAILS}
    details[UNTIL] = (datetime.now(UTC) + operator.wait_for_approval).isoformat()
    link = whole_url(task.approval_path())
    findings = tuple(question.findings)
    record_wait = partial(run.record, "waiting", findings=findings, details=details, link=link)
    record_wait()

    def alert(context: Any) -> None:
        for failure in notify(operator.on_waiting, context)[:1]:
            record_wait(reason=failure)

    # Older releases of the standard provider take the wait from `execution_timeout`.
    is_newer = "response_timeout" in inspect.signature(HITLOperator.__init__).parameters
    wait: dict[str, Any] = {
        "response_timeout" if is_newer else "execution_timeout": operator.wait_for_approval
    }
    form = HITLOperator(
        task_id="approval",
        subject=f"{run.name}: {report.verdict.action}. Let this run through?",
        body=_body(run, report, question, task.page_path("report")),
        options=list(question.choices),
        params={"reason": Param(None, type="string", minLength=1, title="Your reason")},
        assigned_users=[{"id": user, "name": user} for user in operator.approvers] or None,
        notifiers=[alert],  # type: ignore[list-item]
        **wait,
    )
    # Unwrapped, or Airflow warns in the log that one operator runs inside another.
    inspect.unwrap(HITLOperator.execute)(form, context)


def _body(run: GateRun, report: Report, question: ApprovalForm, link: str) -> str:
    """The cause, a link, and a word on any button that does more than its name says."""
    from shiftguard._report.forms.markdown import inline
    from shiftguard._report.wording.escaping import printable

    reasons = [x for x in run.shown(report).verdict.reasons if x.action.reaches(run.fail_on)]
    lines = [inline([printable(x.message, _REASON_CHARACTERS)]) for x in reasons[:_SHOWN_REASONS]]
    hidden = len(reasons) - len(lines)
    more = f", with {hidden} more" if hidden else ""
    lines.append(f"[Open the report{more}]({link})")
    if question.lost_columns:
        lost = inline([listed(question.lost_columns)])
        lines.append(f"**Warning:** promoting drops {lost} from the gate for all later runs.")
    if len(LASTING.keys() & question.choices) > 1:
        lines.append(
            f"Older rows are in the old unit, type or code. After a plain **{ALLOW_LASTING}**, "
            "nothing is trained on until you convert them in the table."
        )
    return "\n\n".join(lines)


def _promoted_at(report: Report) -> str | None:
    return (report.metadata.get("promotion") or {}).get("time")
