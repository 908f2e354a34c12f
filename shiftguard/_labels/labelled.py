"""The rows that the steps on labels read, each with its features, label and model outputs.

They keep the binned table's order, which is random but for keeping each cluster together. So an
evenly spaced part of them is a fair sample.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from shiftguard._core.arrays import Array, Floats, Mask, Places
from shiftguard._core.options import Options
from shiftguard._core.results.labels import METRICS
from shiftguard._core.threads import thread_count
from shiftguard._labels.classes import NULL, Classes, numbers
from shiftguard._labels.inference import normalised, trimmed, variance
from shiftguard._labels.learners.features import Features, encoded
from shiftguard._labels.sample import Sample
from shiftguard._labels.target import Target, read_probabilities
from shiftguard._shift.classifier.domain import Domain
from shiftguard._shift.classifier.ranking import best_first
from shiftguard._shift.counting import thinned
from shiftguard._shift.weights.weights import clipped_weights, ratio_from_log
from shiftguard._table.kinds.text import joined_texts, text_columns

#: Rows times columns, or times classes, past which a sample of the rows is used.
_MAX_CELLS = 10_000_000
#: Fewer rows, or fewer clusters, give no standard error to rely on.
LEAST_ROWS, LEAST_CLUSTERS = 30, 5
#: The column of predictions that a `model` is given, by folds of whole periods.
CROSS_FITTED = "(prediction)"
#: A test reads at most so many rows a side: more would only find changes too small to act on. Ten
#: reference rows for each of the batch's leave its standard error within 5% of the least.
_MOST_TESTED, _FEW_TESTED, _TESTED_PER_ROW = 20_000, 5_000, 10
#: Models that are fitted many times learn the commonest classes only, which bounds the time.
_MOST_CLASSES = 5


@dataclass(frozen=True, eq=False, kw_only=True)
class LabelledRows(Sample):
    """The labelled reference rows and the incoming rows, in the table's order."""

    target: Target
    features: Features
    #: Each row's position in the reference's sample followed by the batch's.
    positions: Places
    #: Cross-fitted log p(x)/q(x).
    log_ratio: Floats
    #: True for incoming rows that the reference does not cover.
    unsupported: Mask
    #: Each reference row's past period. It is -1 for other rows, and for all without `time`.
    periods: Places
    #: A continuous target's values, NaN where unlabelled.
    outcomes: Floats | None = None
    #: The user's model: predicted class numbers or values, and probabilities.
    predictions: Array | None = None
    probabilities: Floats | None = None
    #: Each row's text columns as one string.
    texts: Array | None = None
    #: Rows left out because the user's model gave no output for them.
    unscored_rows: int
    #: The judged model may have learnt from the neighbours in time of the rows that it scored.
    knows_neighbours: bool

    @cached_property
    def is_labelled_incoming(self) -> Mask:
        return self.is_incoming & (self.codes != NULL)

    @cached_property
    def is_comparable(self) -> Mask:
        """Labelled incoming rows of a class, and in a region, that the reference has."""
        return self.is_labelled_incoming & (self.codes < self.classes) & ~self.unsupported

    @cached_property
    def covariate_weights(self) -> Floats:
        """Clipped p(x)/q(x) for reference rows, and 0 for incoming rows."""
        weights = np.zeros(len(self.codes))
        ratios = ratio_from_log(self.log_ratio)
        weights[self.is_reference] = clipped_weights(ratios[self.is_reference])
        return weights

    def as_numbers(self, by_class: Array, values: Any) -> Floats:
        """Labels or predictions in a few columns: the commonest classes, or one standard score."""
        if self.outcomes is None:
            common = best_first(self.reference_shares)[: min(self.classes - 1, _MOST_CLASSES)]
            return by_class[:, common].astype(float)
        known = trimmed(self.outcomes[self.is_reference])
        within_reach = np.clip(values, known.min(), known.max())
        return np.nan_to_num((within_reach[:, None] - known.mean()) / (known.std() or 1.0))

    @cached_property
    def truth(self) -> Floats:
        return self.as_numbers(self.is_class, self.outcomes)

    def are_enough(self, chosen: Mask) -> bool:
        return chosen.sum() >= LEAST_ROWS and self.clusters_in(chosen) >= LEAST_CLUSTERS

    def luck(self, rows: Places) -> float:
        """The variance of a mean over these rows, if one row's is 1.

        The rows of a cluster are taken to be halfway between independent and all alike.
        """
        weights = normalised(self.weights[rows])
        return float(np.sqrt((weights @ weights) * variance(weights, self.cluster_ids[rows])))

    def value_losses(self, predictions: Floats) -> Floats:
        """Each row's absolute or squared error on a continuous target."""
        return np.abs(np.asarray(self.outcomes) - predictions) ** METRICS[self.target.metric].power

    def tested(self, batch: Mask) -> tuple[LabelledRows, Places]:
        """The rows for a test of these incoming ones against the reference, and their places."""
        most = int(np.clip(_TESTED_PER_ROW * batch.sum(), _FEW_TESTED, _MOST_TESTED))
        reference = _with_every_class(self.is_reference, self.codes, most)
        rows = np.flatnonzero(reference | thinned(batch, _MOST_TESTED))
        every = {field.name: getattr(self, field.name) for field in fields(self)}
        per_row: Any = {name: a[rows] for name, a in every.items() if isinstance(a, np.ndarray)}
        return replace(self, features=self.features.take(rows), **per_row), rows


