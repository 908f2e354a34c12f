"""Which incoming rows can the reference not speak for, and what share of the batch are they?"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from shiftguard._core.phrases import listed, quoted
from shiftguard._core.results.features import Region
from shiftguard._core.results.verdict import Estimate
from shiftguard._shift.auc import Z_95
from shiftguard._shift.classifier.domain import Domain
from shiftguard._support.boxes import Box, BoxSearch
from shiftguard._support.conditions import Mask
from shiftguard._support.distance import distance_from_reference
from shiftguard._support.sql import as_selector, as_sql
from shiftguard._table.columns.binned import BinnedTable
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
        value, effective = max(flagged / rows - self.by_chance, 0), rows / self.design_effect
        low = _wilson(max(value - self.at_edges, 0), effective, -Z_95)
        high = _wilson(min(flagged / rows + self.at_edges / 2, 1), effective, Z_95)
        return Estimate(value, min(low, value), max(high, value))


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
            make_region(*_words(box, table, shown), mask, incoming, shown),
            distance=distance_from_reference(box, table),
            is_of_nulls=box.is_of_nulls,
            rows=as_selector(box.conditions, table.columns),
        )
        for box, mask in zip(boxes, masks, strict=True)
    ]
    effect = 1.0
    if boxes and table.has_clusters:
        flagged, cluster_ids = (
            search.flagged[table.is_incoming],
            table.cluster_ids[table.is_incoming],
        )
        centred = flagged - flagged.mean()
        effect = max(
            1.0, np.sum(np.bincount(cluster_ids, centred) ** 2) / max(centred @ centred, 1)
        )
    edges = sum(condition.edges for box in boxes for condition in box.conditions)
    uncertainty = CountUncertainty(
        by_chance=sum(box.by_chance for box in boxes) / table.incoming_rows,
        at_edges=(edges + 2 * math.sqrt(edges)) / table.reference_rows,
        undetectable=search.smallest_box / table.incoming_rows,
        design_effect=float(effect),
    )
    return Holes(boxes, masks, regions, uncertainty)


def make_region(
    rule: str | None,
    description: str,
    columns: tuple[str, ...],
    mask: Mask,
    incoming: pd.DataFrame,
    context: list[str],
) -> Region:
    """Examples show the region's own columns first, then those of `context`."""
    reference_rows = len(mask) - len(incoming)
    rows = np.flatnonzero(mask[reference_rows:])
    examples = example_rows(incoming, rows, [*columns, *context])
    return Region(rule, description, columns, int(mask[:reference_rows].sum()), len(rows), examples)


def _wilson(share: float, rows: float, z: float) -> float:
    margin = z * math.sqrt(share * (1 - share) / rows + z**2 / (4 * rows**2))
    return min(max((share + z**2 / (2 * rows) + margin) / (1 + z**2 / rows), 0.0), 1.0)


def _words(
    box: Box, table: BinnedTable, suspects: list[str]
) -> tuple[str | None, str, tuple[str, ...]]:
    if box.conditions[0].feature == len(table.columns):
        names = tuple(dict.fromkeys(suspects))[:3]
        return None, f"a mix of values unlike the reference's, chiefly in {listed(names)}", names
    conditions = sorted(box.conditions, key=lambda condition: condition.feature)
    columns = [table.columns[condition.feature] for condition in conditions]
    names = tuple(dict.fromkeys(column.name for column in columns))
    parts = [as_sql(*pair) for pair in zip(conditions, columns, strict=True)]
    if None not in parts:
        rule = " AND ".join(part for part in parts if part)
        return rule, rule, names
    if columns[0].is_category and len(columns) == 1:
        return None, f"many values of {quoted(names[0])} that the reference lacks", names
    what = "texts" if columns[0].kind.noun == "text" else "values"
    return None, f"{what} of {listed(names)} unlike the reference's", names
