"""What Data Docs show of an expectation, built from a stored result alone.

Which parts GX escapes differs between its versions, but none escapes a template's own text. So
everything goes into that, escaped here.
"""

from __future__ import annotations

import base64
import html
import re
import zlib
from collections.abc import Mapping
from typing import Any

from great_expectations.core.suite_parameters import is_suite_parameter
from great_expectations.expectations.row_conditions import deserialize_row_condition
from great_expectations.render import RenderedStringTemplateContent

from shiftguard._compare.policy.policy import Policy
from shiftguard._core.files import redact
from shiftguard.gx._arguments import describe_reference, is_window

_MAX_CAUSES = 5


def sentence(template: str, limit_name: str, arguments: Mapping[str, Any]) -> Any:
    shown = {"fail_on": "block", **arguments}
    if not is_suite_parameter(shown["reference"]):
        shown["reference"] = describe_reference(shown["reference"])
    if limit_name:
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
    """The limit as far as the suite tells it: a number, a parameter, or where to find it."""
    limit = arguments.get(name)
    policy = arguments.get("policy") or {}
    if limit is None:
        if isinstance(policy, str):
            return f"{name} of {policy}"
        if is_suite_parameter(policy):
            return policy
        has_past = arguments.get("time") or is_window(arguments["reference"])
        if has_past and name not in policy.get("chosen", policy):
            return "the limit learned from past periods"
        limit = policy.get(name, getattr(Policy, name))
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
