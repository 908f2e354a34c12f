"""Asks a person about a run whose gate did not hold, through Airflow's required actions.

Airflow keeps showing a task's first question, also after the task is cleared. So the history keeps
what that question described, and an answer lets nothing else through.
"""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from shiftguard._core.errors import InputError
from shiftguard._core.phrases import listed
from shiftguard.airflow._batch_check import BatchCheck
from shiftguard.airflow._link import TaskInstance, whole_url
from shiftguard.airflow._run import GateRun
from shiftguard.airflow._sdk import airflow_is

if TYPE_CHECKING:
    from shiftguard._report.report import Report
    from shiftguard.airflow._table_check import TableCheck

REJECT, ALLOW = "Reject", "Allow"
ALLOW_LASTING, PROMOTE = "Allow from now on", "Allow and promote"
OTHER_FINDINGS = (
    "These are not the findings that this task's approval request shows, so no answer to it can "
    "let them through."
)
#: With more text than this above them, the buttons leave a laptop's screen.
_SHOWN_REASONS = 2
_REASON_CHARACTERS = 300


@dataclass(frozen=True)
class Question:
    """What the form shows and offers. It quotes no data, since it is kept in the history."""

    choices: Sequence[str]
    #: The columns that a promotion would drop from the gate, which the form warns of.
    lost_columns: Sequence[str]
    #: A digest of the whole report.
    digest: str
    batch_fingerprint: str | None
    #: The code and the column of each reason that stopped the run.
    findings: Sequence[str]
    #: When the reference was last promoted.
    promoted_at: str | None

    @classmethod
    def about(cls, check: BatchCheck | TableCheck) -> Question:
        choices, lost = [REJECT, ALLOW], []
        if isinstance(check, BatchCheck):
            try:
                lost = check.lost_by_promotion()
            except InputError:
                return cls(choices, lost, **_described(check.report))
            choices.append(PROMOTE)
        elif check.can_last():
            choices.append(ALLOW_LASTING)
        return cls(choices, lost, **_described(check.report))

    @classmethod
    def last_asked(cls, run: GateRun) -> Question | None:
        from shiftguard._monitoring.history import read_run

        recorded = read_run(run.history, run.run_id)
        waits = [each for each in recorded.events if each.kind == "waiting"] if recorded else []
        return cls(**waits[-1].details) if waits else None

    def covers(self, report: Report) -> bool:
        """Whether an answer to this question is an answer to that report too.

        It is if the batch is the same, and nothing new is wrong with it. A promotion by another
        run changes every finding, but is itself a person's decision.
        """
        now = _described(report)
        if now["digest"] == self.digest:
            return True
        if self.batch_fingerprint is None or now["batch_fingerprint"] != self.batch_fingerprint:
            return False
        return set(now["findings"]) <= set(self.findings) or now["promoted_at"] != self.promoted_at


@dataclass(frozen=True)
class Answer:
    choice: str
    #: The form insists on one, but Airflow's API does not.
    reason: str
    #: The Airflow user. None where Airflow names nobody.
    by: str | None

    @classmethod
    def from_event(cls, event: Mapping[str, Any]) -> Answer:
        """From what Airflow hands a task that it resumes."""
        (choice,) = event["chosen_options"]
        reason = str((event.get("params_input") or {}).get("reason") or "").strip()
        return cls(choice, reason, (event.get("responded_by_user") or {}).get("name"))

    def record(self, run: GateRun) -> None:
        """Answer the try that asked, as `shiftguard allow` or `shiftguard reject` would."""
        from shiftguard._monitoring.history import record_answer

        record_answer(
            run.history,
            "rejected" if self.choice == REJECT else "allowed",
            run_id=run.run_id,
            reason=self.reason or "No reason was given.",
            by=self.by,
            lasting=self.choice == ALLOW_LASTING,
        )

    def promoted(self, check: BatchCheck, question: Question | None) -> Report:
        """Promote the batch, if it was mended or is the one that was seen, or say why not."""
        report = check.report
        if "promoted_to" in report.metadata:
            return report
        try:
            if not (report.holds(check.run.fail_on) or (question and question.covers(report))):
                raise InputError(OTHER_FINDINGS)
            warned = question.lost_columns if question else ()
            if lost := [name for name in check.lost_by_promotion() if name not in warned]:
                raise InputError(f"It would now drop {listed(lost)}, which the form did not say.")
        except InputError as error:
            asked = f"{self.by or 'A user'} chose {PROMOTE} ({self.reason})"
            raise InputError(f"{asked}, but nothing was promoted. {error}") from None
        return check.promote(reason=self.reason, by=self.by)


