"""A rehearsal as a summary and a page. It adds the drill to what a replay shows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from shiftguard._core.phrases import counted, listed, number, percent
from shiftguard._monitoring.rehearsal.drill import Planted
from shiftguard._monitoring.rehearsal.faults import FAULTS
from shiftguard._report.timeline.replay import entries_of, summarise_replay
from shiftguard._report.timeline.runs import stops
from shiftguard._report.wording.escaping import code
from shiftguard._report.wording.outline import Section, Summary

#: A `Rehearsal`, whose module needs this one.
Rehearsed = Any

#: Each outcome's letter in the grid, which tells them apart without colour.
LETTERS = {"block": "B", "quarantine": "Q", "notice": "N", "missed": "-"}
#: {a column, or None for the batch: {a kind of fault: its small and its large trial}}
Grid = dict[str | None, dict[str, list[Planted | None]]]


def summarise(found: Rehearsed, *, is_page: bool) -> Summary:
    """A page lists every period, and draws the grids itself."""
    # A rehearsal is not run for a trend or for limits, so it does not say why it has none.
    skipped = {what: why for what, why in found.skipped.items() if what not in ("trend", "policy")}
    past = summarise_replay(replace(found, skipped=skipped), is_page=is_page)
    runs = entries_of(found)
    trials = found.drill.trials
    periods = counted(len(runs), "period")
    headline = f"The gate would have blocked nothing in {periods}"
    if found.questions:
        asked = counted(len(found.questions), "question")
        rate = number(found.questions_a_year, 2)
        headline = f"The gate would have asked {asked} in {periods}, or about {rate} a year"
    sections = [] if is_page else [_as_table(grid) for grid in _grids(trials)]
    if found.advice:
        items = [(each.finding, " ", each.remedy) for each in found.advice]
        sections.append(Section("advice", "What to do about it", items=items))
    wanted = ("backtest", "stops", "notes", *["periods"] * is_page)
    sections += [
        replace(x, is_folded=x.name == "periods") for x in past.sections if x.name in wanted
    ]
    return replace(
        past,
        badge="rehearsal",
        headline=headline,
        reasons=stops(runs)[:2],
        notices=[*_notices(found), *([("Drill", _score(found))] if trials else []), *past.notices],
        next_step="Look into each block, mend or set what you can, and rehearse again."
        if found.questions
        else "If you can live with the blind spots, start the gate with these settings.",
        sections=sections,
        sources=(),
    )


def on_page(trials: Sequence[Planted]) -> dict[str, Any]:
    """What a rehearsal's page takes beside a timeline's."""
    return {
        "template": "rehearsal.html.jinja",
        "grids": [(grid, _kinds(grid)) for grid in _grids(trials)],
        "faults": FAULTS,
        "letters": LETTERS,
        "code": code,
    }


def _notices(found: Rehearsed) -> list[tuple[str, str]]:
    """They stop nothing, but somebody is told of each."""
    periods = Counter(
        name
        for report in found.reports
        for name in sorted({x.code for x in report.verdict.notices})
    )
    told = [f"`{name}` in {counted(count, 'period')}" for name, count in periods.most_common()]
    return [("Notices", f"{listed(told, show=str)}.")] if told else []


def _score(found: Rehearsed) -> str:
    def caught(size: str) -> str:
        trials = [each.caught for each in found.drill.trials if each.size == size]
        return f"{percent(sum(trials) / max(len(trials), 1))} of {len(trials):,} {size} faults"

    notices = sum(each.outcome == "notice" for each in found.drill.trials)
    return (
        f"It catches {caught('large')} and {caught('small')}"
        + (f", {notices:,} of them with only a notice" if notices else "")
        + f". They were planted in {counted(len(found.drill.periods), 'recent period')}."
    )


def _grids(trials: Sequence[Planted]) -> list[Grid]:
    """That of the columns, and that of the batch as a whole, which has other faults."""
    grids: list[Grid] = [{}, {}]
    for each in trials:
        cells = grids[each.column is None].setdefault(each.column, {})
        cells.setdefault(each.kind, [None, None])[each.size == "large"] = each
    return list(filter(None, grids))


def _kinds(grid: Grid) -> list[str]:
    kinds = dict.fromkeys(each.kind for each in FAULTS)
    return [kind for kind in kinds if any(kind in cells for cells in grid.values())]


def _as_table(grid: Grid) -> Section:
    def letters(trials: Sequence[Planted | None]) -> str:
        return " ".join(LETTERS[each.outcome] if each else " " for each in trials)

    kinds, is_batch = _kinds(grid), None in grid
    rows = [
        ["all rows" if name is None else code(name, 30), *(letters(x.get(k, ())) for k in kinds)]
        for name, x in grid.items()
    ]
    key = ", ".join(f"{letter} {outcome}" for outcome, letter in LETTERS.items())
    return Section(
        "drill",
        "Faults of the whole batch" if is_batch else "Faults in each column",
        header=["" if is_batch else "Column", *kinds],
        rows=rows,
        footnote=f"Each cell has the small fault, then the large one: {key}." * is_batch,
    )
