"""Find incoming texts on subjects, or in a language, that the reference does not cover.

Any body of prose has odd texts, so no level of novelty is empty of reference rows and the search
for empty boxes would find little. A hole shows instead as far too many very novel texts. It is
then taken to reach down to the novelty at which half of the incoming texts are still a surplus.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from scipy.special import bdtrc

from shiftguard._shift.classifier.design import Design
from shiftguard._shift.support.cuts import Cut
from shiftguard._table.kinds.column import Column
from shiftguard._table.kinds.text import NOVELTY, text_columns

#: The most novel texts must be clearly over this many times as common as in the reference. A new
#: mix of the known subjects of `clinc_intents` stays below it.
_SURPLUS_RATIO = 3
#: The tails that are tried, as shares of the reference's texts.
_TAILS = np.array([0, 0.001, 0.003, 0.01, 0.03, 0.1])


def novel_texts(design: Design, margin: float) -> Iterator[tuple[Cut, float]]:
    """For each text column with a hole: its cut, and the rows that meet it by chance.

    `margin` is the evidence that is required beyond the search, in nats.
    """
    table = design.table
    odds = table.incoming_rows / table.reference_rows
    firsts = text_columns(table.columns).values()
    for feature in (first + NOVELTY for first in firsts):
        column = table.columns[feature]
        needed = margin + math.log(len(_TAILS) * len(firsts))
        if _evidence(column, odds) / design.design_effects[feature] <= needed:
            continue
        surplus = column.incoming_counts - 2 * odds * column.reference_counts
        start = int(surplus[::-1].cumsum()[::-1].argmax())
        above = float(column.distinct[start - 1]) if start else None
        by_chance = odds * int(column.reference_counts[start:].sum())
        flagged = int(column.incoming_counts[start:].sum())
        # Only the part of the batch that is ordinary text can bring novel texts by chance.
        ordinary = (table.incoming_rows - flagged) / max(table.incoming_rows - by_chance, 1)
        yield Cut(feature, above=above), by_chance * min(ordinary, 1.0)


def _evidence(column: Column, odds: float) -> float:
    """Minus the log p-value of the clearest surplus. A text that repeats counts once."""
    is_known = column.reference_counts[::-1] > 0
    if not is_known.any():
        return 0.0
    known = is_known.cumsum()
    new = (~is_known).cumsum()
    ends = np.searchsorted(known, _TAILS * known[-1], side="right") - 1
    ends = ends[ends >= 0]
    chance = _SURPLUS_RATIO * odds / (1 + _SURPLUS_RATIO * odds)
    p_values = bdtrc(new[ends] - 1, new[ends] + known[ends], chance)
    return -math.log(max(p_values.min(initial=1.0), 1e-300))
