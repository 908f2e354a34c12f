"""The summary as plain text. Lines are never wrapped, so a log stays searchable."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from shiftguard._report.wording.escaping import printable
from shiftguard._report.wording.outline import Section, Summary


def plain_text(summary: Summary) -> str:
    lines = [f"{summary.badge.upper()}: {printable(summary.headline)}", summary.scope]
    lines += [f"{label}: {printable(text)}" for label, text in summary.about]
    if summary.reasons or summary.next_step:
        lines += ["", *(f"- {printable(reason)}" for reason in summary.reasons)]
    lines += [f"{label}: {printable(text)}" for label, text in summary.notices]
    if summary.next_step:
        lines.append(f"Next: {printable(summary.next_step)} {summary.other_way}".rstrip())
    for section in filter(Section.has_text, summary.sections):
        lines += ["", printable(section.title), *(f"  {line}" for line in _body(section))]
    if summary.sources:
        lines += ["", *(f"{label}: {printable(text)}" for label, text in summary.sources)]
    return "\n".join(lines)


def _body(section: Section) -> Iterator[str]:
    yield from map(printable, section.sentences)
    if section.rule:
        yield f"The rows where {section.rule}"
    if section.rows:
        yield from _aligned([section.header, *section.rows], section.numeric)
    for item in section.items:
        yield "- " + "".join(map(printable, item))
    if section.footnote:
        yield section.footnote


def _aligned(rows: Sequence[Sequence[str]], numeric: Sequence[int]) -> Iterator[str]:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  ".join(
            cell.rjust(widths[place]) if place in numeric else cell.ljust(widths[place])
            for place, cell in enumerate(row)
        ).rstrip()
