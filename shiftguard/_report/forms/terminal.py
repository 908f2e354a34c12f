"""The summary in a terminal. All text reaches Rich as `Text`, which it never reads as markup."""

from __future__ import annotations

from collections.abc import Iterable

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from shiftguard._report.wording.escaping import Code, pieces
from shiftguard._report.wording.outline import Section, Summary

_COLOURS = {"pass": "green", "reweight": "yellow", "update": "magenta", "block": "red"}
_COLOURS |= {"unreadable": "red", "silent": "yellow", "allowed": "blue", "promoted": "blue"}
_COLOURS |= {"error": "red", "timed out": "red", "waiting": "yellow", "rejected": "red"}


def show(summary: Summary, console: Console) -> None:
    colour = _COLOURS.get(summary.badge, "blue")
    badge = Text(f" {summary.badge.upper()} ", style=f"bold reverse {colour}")
    console.print(Text.assemble(badge, " ", _styled([summary.headline])), style="bold")
    console.print(Text(summary.scope, style="dim"))
    for label, text in summary.about:
        console.print(_styled([f"{label}: ", text]), style="dim")
    console.print()
    verdict = _grid(2)
    for place, reason in enumerate(summary.reasons):
        verdict.add_row(Text("And" if place else "Why", style="bold"), _styled([reason]))
    for label, text in summary.notices:
        verdict.add_row(Text(label, style="bold"), _styled([text]))
    if summary.next_step:
        verdict.add_row(Text("Next", style="bold"), _styled([summary.next_step]))
    if summary.other_way:
        verdict.add_row(Text("Or", style="bold"), _styled([summary.other_way]))
    console.print(verdict)
    if summary.override:
        console.print(_styled([summary.override]), style="bold")
    if summary.figures:
        figures = _grid(3)
        for each in summary.figures:
            figures.add_row(Text(each.label), Text(each.value, "bold"), Text(each.note, "dim"))
        console.print(Padding(figures, (1, 0, 0, 0), expand=False))
    for section in filter(Section.has_text, summary.sections):
        _show_section(section, console)


def _show_section(section: Section, console: Console) -> None:
    console.print()
    console.print(_styled([section.title]), style="bold")
    if section.sentences:
        console.print(Padding.indent(_styled([" ".join(section.sentences)]), 2))
    if section.rule:  # Unbroken, so that it can be pasted into a query.
        console.print(_styled(["  The rows where ", section.rule]), soft_wrap=True)
    if section.rows:
        table = Table(box=None, pad_edge=False, header_style="dim")
        for place, name in enumerate(section.header):
            numeric = place in section.numeric
            table.add_column(
                _styled([name]), justify="right" if numeric else "left", overflow="fold"
            )
        for row in section.rows:
            table.add_row(*(Text(c, _COLOURS[c]) if _is_action(c) else _styled([c]) for c in row))
        console.print(Padding.indent(table, 2))
    for item in section.items:
        if section.name == "support":  # Unbroken, so that a rule can be pasted into a query.
            console.print(_styled(["  ", *item]), soft_wrap=True)
        else:
            bullet = _grid(2, gap=1)
            bullet.add_row(Text("  -"), _styled(item))
            console.print(bullet)
    if section.footnote:
        console.print(Text(f"  {section.footnote}", style="dim"))


def _is_action(cell: str) -> bool:
    return cell in _COLOURS and not isinstance(cell, Code)


def _grid(columns: int, gap: int = 2) -> Table:
    grid = Table.grid(padding=(0, gap))
    for _ in range(columns):
        grid.add_column(overflow="fold")
    return grid


def _styled(texts: Iterable[str]) -> Text:
    parts = (piece for text in texts for piece in pieces(text))
    return Text.assemble(*((part, "cyan" if is_code else "") for part, is_code in parts))
