"""Runs a saved Great Expectations Checkpoint, with shiftguard's expectations sure to load."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from shiftguard.airflow._base import Operator
from shiftguard.airflow._link import DATA_DOCS_KEY, DataDocsLink
from shiftguard.airflow._retries import no_retry_on_wrong_call


class CheckpointOperator(Operator):
    """Run a Checkpoint, and fail with no retries if an expectation of `fail_on` or worse fails.

    It assumes that every worker can read the project's folder, and that its Checkpoint is saved.

    Args:
        project: The folder of a GX project, which holds `gx/`.
        checkpoint: The Checkpoint's name.
        batch_parameters: Passed to the Checkpoint.
        expectation_parameters: The values of the suite's parameters.
        fail_on: The mildest severity that fails the task: critical, warning or info.

    Examples:
        >>> year = {"year": 2025}
        >>> CheckpointOperator(task_id="gx", project=".", checkpoint="daily", batch_parameters=year)
        <Task(CheckpointOperator): gx>
    """

    template_fields: Sequence[str] = (
        "project",
        "checkpoint",
        "batch_parameters",
        "expectation_parameters",
        "fail_on",
    )
    operator_extra_links = (DataDocsLink(),)

    def __init__(
        self,
        *,
        project: str | os.PathLike[str],
        checkpoint: str,
        batch_parameters: Mapping[str, Any] | None = None,
        expectation_parameters: Mapping[str, Any] | None = None,
        fail_on: str = "critical",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.project = project
        self.checkpoint = checkpoint
        self.batch_parameters = batch_parameters
        self.expectation_parameters = expectation_parameters
        self.fail_on = fail_on

    def execute(self, context: Any) -> dict[str, Any]:
        from shiftguard.gx import run_checkpoint

        with no_retry_on_wrong_call():
            run = run_checkpoint(
                self.project,
                self.checkpoint,
                batch_parameters=self.batch_parameters,
                expectation_parameters=self.expectation_parameters,
                fail_on=self.fail_on,
            )
        self.log.info("%s", run.to_text())
        if run.data_docs is not None:
            context["ti"].xcom_push(key=DATA_DOCS_KEY, value=run.data_docs)
        summary = run.to_dict()
        if not run.success:
            self._fail(context, summary, f"The Checkpoint {self.checkpoint!r} failed. See above.")
        return summary
