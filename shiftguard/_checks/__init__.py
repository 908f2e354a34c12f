"""Every check for a broken batch. A new one is a file here, and a line in `CHECKS`."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from shiftguard._checks import (
    absence,
    categories,
    distribution,
    extremes,
    form,
    gaps,
    labels,
    new_link,
    nulls,
    piles,
    relation,
    repeats,
    swaps,
    units,
    volume,
    wild_labels,
)
from shiftguard._checks.search.scene import Scene
from shiftguard._core.results.faults import Mark

#: Where one fault leaves several marks, the first check here that it fails explains it.
CHECKS = {
    check.code: check
    for check in (
        repeats.STALE,
        repeats.LOADED_TWICE,
        gaps.MISDATED,
        gaps.CUT_SHORT,
        gaps.GAP,
        form.CHECK,
        swaps.CHECK,
        units.OTHER_UNITS,
        categories.RESPELT,
        extremes.SENTINEL,
        wild_labels.CHECK,
        piles.STUCK,
        labels.LEAK,
        nulls.RISE,
        nulls.FALL,
        units.CONVERTED,
        extremes.FAR,
        piles.PILE,
        piles.END_PILE,
        units.SCALE,
        categories.NEW_VALUES,
        labels.REVERSED,
        absence.LABELS_STOPPED,
        absence.MISSING_SLICE,
        volume.CHECK,
        distribution.MOVED_ALONE,
        relation.CHECK,
        new_link.CHECK,
        distribution.SHIFT,
    )
}


@np.errstate(all="ignore")  # Values may be as large as a float can be, or infinite.
def run_checks(scene: Scene) -> tuple[Mark, ...]:
    return tuple(
        replace(mark, measure=code, value=float(mark.value), is_fault=bool(mark.is_fault))
        for code, check in CHECKS.items()
        for mark in check.measure(scene)
    )
