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
from dataclasses import fields, is_dataclass, replace
from functools import cache
from typing import Any, cast

from shiftguard._compare.policy.policy import Policy
from shiftguard._core.errors import InputError
from shiftguard._core.results.evidence import Profile
from shiftguard._core.results.findings import Segment
from shiftguard._core.results.labels import Label, Priors
from shiftguard._core.results.verdict import Reason
from shiftguard._core.sql import rule_of
from shiftguard._report.classes import classes_by_change, classes_of
from shiftguard._report.data import AnyFindings, AnyReport, ReportData
from shiftguard._report.store.migration import migrated, without_unknown_figures

FORMAT_VERSION = 1

#: Fields that are saved in files of their own.
_ATTACHED = frozenset(
    {"sample_weight", "training_weight", "function", "unsupported", "faulty"}
    | {"reference_keys", "incoming_keys"}
)
_BY_CLASS = ("reference", "incoming", "class_weight")
_SUMMARY_BYTES = 48_000
#: Entries kept of each list in a summary. Later rounds serve very long names.
_SUMMARY_ENTRIES = (100, 50, 20, 10, 5, 2, 1)
_SUMMARY_CHARACTERS = 1_000
#: An escaped backslash is matched first, so that it is not taken for the start of an escape.
_UNSTORABLE = re.compile(r"(\\\\)|\\u0000|[\ud800-\udfff]")


def encode(report: ReportData, *, full: bool) -> dict[str, Any]:
    if full:
        return _encoded(report)
    for entries in _SUMMARY_ENTRIES:
        summary = _encoded(_shortened(report, entries))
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
        stored = content.get("by_segment", ())
        given = {**content, "policy": Policy.from_dict(content["policy"]), "priors": None}
        given["by_segment"] = [{**each, "priors": None} for each in stored]
        report = _adapter(cast(type, kind)).validate_python(without_unknown_figures(given))
        segments = tuple(map(_restored, report.by_segment, stored))
        report = replace(_restored(report, content), by_segment=segments)
        return migrated(report, has_marks="faulty_rows" in content)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"This is not a whole shiftguard report: {_fault(error)}.") from None


def _restored(findings: AnyFindings, content: Mapping[str, Any]) -> AnyFindings:
    """With what JSON's keys cannot keep: the classes' types, and the order of the importances."""
    priors = _decoded_priors(content["priors"]) if content.get("priors") else None
    shift = findings.shift
    if shift is not None:
        place = {column.name: position for position, column in enumerate(shift.columns)}
        ranked = sorted(
            shift.importances.items(), key=lambda item: (-item[1], place.get(item[0], len(place)))
        )
        shift = replace(shift, importances=dict(ranked))
    return replace(findings, shift=shift, priors=priors)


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
    content = {"classes": plain(labels), **_fields(priors)}
    key = dict(zip(labels, _class_keys(content["classes"]), strict=True))
    for name in _BY_CLASS:
        content[name] = {key[y]: plain(value) for y, value in getattr(priors, name).items()}
    return content


def _decoded_priors(content: Mapping[str, Any]) -> Priors:
    labels = dict(zip(_class_keys(content["classes"]), content["classes"], strict=True))
    typed = {
        name: {y: content[name][key] for key, y in labels.items() if key in content[name]}
        for name in _BY_CLASS
    }
    return _adapter(Priors).validate_python({**content, **typed})


@cache
def _adapter(result_type: type) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(result_type)


def _fault(error: Exception) -> str:
    if hasattr(error, "errors"):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    return f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")


