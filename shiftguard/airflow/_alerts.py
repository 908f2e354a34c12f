"""A check's outcome as the text of an alert. Templates reach these as `macros.shiftguard.NAME`.

They read the task's XCom, which quotes no data under `values=False` and never holds a password.
"""

from __future__ import annotations

import html
from typing import Any

from shiftguard.airflow import _sdk

_MAX_REASONS = 5


def slack_alert(ti: Any) -> str:
    """The action, its reasons and the link, in Slack's markup."""
    lines, url = _alert(ti)
    # Slack reads these three characters, and no others, as links and mentions.
    headline, *rest, link = (html.escape(line, quote=False) for line in (*lines, url))
    return "\n".join([f"*{headline}*", *rest, link])


def email_alert(ti: Any) -> str:
    """The action, its reasons and the link, as HTML."""
    lines, url = _alert(ti)
    headline, *rest, link = map(html.escape, (*lines, url))
    paragraphs = [f"<b>{headline}</b>", *rest, f'<a href="{link}">{link}</a>']
    return "\n".join(f"<p>{paragraph}</p>" for paragraph in paragraphs)


def _alert(ti: Any) -> tuple[list[str], str]:
    """The lines of the alert, headline first, and the address to follow."""
    summary = _sdk.XCom.get_value(ti_key=ti, key="return_value")
    if not isinstance(summary, dict) or "verdict" not in summary:
        headline = f"{ti.dag_id}.{ti.task_id} gave no verdict in {ti.run_id}. Its log says why."
        return [headline], getattr(ti, "log_url", "")
    verdict, override = summary["verdict"], summary["override"]
    lines = [f"{summary['metadata']['gate']}: {verdict['action']} in {ti.run_id}"]
    lines += [f"• {reason['message']}" for reason in verdict["reasons"][:_MAX_REASONS]]
    if len(verdict["reasons"]) > _MAX_REASONS:
        lines.append("The report lists more.")
    lines += [f"Notice: {each['message']}" for each in verdict.get("notices", ())[:_MAX_REASONS]]
    lines.append(f"Allowed: {override['reason']}" if override else f"Next: {verdict['next_step']}")
    return lines, summary["url"]
