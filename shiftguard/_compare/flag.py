"""Flag every incoming row that the reference cannot speak for, and count each region's rows.

The regions were found on the samples. Where a table is larger than its sample, one more pass
applies them to all of its rows.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from shiftguard._compare.read import Drawn
from shiftguard._core.arrays import Array, Mask
from shiftguard._core.options import Options
from shiftguard._core.results.evidence import Condition
from shiftguard._core.results.features import Support
from shiftguard._shift.classifier.domain import Domain
from shiftguard._shift.classifier.scorer import Scorer
from shiftguard._shift.support.boxes import Box
from shiftguard._shift.support.support import Holes, make_region

if TYPE_CHECKING:
    from shiftguard._labels.analysis import LabelFindings


def flag_rows(
    reference: Drawn,
    incoming: Drawn,
    options: Options,
    domain: Domain,
    holes: Holes,
    labels: LabelFindings | None = None,
) -> tuple[Support, Any]:
    """The support, and the batch's `key` column."""
    table, sample = domain.design.table, incoming.sample
    masks, regions = list(holes.masks), list(holes.regions)
    unseen = labels.unseen_labels if labels else None
    if unseen and options.target:
        in_reference = np.zeros(table.reference_rows, bool)
        masks.append(np.append(in_reference, unseen(sample[options.target])))
        rows = (Condition(options.target, "in", tuple(unseen.labels)),)
        words = "labels that the reference lacks"
        context = [x.name for x in table.columns]
        regions.append(make_region(rows, words, (options.target,), masks[-1], sample, context))

    flagger = _Flagger(Scorer.of(domain, options), holes.boxes, options.target, unseen)
    if regions and not reference.is_whole:
        totals: Any = sum(reference.side.map(flagger.count))
        regions = [
            replace(r, reference_rows=int(n)) for r, n in zip(regions, totals[2:], strict=True)
        ]
    if incoming.is_whole:
        inside, totals = flagger.sum_up([m[table.reference_rows :] for m in masks], len(sample))
        flags = pd.Series(inside, sample.index, name="unsupported")
        keys = incoming.keys(options)
    else:
        options.announce(f"Scoring {incoming.side.rows:,} incoming rows")
        scored = incoming.side.score("unsupported", flagger.flag, options.key)
        flags, keys, totals = scored.values, scored.keys, scored.totals
    regions = [replace(r, incoming_rows=int(n)) for r, n in zip(regions, totals[2:], strict=True)]
    share, apart_from_nulls = (
        holes.uncertainty.unsupported_fraction(int(n), incoming.side.rows) for n in totals[:2]
    )
    return Support(share, tuple(regions), flags, apart_from_nulls), keys


@dataclass(frozen=True, eq=False)
class _Flagger:
    """Places the rows of a chunk in the regions. Holds no rows, so that it can travel."""

    scorer: Scorer
    boxes: list[Box]
    target: str | None
    unseen_labels: Callable[[pd.Series], Mask] | None

    def flag(self, chunk: pd.DataFrame) -> tuple[Mask, Array]:
        masks = []
        if self.boxes:
            values, _ = self.scorer.encoder.encode(chunk)
            # One past the last column stands for the classifier's score.
            if any(box.cuts[0].feature == len(values) for box in self.boxes):
                values.append(self.scorer.log_ratio(chunk).astype(np.float32))
            masks = [box.holds(values) for box in self.boxes]
        if self.unseen_labels is not None:
            masks.append(self.unseen_labels(chunk[self.target]))
        return self.sum_up(masks, len(chunk))

    def sum_up(self, masks: list[Mask], rows: int) -> tuple[Mask, Array]:
        """Each row's flag; and counts of the flagged, of those apart from nulls, and by region."""
        inside = np.array(masks, dtype=bool).reshape(len(masks), rows)
        of_nulls = [at for at, box in enumerate(self.boxes) if box.is_of_nulls]
        flags = np.logical_or.reduce(inside, axis=0)
        others = np.delete(inside, of_nulls, axis=0).any(axis=0)
        return flags, np.append([flags.sum(), others.sum()], inside.sum(axis=1))

    def count(self, chunk: pd.DataFrame) -> Array | int:
        return self.flag(chunk)[1] if len(chunk) else 0