def _shortened(report: ReportData, entries: int) -> ReportData:
    """The report with the head of each long list, no plots and no example rows."""
    omitted = dict(report.omitted)
    few = max(entries // 4, 1)

    def head(name: str, items: Any, count: int) -> Any:
        if len(items) > count:
            omitted[name] = omitted.get(name, 0) + len(items) - count
        return dict(list(items.items())[:count]) if isinstance(items, Mapping) else items[:count]

    def reasons(name: str, listed: Any) -> Any:
        return tuple(_short(each, few) for each in head(name, listed, few))

    shift, support, priors = report.shift, report.support, report.priors
    verdict = replace(
        report.verdict,
        reasons=reasons("verdict.reasons", report.verdict.reasons),
        notices=reasons("verdict.notices", report.verdict.notices),
    )
    if shift is not None:
        named = {name for reason in verdict.reasons for name in reason.columns}
        by_need = sorted(shift.columns, key=lambda column: column.name not in named)
        kept = {column.name for column in head("shift.columns", by_need, max(entries // 2, 1))}
        shift = replace(
            shift,
            importances=head("shift.importances", shift.importances, entries),
            columns=tuple(column for column in shift.columns if column.name in kept),
        )
    if support is not None:
        regions = head("support.regions", support.regions, few)
        support = replace(
            support, regions=tuple(replace(each, examples=(), rows=None) for each in regions)
        )
    if priors is not None:
        moved = set(head("priors.classes", classes_by_change(priors), entries))
        by_class: dict[str, Any] = {
            name: {y: value for y, value in getattr(priors, name).items() if y in moved}
            for name in _BY_CLASS
        }
        priors = replace(priors, **by_class)
    if (ordinary := report.ordinary) is not None:
        ordinary = replace(
            ordinary,
            column_limits=head("ordinary.column_limits", ordinary.column_limits, few),
            broken_periods=head("ordinary.broken_periods", ordinary.broken_periods, few),
            seasonal=head("ordinary.seasonal", ordinary.seasonal, entries),
            past=(),
            starts=(),
        )
    if (weights := report.weights) is not None:
        weights = replace(weights, balance=head("weights.balance", weights.balance, few))
    if report.by_segment:
        omitted.setdefault("by_segment.findings", len(report.by_segment))
    if (quarantine := report.quarantine) is not None:
        kept_reasons, rule = (
            reasons("quarantine.reasons", quarantine.reasons),
            _short_rule(quarantine.rule),
        )
        quarantine = replace(quarantine, reasons=kept_reasons, rule=rule, selectors=None)
    marks = [
        replace(
            mark, evidence=None, rows=mark.rows if _short_rule(rule_of([mark.rows or ()])) else None
        )
        for mark in sorted(report.marks, key=lambda mark: not mark.is_fault)
    ]
    limits = head("policy.column_limits", report.policy.column_limits, entries)
    waived = tuple(name for name in report.policy.may_be_constant if name in limits)
    return replace(
        report,
        verdict=verdict,
        shift=shift,
        support=support,
        priors=priors,
        weights=weights,
        policy=replace(report.policy, column_limits=limits, may_be_constant=waived),
        problems=reasons("problems", report.problems),
        left_out=head("left_out", report.left_out, entries),
        ordinary=ordinary,
        quarantine=quarantine,
        marks=tuple(head("marks", marks, entries)),
        checks=head("checks", report.checks, entries),
        warnings=head("warnings", report.warnings, few),
        by_segment=tuple(map(_brief, head("by_segment", report.by_segment, few))),
        texts=(),
        profiles=(),
        omitted=omitted,
    )


def _short(reason: Reason, columns: int) -> Reason:
    return replace(
        reason,
        message=reason.message[:_SUMMARY_CHARACTERS],
        columns=reason.columns[:columns],
        values=tuple(value[:_SUMMARY_CHARACTERS] for value in reason.values[:columns]),
        rule=_short_rule(reason.rule),
        evidence=None,
    )


def _short_rule(rule: str | None) -> str | None:
    """Part of a rule would select other rows."""
    return rule if rule and len(rule) <= _SUMMARY_CHARACTERS else None


def _brief(segment: Segment) -> Segment:
    """A segment's size, its AUC and its worst reason."""
    worst, value = segment.verdict.reasons[0], segment.value
    worst = _short(worst, 1)
    return Segment(
        column=segment.column,
        value=value[:_SUMMARY_CHARACTERS] if isinstance(value, str) else value,
        presence=segment.presence,
        verdict=replace(segment.verdict, reasons=(worst,), notices=()),
        reference_rows=segment.reference_rows,
        incoming_rows=segment.incoming_rows,
        kind=segment.kind,
        shift=segment.shift and replace(segment.shift, importances={}, columns=()),
    )
