"""What a gate will hand over for training, and what it leaves out, as its check recorded."""

from __future__ import annotations

from itertools import groupby

from shiftguard._core.phrases import counted, number
from shiftguard._report.data import ReportData
from shiftguard._report.wording.outline import Bars, Section, more_in_json


def training_section(report: ReportData, entries: int) -> Section | None:
    try:  # `metadata` may hold anything under this name, if no gate wrote it.
        periods = [
            (str(each["period"]), int(each["rows"]), int(each["kept"]), str(each["why"]))
            for each in report.metadata["training"]
        ]
        names, rows, kept, _ = zip(*periods, strict=True)
    except (KeyError, TypeError, ValueError):
        return None
    said = f"{counted(sum(kept), 'row')} of {counted(sum(map(bool, kept)), 'period')}."
    left_out = []
    for why, alike in groupby(periods, key=lambda period: period[3]):
        stretch = list(alike)
        ends = " to ".join(dict.fromkeys((stretch[0][0], stretch[-1][0])))
        lost = sum(period[1] - period[2] for period in stretch)
        if why:
            left_out.append((f"Out: {counted(lost, 'row')} of {ends}, {why}.",))
    series = {"In the table": rows, "Trained on": kept}
    return Section(
        "training",
        "What will be trained on",
        [said if left_out else f"{said} None is left out."],
        items=left_out[-entries:],
        footnote=more_in_json(len(left_out), entries),
        charts=[Bars("", names, series, form=number, is_upright=True)],
    )
