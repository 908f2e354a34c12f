"""Sentences and tables for Data Docs, built from a stored result alone.

Which parts GX escapes differs between its versions, but none escapes a template's own text or a
plain cell. So everything goes into those, escaped here.
"""

from __future__ import annotations

import base64
import html
import re
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

from great_expectations.core.suite_parameters import is_suite_parameter
from great_expectations.expectations.row_conditions import deserialize_row_condition
from great_expectations.render import RenderedStringTemplateContent, RenderedTableContent

from shiftguard._compare.policy.policy import Policy
from shiftguard._core.files import redact
from shiftguard.gx._references import describe_reference

_MAX_TABLE_ROWS = 8
_MAX_CAUSES = 5


def sentence(template: str, limit_name: str | None, arguments: Mapping[str, Any]) -> Any:
    shown = {"fail_on": "block", **arguments}
    if not is_suite_parameter(shown["reference"]):
        shown["reference"] = describe_reference(shown["reference"])
    if limit_name is not None:
        shown["limit"] = _limit(limit_name, arguments)
    text = template.format_map({name: _badge(value) for name, value in shown.items()})
    if condition := arguments.get("row_condition"):
        if isinstance(condition, Mapping):
            condition = repr(deserialize_row_condition(condition))
        text = f"Where {_badge(condition)}, {text[0].lower()}{text[1:]}"
    return _markup(text)


def observed_value(result: Any) -> Any:
    return _markup(_prose(details_of(result).get("summary", "--")).replace(", p ", ",<br>p "))


def causes(result: Any) -> list[Any]:
    """Why it failed, by which limits, any notices, and for a whole verdict the next step."""
    details = details_of(result)
    if error := error_of(result):
        return [_paragraph(f"Could not check. {error}", "text-danger")]
    verdict = details.get("verdict", {})
    reasons = details.get("failures") or verdict.get("reasons", ())
    style = "text-muted" if result.success else "text-danger"
    lines = [_paragraph(reason["message"], style) for reason in reasons[:_MAX_CAUSES]]
    if len(reasons) > _MAX_CAUSES:
        lines.append(_paragraph(f"And {len(reasons) - _MAX_CAUSES} more.", style))
    lines += [_paragraph(text, "text-muted") for text in limits_used(details)]
    for notice in details.get("notices", ()):
        lines.append(_paragraph(f"Notice: {notice['message']}", "alert alert-warning"))
    if verdict:
        lines.append(_paragraph(f"Next: {verdict['next_step']}", "font-weight-bold"))
    return lines


def limits_used(details: Mapping[str, Any]) -> list[str]:
    return [f"Here `{name}` is {text}." for name, text in details.get("limits", {}).items()]


def tables(result: Any) -> list[Any]:
    details, blocks = details_of(result), []
    acts = "verdict" in details and details["verdict"]["action"] != "pass"
    if (shift := details.get("shift")) and (acts or not result.success):
        rows = [
            (column["name"], f"{column['share']:.0%}", column["description"])
            for column in shift["columns"]
            if column["share"] >= 0.01
        ]
        blocks += _table(("Column", "Share in the shift", "What changed"), rows)
    if "verdict" in details:
        return blocks  # Its reasons already name the regions and the classes.
    if support := details.get("support"):
        rows = [
            (region["description"], f"{region['incoming_rows']:,}", f"{region['reference_rows']:,}")
            for region in support["regions"]
        ]
        blocks += _table(("Unsupported rows", "In the batch", "In the reference"), rows)
    if priors := details.get("priors"):
        old = priors["reference"]
        moved = sorted(
            priors["incoming"].items(), key=lambda p: -abs(p[1]["value"] - old.get(p[0], 0))
        )
        rows = [
            (y, f"{old.get(y, 0):.1%}", "{value:.1%} ({low:.1%} to {high:.1%})".format_map(new))
            for y, new in moved
        ]
        blocks += _table(("Class", "In the reference", "In the batch (95% interval)"), rows)
    return blocks


def packed(page: str) -> str:
    """The report's page, small enough to be kept in a result.

    Data Docs are built from stored results, often on another machine, so a file would get lost.
    """
    return base64.b64encode(zlib.compress(page.encode())).decode()


def full_report(result: Any) -> list[Any]:
    """The page in a frame that unfolds. The frame keeps its styles and GX's apart."""
    if (stored := details_of(result).get("page")) is None:
        return []
    page = _escape(zlib.decompress(base64.b64decode(stored)).decode()).replace("\n", "&#10;")
    return [
        _markup(
            '<details class="mt-3"><summary class="text-primary">Full report</summary>'
            '<iframe title="Full report" sandbox loading="lazy" '
            f'style="width:100%;height:80vh;border:0" srcdoc="{page}"></iframe></details>'
        )
    ]


def details_of(result: Any) -> Mapping[str, Any]:
    return (result.result or {}).get("details") or {}


def error_of(result: Any) -> str | None:
    """The message of a result's exception, in either of the shapes that GX gives it."""
    info = result.exception_info or {}
    for entry in [info] if "raised_exception" in info else info.values():
        if entry["raised_exception"]:
            return redact(str(entry["exception_message"]))
    return None


def _limit(name: str, arguments: Mapping[str, Any]) -> Any:
    limit: Any = arguments.get(name)
    policy = arguments.get("policy") or {}
    if limit is None:
        if isinstance(policy, str):
            return f"{name} of {policy}"
        is_chosen = is_suite_parameter(policy) or name in policy.get("chosen", policy)
        reference = arguments["reference"]
        has_past = arguments.get("time") or (
            isinstance(reference, Mapping) and "window" in reference
        )
        if has_past and not is_chosen:
            return "the limit learned from past periods"
        limit = policy if is_suite_parameter(policy) else policy.get(name, getattr(Policy, name))
    if is_suite_parameter(limit):
        return limit
    unit = {"max_unsupported": "%", "max_prior_change": " points"}.get(name)
    return f"{100 * limit:g}{unit}" if unit else f"{limit:g}"


def _escape(value: object) -> str:
    # `$` opens a field in GX's templates, and its pages replace some words in double braces.
    return html.escape(str(value)).replace("$", "&#36;").replace("{", "&#123;")


def _prose(text: str) -> str:
    """Escaped text, with the names that messages put in backticks set as code."""
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", _escape(text))


def _badge(value: Any) -> str:
    text = f"parameter {value['$PARAMETER']}" if is_suite_parameter(value) else value
    return f'<span class="badge badge-secondary text-wrap text-break">{_escape(text)}</span>'


def _markup(markup: str) -> Any:
    return RenderedStringTemplateContent(string_template={"template": markup})


def _paragraph(text: str, style: str) -> Any:
    return _markup(f'<div class="mt-2 {style}">{_prose(text)}</div>')


def _table(header: Iterable[str], rows: list[tuple[str, str, str]]) -> list[Any]:
    if not rows:
        return []
    table = RenderedTableContent(
        header_row=list(header),
        table=[[_prose(cell) for cell in row] for row in rows[:_MAX_TABLE_ROWS]],
        styling={"body": {"classes": ["table-bordered", "table-sm", "mt-3"]}},
    )
    more = len(rows) - _MAX_TABLE_ROWS
    return [table, _paragraph(f"And {more} more.", "text-muted")] if more > 0 else [table]
