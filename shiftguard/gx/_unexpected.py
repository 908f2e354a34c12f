"""Unsupported rows, in the fields and result formats of GX's own row-wise expectations."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from shiftguard._core.errors import InputError

# As in GX, only a batch that is already in memory has all of its unexpected rows listed.
_MAX_FETCHED_ROWS = 200


def unexpected_fields(
    batch: Any, flags: Any, rows: int, key: str | None, result_format: Mapping[str, Any]
) -> dict[str, Any]:
    """`flags` is `report.support.unsupported`: a Series over the batch, or a Spark frame."""
    level = getattr(result_format["result_format"], "value", result_format["result_format"])
    if level == "BOOLEAN_ONLY":
        return {}
    is_spark = not isinstance(flags, pd.Series)
    count = flags.where("unsupported").count() if is_spark else int(flags.sum())
    fields: dict[str, Any] = {
        "element_count": rows,
        "unexpected_count": count,
        "unexpected_percent": 100 * count / rows,
    }
    in_memory = isinstance(batch, pd.DataFrame)
    names = result_format.get("unexpected_index_column_names") or ([key] if key else [])
    wants_index = level != "BASIC" and (in_memory or names)
    if not (wants_index or result_format["include_unexpected_rows"]):
        return fields

    partial = result_format["partial_unexpected_count"]
    limit = max(partial, _MAX_FETCHED_ROWS) if level == "COMPLETE" else partial
    if in_memory:
        found = batch[flags.to_numpy()]
        found = found if level == "COMPLETE" else found.head(limit)
    elif is_spark:
        found = flags.where("unsupported").drop("unsupported").limit(limit).toPandas()
    else:
        # A SQL batch's spool numbers its rows in the order that the comparison met them.
        places = np.flatnonzero(flags)[:limit]
        found = pd.concat(chunk[chunk.index.isin(places)] for chunk in batch.chunks())
    if wants_index:
        index = _index_list(found, names)
        fields["partial_unexpected_index_list"] = index[:partial]
        if names:
            fields["unexpected_index_column_names"] = list(names)
        if level == "COMPLETE":
            fields["unexpected_index_list"] = index
    if result_format["include_unexpected_rows"]:
        as_frame = in_memory and not result_format.get("map_expectation_unexpected_rows_as_dict")
        fields["unexpected_rows"] = found[:partial] if as_frame else _records(found[:partial])
    return fields


def _index_list(found: pd.DataFrame, names: list[str]) -> list[Any]:
    if not names:
        return json.loads(found.index.to_series().to_json(orient="values", date_format="iso"))
    found = found.rename(columns=str)
    if missing := [name for name in names if name not in found]:
        raise InputError(f"unexpected_index_column_names names {missing}, which the batch lacks.")
    return _records(found[names])


def _records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    text = frame.to_json(
        orient="records", date_format="iso", double_precision=15, default_handler=str
    )
    return json.loads(text)
