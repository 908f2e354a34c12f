"""The summary as plain text. Lines are never wrapped, so a log stays searchable."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from shiftguard._report.wording.escaping import Code, printable
from shiftguard._report.wording.outline import Section, Summary


def plain_text(summary: Summary) -> str:
    return "\n".join(text_lines(summary))


def text_lines(summary: Summary) -> Iterator[str]:
    """A line that ends in a rule or a command is `Code`: it must stay whole, to be pasted."""
    yield f"{summary.badge.upper()}: {printable(summary.headline)}"
    yield summary.scope
    yield from _labelled(summary.about)
    if summary.reasons or summary.next_step:
        yield ""
    yield from (f"- {printable(reason)}" for reason in summary.reasons)
    yield from _labelled(summary.notices)
    if summary.next_step:
        yield f"Next: {printable(summary.next_step)} {summary.other_way}".rstrip()
    for section in filter(Section.has_text, summary.sections):
        yield ""
        yield from _section(section)
    if summary.sources:
        yield ""
        yield from _labelled(summary.sources)


def _labelled(facts: Sequence[tuple[str, str]]) -> list[str]:
    return [f"{label}: {printable(text)}" for label, text in facts]


def _section(section: Section) -> Iterator[str]:
    yield printable(section.title)
    yield from (f"  {printable(sentence)}" for sentence in section.sentences)
    if section.rule:
        yield Code(f"  The rows where {section.rule}")
    if section.rows:
        cells = [list(map(printable, row)) for row in (section.header, *section.rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        for row in cells:
            padded = (
                cell.rjust(widths[place]) if place in section.numeric else cell.ljust(widths[place])
                for place, cell in enumerate(row)
            )
            yield f"  {'  '.join(padded).rstrip()}"
    for item in section.items:
        line = "  - " + "".join(map(printable, item))
        yield Code(line) if isinstance(item[-1], Code) else line
    if section.footnote:
        yield f"  {section.footnote}"
