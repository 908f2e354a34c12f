"""The `reference=` and the locations of an expectation, as a suite stores them.

They are copied into the suite and into every result, so they are plain JSON and hold no secret.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from great_expectations.core.batch_definition import BatchDefinition

from shiftguard._core.errors import InputError
from shiftguard._core.files import redact, shown
from shiftguard.gx._spans import window_length

VARIABLE = re.compile(r"\$\{(\w+)\}")
_BATCH_KEYS = ("data_source", "asset", "batch_definition", "batch_parameters", "previous", "window")


def storable_location(name: str, location: str | os.PathLike[str]) -> str:
    text = os.fspath(location) if not hasattr(location, "fs") else str(location)
    masked = VARIABLE.sub("***", text)
    if redact(masked) != masked:
        advice = (
            "Write ${NAME} in its place, and set NAME in the environment or config_variables.yml."
            if name == "reference"
            else "Leave it to the storage's own settings, such as its environment variables."
        )
        raise InputError(
            f"{name}={shown(text)!r} holds a password, which GX would save in the suite and in "
            f"every result. {advice}"
        )
    return text


def storable_reference(reference: Any) -> str | dict[str, Any]:
    if isinstance(reference, str | os.PathLike) and str(reference):
        return storable_location("reference", reference)
    if isinstance(reference, BatchDefinition):
        asset = reference.data_asset
        names = asset.datasource.name, asset.name, reference.name
        return dict(zip(_BATCH_KEYS, names, strict=False))
    if not isinstance(reference, Mapping) or not reference:
        raise InputError(
            "reference must be something that a suite can store: a path, a URL, a batch "
            f"definition or a dict that names a batch, not this {type(reference).__name__}. "
            "Save a frame as Parquet first; write SQL as 'postgresql://host/db#table'."
        )
    if unknown := [key for key in reference if key not in _BATCH_KEYS]:
        raise InputError(f"reference has unknown keys {unknown}. Use: {', '.join(_BATCH_KEYS)}.")
    if "window" in reference:
        if len(reference) > 1:
            raise InputError("'window' stands alone, as in {'window': '52W'}.")
        window = reference["window"]
        window_length(window)
        return {"window": f"{window.days}D" if isinstance(window, timedelta) else window}
    if "previous" in reference:
        steps = reference["previous"]
        if len(reference) > 1 or not isinstance(steps, int) or steps < 1:
            raise InputError("'previous' stands alone and counts from 1, as in {'previous': 1}.")
    elif "batch_definition" not in reference and set(reference) != {"batch_parameters"}:
        raise InputError("A reference in another asset needs its 'batch_definition' named.")
    return dict(reference)


def describe_reference(reference: Any) -> str:
    if not isinstance(reference, Mapping):
        return str(reference)
    if window := reference.get("window"):
        return f"the {window} before the batch"
    if steps := reference.get("previous"):
        return "the previous batch" if steps == 1 else f"the batch {steps} before this one"
    names = " / ".join(str(reference[key]) for key in _BATCH_KEYS[:3] if key in reference)
    chosen = ", ".join(f"{k} {v}" for k, v in (reference.get("batch_parameters") or {}).items())
    return f"{names} ({chosen})" if names and chosen else names or f"the batch of {chosen}"


def is_window(reference: Any) -> bool:
    return isinstance(reference, Mapping) and "window" in reference
