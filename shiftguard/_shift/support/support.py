"""Which incoming rows can the reference not speak for, and what share of the batch are they?

`boxes` finds the regions on the samples. Here they get their rules, words and examples, and the
share gets an interval that allows for clusters and for the boxes' edges.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from shiftguard._core.arrays import Mask
from shiftguard._core.phrases import listed, quoted
from shiftguard._core.results.evidence import Selector, Test
from shiftguard._core.results.features import Region
from shiftguard._core.results.verdict import Estimate
from shiftguard._core.sql import rule_of
from shiftguard._shift.auc import Z_95
from shiftguard._shift.classifier.domain import Domain
from shiftguard._shift.counting import wilson
from shiftguard._shift.support.boxes import Box, BoxSearch
from shiftguard._shift.support.distance import distance_from_reference
from shiftguard._table.columns.binned import BinnedTable
from shiftguard._table.columns.selectors import condition_on
from shiftguard._table.values.examples import example_rows


@dataclass(frozen=True)
class CountUncertainty:
    """What blurs a count of flagged rows, as shares of the batch."""

    #: Flagged by chance: labels that any fresh batch would bring.
    by_chance: float
    #: Flagged or missed at the boxes' edges, each of which stops at the first reference row.
    at_edges: float
    #: The largest hole that could be missed altogether.
    undetectable: float
    design_effect: float

    def unsupported_fraction(self, flagged: int, rows: int) -> Estimate:
        """Wilson's interval, widened by each of these."""
        if flagged == 0:
            return Estimate(0.0, 0.0, min(1.0, self.undetectable))
        value = max(flagged / rows - self.by_chance, 0)
        effective = rows / self.design_effect
        low = wilson(max(value - self.at_edges, 0), effective, -Z_95)
        high = wilson(min(flagged / rows + self.at_edges / 2, 1), effective, Z_95)
        return Estimate(value, float(min(low, value)), float(max(high, value)))


@dataclass(frozen=True, eq=False)
class Holes:
    """`masks` holds one per box, over the reference and then the incoming rows, in input order."""

    boxes: list[Box]
    masks: list[Mask]
    regions: list[Region]
    uncertainty: CountUncertainty


def find_holes(domain: Domain, incoming: pd.DataFrame, tests: float = 1) -> Holes:
    """`tests` is how many comparisons share one false alarm, as segments do."""
    table = domain.design.table
    search = BoxSearch(domain.design, domain.log_ratio.astype(np.float32), math.log(tests))
    boxes = search.run()
    masks = [table.in_input_order(box.holds(search.values)) for box in boxes]
    shown = [table.columns[j].name for j in search.suspects]
    regions = [
        replace(
            make_region(_selector(box, table), *_words(box, table, shown), mask, incoming, shown),
            distance=distance_from_reference(box, table),
            is_of_nulls=box.is_of_nulls,
        )
        for box, mask in zip(boxes, masks, strict=True)
    ]
    # Rows of one cluster tend to be flagged together, so their count varies the more.
    flagged = search.flagged[table.is_incoming]
    centred = flagged - flagged.mean()
    by_cluster = np.bincount(table.cluster_ids[table.is_incoming], centred)
    effect = float(by_cluster @ by_cluster / max(centred @ centred, 1))
    edges = sum(cut.edges for box in boxes for cut in box.cuts)
    uncertainty = CountUncertainty(
        by_chance=sum(box.by_chance for box in boxes) / table.incoming_rows,
        at_edges=(edges + 2 * math.sqrt(edges)) / table.reference_rows,
        undetectable=search.smallest_box / table.incoming_rows,
        design_effect=max(effect, 1.0),
    )
    return Holes(boxes, masks, regions, uncertainty)


def make_region(
    selector: Selector | None,
    words: str,
    columns: tuple[str, ...],
    mask: Mask,
    incoming: pd.DataFrame,
    context: list[str],
) -> Region:
    """Examples show the region's own columns first, then those of `context`.

    `words` describe the region where no rule can.
    """
    rule = rule_of([selector]) if selector else None
    reference_rows = len(mask) - len(incoming)
    rows = np.flatnonzero(mask[reference_rows:])
    examples = example_rows(incoming, rows, [*columns, *context])
    known = int(mask[:reference_rows].sum())
    return Region(rule, rule or words, columns, known, len(rows), examples, rows=selector)


def _selector(box: Box, table: BinnedTable) -> Selector | None:
    """None where no short rule exists: on the score or an embedding, or on very many labels."""
    found = []
    for cut in sorted(box.cuts, key=lambda cut: cut.feature):
        if cut.feature == len(table.columns):
            return None
        bounds: dict[Test, float | None] = {">": cut.above, "<": cut.below}
        tests: dict[Test, tuple[float, ...]] = {"in": cut.members} if cut.members else {}
        tests |= {test: (bound,) for test, bound in bounds.items() if bound is not None}
        for test, values in (tests or {"null" if cut.is_null else "not null": ()}).items():
            condition = condition_on(table.columns[cut.feature], test, values)
            if condition is None:
                return None
            found.append(condition)
    return tuple(found)


def _words(box: Box, table: BinnedTable, suspects: list[str]) -> tuple[str, tuple[str, ...]]:
    if box.cuts[0].feature == len(table.columns):
        names = tuple(dict.fromkeys(suspects))[:3]
        return f"a mix of values unlike the reference's, chiefly in {listed(names)}", names
    columns = [table.columns[feature] for feature in sorted(cut.feature for cut in box.cuts)]
    names = tuple(dict.fromkeys(column.name for column in columns))
    if columns[0].is_category and len(columns) == 1:
        return f"values of {quoted(names[0])} that the reference lacks", names
    what = "texts" if columns[0].kind.noun == "text" else "values"
    return f"{what} of {listed(names)} unlike the reference's", names