def labelled_rows(
    domain: Domain,
    frames: tuple[pd.DataFrame, pd.DataFrame],
    target: Target,
    all_classes: Classes,
    options: Options,
    unsupported: Sequence[Mask],
    periods: Places | None,
) -> LabelledRows:
    """`all_classes` holds the target's classes, then those met only in the incoming batch.

    `unsupported` flags rows of both frames, and `periods` is in the reference's order.
    """
    table = domain.design.table
    labels = [frame.get(target.name, pd.Series(np.nan, frame.index)) for frame in frames]
    given: dict[str, Array] = {
        "codes": np.concatenate([all_classes.codes(side) for side in labels])
    }
    given["periods"] = periods_of_rows(periods, table.rows)
    given["unsupported"] = np.logical_or.reduce([np.zeros(table.rows, dtype=bool), *unsupported])
    is_scored = np.ones(table.rows, dtype=bool)
    if target.is_continuous:
        given["outcomes"] = np.concatenate([numbers(side) for side in labels])
    if options.prediction is not None:
        read = numbers if target.is_continuous else all_classes.codes
        predicted = np.concatenate([read(frame[options.prediction]) for frame in frames])
        given["predictions"] = predicted
        is_scored &= ~np.isnan(predicted) if target.is_continuous else predicted != NULL
    if options.proba:
        given["probabilities"] = np.vstack([read_probabilities(f, target, options) for f in frames])
        is_scored &= ~np.isnan(given["probabilities"][:, 0])
    names = list(text_columns(table.columns))
    if names:
        given["texts"] = np.concatenate([joined_texts(frame, names) for frame in frames])

    weights = domain.weights
    codes = given["codes"][table.positions]
    is_usable = is_scored[table.positions] & (weights > 0)
    most = max(_MAX_CELLS // max(len(table.columns), len(target.classes)) // 2, 2_000)
    reference = _with_every_class(is_usable & ~table.is_incoming & (codes != NULL), codes, most)
    rows = np.flatnonzero(reference | thinned(is_usable & table.is_incoming, most))

    per_row: Any = {name: values[table.positions[rows]] for name, values in given.items()}
    per_row["unsupported"] &= table.is_incoming[rows]
    # A group may span periods, and it is the group that a fold must keep whole.
    apart = np.full(len(rows), -1) if options.group else per_row["periods"]
    values, ranks, is_category = encoded(domain.design, rows)
    keys = table.keys[rows]
    threads = thread_count(options.n_jobs)
    has_outputs = len(options.label_columns) > 1 and options.prediction != CROSS_FITTED
    return LabelledRows(
        target=target,
        classes=len(target.classes),
        weights=weights[rows],
        features=Features(
            values, ranks, is_category, keys, weights[rows], apart, options.seed, threads
        ),
        positions=table.positions[rows],
        is_incoming=table.is_incoming[rows],
        cluster_ids=pd.factorize(table.cluster_ids[rows])[0],
        log_ratio=domain.log_ratio[rows],
        knows_neighbours=options.group is not None or has_outputs,
        unscored_rows=int((~is_scored).sum()),
        **per_row,
    )


def periods_of_rows(of_reference: Places | None, rows: int) -> Places:
    """Each row's past period or -1, for the reference's sample followed by the batch's."""
    periods = np.full(rows, -1)
    if of_reference is not None:
        periods[: len(of_reference)] = of_reference
    return periods


def _with_every_class(candidates: Mask, codes: Places, most: int) -> Mask:
    """About `most` of the candidates, with one at least of each class among them."""
    kept = thinned(candidates, most)
    lacking = np.flatnonzero(candidates & ~np.isin(codes, codes[kept]))
    kept[lacking[np.unique(codes[lacking], return_index=True)[1]]] = True
    return kept