def check_wait(wait: Any) -> None:
    if not airflow_is(3, 1):
        raise InputError(
            "wait_for_approval needs Airflow 3.1 or later. Before that, let a run through with "
            "`shiftguard allow` or allow=."
        )
    if not isinstance(wait, timedelta) or wait <= timedelta(0):
        raise InputError(f"wait_for_approval={wait!r} must be a positive timedelta.")


def ask(operator: Any, context: Any, run: GateRun, report: Report, question: Question) -> None:
    """Post the question and free the worker. Airflow resumes the task in `execute_complete`."""
    from airflow.providers.standard.operators.hitl import HITLOperator
    from airflow.sdk import Param

    from shiftguard._monitoring.history import record_event

    task = TaskInstance.of(context["ti"])
    link = whole_url(task.approval_path())
    record_event(run.history, "waiting", run_id=run.run_id, link=link, details=asdict(question))
    # Older releases of the standard provider take the wait from `execution_timeout`.
    is_newer = "response_timeout" in inspect.signature(HITLOperator.__init__).parameters
    wait: dict[str, Any] = {
        "response_timeout" if is_newer else "execution_timeout": operator.wait_for_approval
    }
    form = HITLOperator(
        task_id="approval",
        subject=f"{run.name}: {report.verdict.action}. Let this run through?",
        body=_body(run.shown(report), question, task.page_path("report")),
        options=list(question.choices),
        params={"reason": Param(None, type="string", minLength=1, title="Your reason")},
        assigned_users=[{"id": user, "name": user} for user in operator.approvers] or None,
        notifiers=operator.on_waiting,
        **wait,
    )
    # Unwrapped, or Airflow warns in the log that one operator runs inside another.
    inspect.unwrap(HITLOperator.execute)(form, context)


def _body(report: Report, question: Question, link: str) -> str:
    """The cause, a link, and a word on any button that does more than its name says."""
    from shiftguard._report.forms.markdown import inline
    from shiftguard._report.wording.escaping import printable

    reasons = _stopping(report)
    lines = [inline([printable(each.message, _REASON_CHARACTERS)]) for each in reasons]
    more = f", with {hidden} more" if (hidden := len(lines[_SHOWN_REASONS:])) else ""
    lines = [*lines[:_SHOWN_REASONS], f"[Open the report{more}]({link})"]
    if question.lost_columns:
        lost = inline([listed(question.lost_columns)])
        lines.append(f"**Warning:** promoting drops {lost} from the gate for all later runs.")
    return "\n\n".join(lines)


def _stopping(report: Report) -> list[Any]:
    fail_on = report.metadata["fail_on"]
    return [each for each in report.verdict.reasons if each.action.reaches(fail_on)]


def _described(report: Report) -> dict[str, Any]:
    from shiftguard._report.reruns import findings_digest

    reasons = _stopping(report)
    return {
        "digest": findings_digest(report),
        "batch_fingerprint": report.batch_fingerprint,
        "findings": [f"{each.code} {name}" for each in reasons for name in each.columns or ("",)],
        "promoted_at": (report.metadata.get("promotion") or {}).get("time"),
    }
