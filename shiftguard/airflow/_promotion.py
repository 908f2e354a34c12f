"""Makes an accepted batch the new reference, from tables named in Airflow's ways."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from shiftguard.airflow._base import Operator
from shiftguard.airflow._locations import hide, resolve
from shiftguard.airflow._retries import no_retry_on_wrong_call
from shiftguard.airflow._templates import given


class PromoteBatchOperator(Operator):
    """Write `batch` over the `reference` file, keeping the old file and the `reason` beside it.

    It assumes that the batch was accepted: it checks only that a later comparison could use it.

    Args:
        batch: Any table that `ShiftCheckOperator` takes.
        reference: The file that checks read, at a path or on object storage.
        reason: Why the batch was accepted. It must not be empty.
        by: Who accepted it. Without it, the record names nobody.
        force: Promote a batch that `shiftguard promote` refuses without `--force`.

    Examples:
        >>> tables = {"batch": "{{ ds }}.parquet", "reference": "train.parquet"}
        >>> PromoteBatchOperator(task_id="promote", reason="{{ params.reason }}", **tables)
        <Task(PromoteBatchOperator): promote>
    """

    _locations = ("batch", "reference")
    template_fields: Sequence[str] = (*_locations, "reason", "by", "force")
    template_ext: Sequence[str] = (".sql",)

    def __init__(
        self,
        *,
        batch: Any,
        reference: Any,
        reason: str,
        by: str | None = None,
        force: bool | str = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.batch = hide(batch)
        self.reference = hide(reference)
        self.reason = reason
        self.by = by
        self.force = force

    def execute(self, context: Any) -> dict[str, Any]:
        from shiftguard._monitoring.promotion import promote

        with no_retry_on_wrong_call():
            promotion = promote(
                resolve(self.batch),
                resolve(self.reference),
                reason=given(self.reason) or "",
                by=given(self.by),
                force=str(self.force).strip().lower() == "true",
            )
        self.log.info("%s", promotion)
        return json.loads(json.dumps(asdict(promotion), default=str))
