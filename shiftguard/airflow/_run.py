"""One run of a gate: its name, its place in time, and where its outputs go.

It needs no Airflow unless a table names a connection, so it also runs in another environment.
"""

from __future__ import annotations

import hashlib
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shiftguard._core import files
from shiftguard._core.errors import InputError
from shiftguard._core.files import join, shown
from shiftguard._core.results.verdict import Action
from shiftguard._gate.folders import run_folder
from shiftguard.airflow._locations import resolve, without_conn_id
from shiftguard.airflow._templates import given
from shiftguard.airflow._timing import RunTiming

if TYPE_CHECKING:
    from shiftguard._gate.ledger import Run
    from shiftguard._report.report import Report

#: File systems allow 255 bytes in a name.
_MAX_LABEL_CHARACTERS = 200


@dataclass(frozen=True, kw_only=True)
class GateRun:
    """Which run of which gate this is, and so where its outputs go."""

    output_dir: Any
    dag_id: str
    task_id: str
    run_id: str
    #: Tells apart the instances of a mapped task: a name, or failing that the index.
    label: str | int | None = None
    timing: RunTiming
    fail_on: Action = Action.BLOCK
    values: bool = True
    #: The task goes on after a wait for a person.
    is_resumed: bool = False
    #: More for the report's metadata.
    facts: Mapping[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return f"{self.dag_id}.{self.task_id}" + ("" if self.label is None else f"[{self.label}]")

    @property
    def path(self) -> tuple[str, ...]:
        """The gate's folder, from `output_dir` down."""
        task = (self.dag_id, self.task_id)
        return task if self.label is None else (*task, _folder_name(self.label))

    @property
    def home(self) -> Any:
        output = resolve(self.output_dir)
        if given(output) is None:
            raise InputError(f"output_dir={self.output_dir!r} must be a folder's path or URL.")
        if "://" not in str(output):
            # Other processes read the outputs, from other working directories.
            output = Path(str(output)).expanduser().absolute()
        return join(output, *self.path)

    @property
    def folder(self) -> Any:
        return run_folder(self.home, self.run_id)

    @property
    def history(self) -> Any:
        return join(self.home, "history")

    @property
    def metadata(self) -> dict[str, Any]:
        """What a report says of the run that made it."""
        interval = self.timing.interval
        return {
            **self.facts,
            "gate": self.name,
            "dag_id": self.dag_id,
            "task_id": self.task_id,
            "run_id": self.run_id,
            "interval": interval and [end.isoformat() for end in interval],
            "fail_on": str(self.fail_on),
        }

    def recorded(self) -> Run | None:
        """What the history holds of this run."""
        from shiftguard._gate.ledger import read_run

        return read_run(self.history, self.run_id)

    def record(self, kind: Any, **fields: Any) -> None:
        """Add the start or the end of a wait to the history."""
        from shiftguard._gate.recording import record_event

        record_event(self.history, kind, run_id=self.run_id, **fields)

    def shown(self, report: Report) -> Report:
        """The report as it may leave the process."""
        return report if self.values else report.without_values()

    def hiding_values(self) -> Any:
        """A context in which errors quote no data, if the reports may not."""
        from shiftguard._report.privacy import errors_without_values

        return nullcontext() if self.values else errors_without_values()

    @contextmanager
    def recording_errors(self, *, but: Any = ()) -> Iterator[None]:
        """Add any error that ends the block to the history, `but` for those of this type."""
        from shiftguard._gate.recording import recording_errors

        try:
            yield
        except but:
            raise
        except Exception:
            with recording_errors(self.history, **self._failed_try()):
                raise

    def record_error(self, error: BaseException) -> None:
        from shiftguard._gate.recording import record_error

        record_error(self.history, error, **self._failed_try())

    def summary(self, report: Report) -> dict[str, Any]:
        """The task's XCom, once the report is saved."""
        from shiftguard._report.store.storage import OUTPUTS

        with files.reaching(self.folder, "list"):
            saved = files.names_in(*files.filesystem(self.folder))
        outputs: dict[str, str | None] = {"folder": shown(self.folder)}
        for output, name in OUTPUTS.items():
            outputs[output] = shown(join(self.folder, name)) if name in saved else None
        return {**self.shown(report).to_dict(), "outputs": outputs, "url": self.facts.get("url")}

    def refusal(self, report: Report) -> str | None:
        """Why the gate does not hold, and the way on. None if it holds."""
        if report.holds(self.fail_on):
            return None
        verdict = self.shown(report).verdict
        folder = without_conn_id(shown(self.folder))
        stands = (
            "This run's batch has become the reference since, so its first verdict stands. "
            if "promoted_to" in report.metadata
            else ""
        )
        return (
            f"{stands}The action is {verdict.action}. {verdict.reasons[0].message} "
            f"{verdict.next_step} To let this one run through, run "
            f"`shiftguard allow {shlex.quote(folder)} --reason '...'` and clear this task."
        )

    def _failed_try(self) -> dict[str, Any]:
        return {
            "run_id": self.run_id,
            "time": self.timing.time,
            "values": self.values,
            "about": self.metadata,
            "link": self.facts.get("links", {}).get("Task"),
        }


def _folder_name(label: str | int) -> str:
    """The label itself if it is a plain word. A digest keeps all others apart."""
    text = str(label)
    plain = "".join(each if each.isascii() and each.isalnum() else "-" for each in text)
    plain = plain[:_MAX_LABEL_CHARACTERS]
    # A name in digits is not the index in the same digits, whose history may be another's.
    is_taken = text.isdecimal() or text in ("history", "runs")
    if isinstance(label, int) or (plain == text.replace("_", "-") and not is_taken):
        return text
    return f"{plain}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"
