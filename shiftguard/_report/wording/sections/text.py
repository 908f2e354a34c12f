"""The words that rose and fell in each column of text, and typical new texts."""

from __future__ import annotations

from shiftguard._core.phrases import percent
from shiftguard._report.data import ReportData
from shiftguard._report.wording.escaping import code
from shiftguard._report.wording.outline import Section, more_in_json
from shiftguard._report.wording.sections.features import changed_columns


def text_section(report: ReportData, entries: int) -> Section:
    changed = {column.name for column in changed_columns(report)}
    changes = [change for change in report.texts if change.column in changed]
    shown = changes[:entries]
    rows = [
        (code(change.column), code(each.word), way, percent(each.reference), percent(each.incoming))
        for change in shown
        for way, words in (("rose", change.rose), ("fell", change.fell))
        for each in words[:entries]
    ]
    items = [
        ("New in ", code(change.column), ": ", code(text, 200) if text else "an empty text")
        for change in shown
        for text in change.new_texts[:entries]
    ]
    return Section(
        "text",
        "How the text changed",
        sentences=["The shares are of texts that hold the word."] if rows else (),
        header=("Column", "Word", "Change", "Reference", "Incoming"),
        numeric=(3, 4),
        rows=rows,
        items=items,
        footnote=more_in_json(len(changes), len(shown)),
    )
