"""Hands a task the rows that a check found fit to train on, with their weights."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

from shiftguard._core.errors import InputError
from shiftguard._core.results.weights import weight_column
from shiftguard.airflow._fingerprint import fingerprint
from shiftguard.airflow._locations import resolve
from shiftguard.airflow._retries import no_retry_on_wrong_call
from shiftguard.airflow._table_check import GATE_ARGUMENTS, rows_of_table

if TYPE_CHECKING:
    import pandas as pd

    from shiftguard._report.report import Report


def training_rows(
    check: Mapping[str, Any] | str,
    *,
    table: Any = None,
    reference: Any = None,
    weights: Literal["sample", "training"] = "training",
) -> tuple[pd.DataFrame, pd.Series]:
    """The rows to train on, and one weight per row on the same index.

    After a check of `table=`, they are the sound, labelled rows of its period and window, as
    `Gate.training_rows` gives them. After a check against `reference=`, they are the whole
    reference. If that run's batch was promoted, they are the new reference, and each weighs 1.
    It assumes that this worker reaches the check's outputs and its table under the same names.

    Args:
        check: The check's XCom, its Asset event's `extra`, or its run's output folder.
        table: The check's `table`, where it could not be recorded: a frame, or a URL with a
            password.
        reference: The same, for the check's `reference`.
        weights: "training" gives the weights to hand to `fit`. For a reference, "sample" gives the
            full ratio p/q, which is for estimating things about the batch.

    Raises:
        AirflowFailException: The gate did not hold, or the reference has changed since.
            Where Airflow is not installed, `InputError`.
        SourceError: The reference or the outputs could not be reached.

    Examples:
        >>> import pandas as pd
        >>> from shiftguard.airflow import run_check
        >>> prices = pd.DataFrame({"price": range(200)}) % 7
        >>> prices.to_parquet("train.parquet")
        >>> ids = {"dag_id": "orders", "task_id": "check", "run_id": "monday"}
        >>> check = run_check("train.parquet", prices[:99], output_dir="checks", **ids)
        >>> rows, weights = training_rows(check)
        >>> len(rows), weights.name
        (200, 'training_weight')
    """
    import pandas as pd

    from shiftguard._report.report import Report
    from shiftguard._sources.opening import opened
    from shiftguard._table.reading.frames import read_frame

    with no_retry_on_wrong_call():
        name = weight_column(weights)
        folder = resolve(_folder(check))
        report = Report.load(folder)
        _require_usable(report, check)
        if GATE_ARGUMENTS in report.metadata:
            if weights == "sample" or reference is not None:
                raise InputError("After a check of table=, give no reference= and no weights=.")
            table = _recorded(report, "table") if table is None else table
            return rows_of_table(report, folder, table)
        if table is not None:
            raise InputError("This check had a reference, so give reference= in place of table=.")
        with opened(resolve(_reference(report) if reference is None else reference)) as source:
            rows = read_frame(source)
            values = _weights(report, weights, source, rows)
        return rows, pd.Series(values, index=rows.index, name=name, dtype=float)


def _weights(report: Report, kind: Any, source: Any, rows: pd.DataFrame) -> Any:
    """The weight of each of the source's rows."""
    facts, keys = report.metadata, report.reference_keys
    if "promoted_to" in facts:
        _require_unchanged(source, facts["promoted_to"], ordered=False)
        return 1
    if report.weights is None:
        raise InputError(f"The check wrote no weights. {report.skipped.get('weights', '')}")
    if facts["reference_fingerprint"] is None:  # The check saw only a sample of the rows.
        return report.weights.for_rows(rows, weights=kind).to_numpy()
    if keys is None and not source.is_ordered:
        raise InputError(
            f"{source.name} keeps no row order, so weights can only be joined by key. Give the "
            "check key=, a column that identifies each row."
        )
    _require_unchanged(source, facts["reference_fingerprint"], ordered=keys is None)
    saved = getattr(report.weights, weight_column(kind))
    if saved is None:  # The first release advised no training weights.
        return 1
    values = saved.to_numpy()
    return values if keys is None else values[_positions(keys, rows)]


def _require_unchanged(source: Any, recorded: str, *, ordered: bool) -> None:
    # Taken after the rows were read, so that a change while they were being read is caught too.
    if fingerprint(source.chunks(), ordered=ordered) != recorded:
        raise InputError(
            "The reference has changed since the check, so the weights no longer fit it. "
            "Clear the check to run it again."
        )


def _folder(check: Any) -> Any:
    if isinstance(check, Mapping) and "outputs" in check:
        return check["outputs"]["folder"]
    if check is None or isinstance(check, Mapping):
        raise InputError(
            "training_rows was given no check's result. Pass the operator's `.output`, or the "
            "`extra` of its Asset event."
        )
    return check


def _require_usable(report: Report, check: Any) -> None:
    if report.metadata.keys().isdisjoint(("reference_fingerprint", GATE_ARGUMENTS)):
        raise InputError("This report was not written by a shiftguard operator or by run_check.")
    if not report.holds(report.metadata["fail_on"]):
        raise InputError(f"The check's action was {report.verdict.action}: its gate did not hold.")
    pushed = check.get("metadata", {}) if isinstance(check, Mapping) else {}
    if "map_index" in pushed and pushed["map_index"] != report.metadata.get("map_index"):
        raise InputError(
            f"Two instances of a mapped task are both called {pushed['gate']}, and one has written "
            "over the other's report. Give them a map_index_template that tells them apart."
        )


def _recorded(report: Report, argument: str) -> Any:
    if (recorded := report.metadata[argument]) is None:
        raise InputError(
            f"The check's {argument} was a frame or a URL with a password, so it is not recorded. "
            f"Pass it to training_rows as {argument}=."
        )
    return recorded


def _reference(report: Report) -> Any:
    recorded = _recorded(report, "reference")
    snapshot = report.metadata.get("reference_snapshot")
    return recorded.partition("#")[0] + snapshot if snapshot else recorded


def _positions(keys: pd.Series, rows: pd.DataFrame) -> Any:
    """Where each row's key stands among the keys that the check saved."""
    import pandas as pd

    saved = pd.Index(keys.astype(str))
    if keys.isna().any() or not saved.is_unique:
        raise InputError(
            f"The key {keys.name!r} is repeated or missing in some rows of the reference, so "
            "weights cannot be joined by it. Choose a column that identifies each row."
        )
    key = rows[keys.name] if keys.name in rows else rows.index.get_level_values(keys.name)
    positions = saved.get_indexer(key.astype(str))
    if (positions < 0).any():
        raise InputError(f"Some values of the key {keys.name!r} are not among the saved weights.")
    return positions
