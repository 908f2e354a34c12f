"""The summary in a terminal. All text reaches Rich as `Text`, which it never reads as markup."""

from __future__ import annotations

from collections.abc import Iterable

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from shiftguard._report.wording.escaping import Code, pieces
from shiftguard._report.wording.outline import Section, Summary

_COLOURS = {
    "pass": "green",
    "update": "magenta",
    **dict.fromkeys(("reweight", "silent", "waiting", "notice"), "yellow"),
    **dict.fromkeys(("block", "error", "timed out", "rejected", "unreadable"), "red"),
    **dict.fromkeys(("allowed", "promoted"), "blue"),
}
#: Their lines hold a rule or a command, which must stay unbroken to be pasted.
_UNBROKEN = ("support", "open", "notices")


def show(summary: Summary, console: Console) -> None:
    colour = _COLOURS.get(summary.badge, "blue")
    badge = Text(f" {summary.badge.upper()} ", style=f"bold reverse {colour}")
    console.print(Text.assemble(badge, " ", _styled([summary.headline])), style="bold")
    console.print(Text(summary.scope, style="dim"))
    _show_facts(summary.about, console)
    console.print()
    reasons = [("And" if place else "Why", text) for place, text in enumerate(summary.reasons)]
    steps = [("Next", summary.next_step), ("Or", summary.other_way)]
    verdict = _grid(gap=2)
    for label, text in (*reasons, *summary.notices, *steps):
        if text:
            verdict.add_row(Text(label, style="bold"), _styled([text]))
    console.print(verdict)
    for section in filter(Section.has_text, summary.sections):
        _show_section(section, console)
    _show_facts(summary.sources, console)


def _show_facts(facts: Iterable[tuple[str, str]], console: Console) -> None:
    for label, text in facts:
        console.print(_styled([f"{label}: ", text]), style="dim")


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
        if section.name in _UNBROKEN:
            console.print(_styled(["  ", *item]), soft_wrap=True)
        else:
            bullet = _grid(gap=1)
            bullet.add_row(Text("  -"), _styled(item))
            console.print(bullet)
    if section.footnote:
        console.print(Text(f"  {section.footnote}", style="dim"))


def _is_action(cell: str) -> bool:
    return cell in _COLOURS and not isinstance(cell, Code)


def _grid(gap: int) -> Table:
    grid = Table.grid(padding=(0, gap))
    for _ in range(2):
        grid.add_column(overflow="fold")
    return grid


def _styled(texts: Iterable[str]) -> Text:
    parts = (piece for text in texts for piece in pieces(text))
    return Text.assemble(*((part, "cyan" if is_code else "") for part, is_code in parts))
