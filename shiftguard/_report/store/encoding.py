"""A report as versioned, strict JSON, and back.

A version only ever gains keys. Readers ignore keys that they do not know, and rely on no key
order, since a database that stores JSON may not keep it.

pydantic reads a report. It does not write one, because its serialiser refuses NumPy's integers.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, cast

from shiftguard._compare.policy.policy import Policy
from shiftguard._core.errors import InputError
from shiftguard._core.results.evidence import Profile
from shiftguard._core.results.labels import Label, Priors
from shiftguard._report.classes import BY_CLASS, classes_of, for_classes
from shiftguard._report.data import AnyReport, ReportData
from shiftguard._report.store.migration import migrated, without_unknown_figures
from shiftguard._report.store.shortening import shortened

FORMAT_VERSION = 1

#: Fields that are saved in files of their own.
_ATTACHED = frozenset(
    {"sample_weight", "training_weight", "function", "unsupported", "faulty"}
    | {"reference_keys", "incoming_keys"}
)
_SUMMARY_BYTES = 48_000
#: Entries kept of each list in a summary. Later rounds serve very long names.
_SUMMARY_ENTRIES = (100, 50, 20, 10, 5, 2, 1)
#: An escaped backslash is matched first, so that it is not taken for the start of an escape.
_UNSTORABLE = re.compile(r"(\\\\)|\\u0000|[\ud800-\udfff]")


def encode(report: ReportData, *, full: bool) -> dict[str, Any]:
    if full:
        return _encoded(report)
    for entries in _SUMMARY_ENTRIES:
        summary = _encoded(shortened(report, entries))
        if len(json.dumps(summary)) <= _SUMMARY_BYTES:
            break
    return _storable(summary)


def _storable(summary: dict[str, Any]) -> dict[str, Any]:
    """Without NUL and unpaired surrogates, which PostgreSQL refuses in JSON, and so in XCom."""
    text = json.dumps(summary, ensure_ascii=False)
    return json.loads(_UNSTORABLE.sub(lambda found: found[1] or "?", text))


def decode(content: Mapping[str, Any], kind: type[AnyReport]) -> AnyReport:
    require_version(content, FORMAT_VERSION, "report")
    try:
        given = {**_restored(content), "policy": Policy.from_dict(content["policy"])}
        report = _adapter(cast(type, kind)).validate_python(without_unknown_figures(given))
        return migrated(report, has_marks="faulty_rows" in content)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"This is not a whole shiftguard report: {_fault(error)}.") from None


def _restored(findings: Any) -> Any:
    """With what JSON's keys cannot keep: the classes' types, and the order of the importances."""
    findings = {**findings, "by_segment": list(map(_restored, findings.get("by_segment", ())))}
    if priors := findings.get("priors"):
        labels = dict(zip(_class_keys(priors["classes"]), priors["classes"], strict=True))
        findings["priors"] = priors | {
            name: {y: priors[name][key] for key, y in labels.items() if key in priors[name]}
            for name in BY_CLASS
        }
    shift = findings.get("shift") or {}
    if shares := shift.get("importances"):
        # `columns` is a list in the same order, which settles the ties.
        names = dict.fromkeys([*(each["name"] for each in shift.get("columns", ())), *shares])
        ranked = sorted((name for name in names if name in shares), key=shares.get, reverse=True)
        findings["shift"] = shift | {"importances": {name: shares[name] for name in ranked}}
    return findings


def require_version(content: object, version: int, what: str) -> None:
    if not isinstance(content, Mapping) or "format_version" not in content:
        raise InputError(f"This is not a shiftguard {what}: it has no format_version.")
    if (found := content["format_version"]) != version:
        raise InputError(
            f"The {what} has format version {found!r}; this shiftguard reads {version}. "
            "Upgrade shiftguard."
        )


def plain(value: Any) -> Any:
    """The value in JSON's own types. NumPy scalars lose their type, and NaN becomes None."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, Policy):
        return value.to_dict()
    if isinstance(value, Priors):
        return _encoded_priors(value)
    if is_dataclass(value):
        return _fields(value)
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return plain(value.item()) if hasattr(value, "item") else str(value)


def _fields(result: Any) -> dict[str, Any]:
    attached = () if isinstance(result, Profile) else _ATTACHED  # Its `faulty` is no mask.
    names = (each.name for each in fields(result) if each.name not in attached)
    return {name: plain(getattr(result, name)) for name in names}


def _encoded(report: ReportData) -> dict[str, Any]:
    content = _fields(report)
    return {"format_version": FORMAT_VERSION, "verdict": content.pop("verdict"), **content}


def _class_keys(labels: Sequence[Label]) -> list[str]:
    keys = [label if isinstance(label, str) else json.dumps(label) for label in labels]
    # With both 1 and "1" among the classes, the text gets quotes.
    return keys if len(set(keys)) == len(keys) else [json.dumps(label) for label in labels]


def _encoded_priors(priors: Priors) -> dict[str, Any]:
    """JSON keys are text, so `classes` keeps the labels' types and order."""
    labels = classes_of(priors)
    keys = dict(zip(labels, _class_keys(plain(labels)), strict=True))
    return {"classes": plain(labels), **_fields(for_classes(priors, keys))}


@cache
def _adapter(result_type: type) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(result_type)


def _fault(error: Exception) -> str:
    if hasattr(error, "errors"):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    return f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
