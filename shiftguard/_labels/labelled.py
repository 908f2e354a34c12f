"""The rows that the steps on labels read, each with its features, label and model outputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from shiftguard._core.options import Options
from shiftguard._core.results.features import Shift
from shiftguard._core.results.labels import METRICS
from shiftguard._labels.classes import NULL, Classes, numbers
from shiftguard._labels.inference import (
    Floats,
    Ints,
    Keys,
    Mask,
    Numbers,
    effective_clusters,
    normalised,
    thinned,
    variance,
)
from shiftguard._labels.learners.features import Features
from shiftguard._labels.shares.matching import Sample
from shiftguard._labels.target import Target, read_probabilities
from shiftguard._shift.classifier.domain import Domain
from shiftguard._table.columns.binned import BinnedTable, fold_of
from shiftguard._table.kinds.text import joined_texts, text_columns
from shiftguard._weights.weights import clipped_weights, ratio_from_log

#: Rows times columns, or times classes, past which a sample of the rows is used.
_MAX_CELLS = 10_000_000
#: Fewer rows, or fewer clusters, give no standard error to rely on.
LEAST_ROWS, LEAST_CLUSTERS = 30, 5
#: The column of predictions that a `model` is given, by folds of whole periods.
CROSS_FITTED = "(prediction)"
#: Each fold costs several fits of the user's model. With many rows, two thirds of them train a
#: model about as well as four fifths.
_FOLDS, _FOLDS_OF_MANY_ROWS, _MANY_ROWS = 5, 3, 5_000


@dataclass(frozen=True, eq=False, kw_only=True)
class FeatureFindings:
    """What the steps on features hand to the steps on labels. Arrays are in the table's order."""

    table: BinnedTable
    shift: Shift
    #: Cross-fitted log p(x)/q(x).
    log_ratio: Floats
    #: Clipped p(x)/q(x) for reference rows, and 0 for incoming rows.
    covariate_weights: Floats
    #: True for incoming rows that the reference does not cover.
    unsupported: Mask
    #: The weights that the rows carry, of mean 1 on each side.
    weights: Floats
    #: Each reference row's past period, and -1 for other rows. None without `time`.
    periods: Ints | None = None
    #: Each row's text columns as one string.
    texts: Numbers | None = None

    @classmethod
    def of(
        cls,
        domain: Domain,
        shift: Shift,
        samples: tuple[pd.DataFrame, pd.DataFrame],
        unsupported: Sequence[Mask],
        periods: Ints | None,
    ) -> FeatureFindings:
        """`unsupported` flags rows of both samples, and `periods` is in the reference's order."""
        table = domain.design.table
        is_reference, ratios, texts = ~table.is_incoming, np.zeros(table.rows), None
        ratios[is_reference] = clipped_weights(ratio_from_log(domain.log_ratio[is_reference]))
        is_flagged = np.logical_or.reduce([np.zeros(table.rows, dtype=bool), *unsupported])
        if periods is not None:
            periods = np.append(periods, np.full(table.incoming_rows, -1))[table.positions]
        if names := list(text_columns(table.columns)):
            texts = np.concatenate([joined_texts(side, names) for side in samples])[table.positions]
        return cls(
            table=table,
            shift=shift,
            log_ratio=domain.log_ratio,
            covariate_weights=ratios,
            unsupported=is_flagged[table.positions] & table.is_incoming,
            weights=np.ones(table.rows) if domain.weights is None else domain.weights,
            periods=periods,
            texts=texts,
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class LabelledRows:
    """The labelled reference rows and the incoming rows, in the table's order."""

    target: Target
    features: Features
    is_incoming: Mask
    #: Each row's position in the reference's sample followed by the batch's.
    positions: Ints
    #: Rows of one group, or copies of one row, share a cluster.
    cluster_ids: Ints
    #: Class numbers or NULL. Classes that the reference lacks are numbered after its own.
    codes: Ints
    #: A continuous target's values, NaN where unlabelled.
    outcomes: Floats | None
    #: The user's model: predicted class numbers or values, and probabilities.
    predictions: Numbers | None
    probabilities: Floats | None
    log_ratio: Floats
    covariate_weights: Floats
    unsupported: Mask
    periods: Ints | None
    texts: Numbers | None
    #: Rows left out because the user's model gave no output for them.
    unscored_rows: int
    #: The judged model may have learnt from the neighbours in time of the rows that it scored.
    knows_neighbours: bool

    @property
    def classes(self) -> int:
        return len(self.target.classes)

    @property
    def weights(self) -> Floats:
        return self.features.weights

    @cached_property
    def is_reference(self) -> Mask:
        return ~self.is_incoming

    @cached_property
    def is_labelled_incoming(self) -> Mask:
        return self.is_incoming & (self.codes != NULL)

    @cached_property
    def is_comparable(self) -> Mask:
        """Labelled incoming rows of a class, and in a region, that the reference has."""
        return self.is_labelled_incoming & (self.codes < self.classes) & ~self.unsupported

    @cached_property
    def sample(self) -> Sample:
        return Sample(self.codes, self.classes, self.is_incoming, self.cluster_ids, self.weights)

    def are_enough(self, chosen: Mask) -> bool:
        return (
            chosen.sum() >= LEAST_ROWS
            and effective_clusters(self.cluster_ids[chosen]) >= LEAST_CLUSTERS
        )

    def mean(self, values: Numbers, chosen: Mask) -> Floats:
        """The weighted mean over the chosen rows."""
        return normalised(self.weights[chosen]) @ values[chosen]

    def luck(self, rows: Ints) -> float:
        """The variance of a mean over these rows, if one row's is 1.

        The rows of a cluster are taken to be halfway between independent and all alike.
        """
        weights = normalised(self.weights[rows])
        return float(np.sqrt((weights @ weights) * variance(weights, self.cluster_ids[rows])))

    def value_losses(self, predictions: Floats) -> Floats:
        """Each row's absolute or squared error on a continuous target."""
        assert self.outcomes is not None
        return np.abs(self.outcomes - predictions) ** METRICS[self.target.metric].power

    def take(self, chosen: Mask) -> LabelledRows:
        rows = np.flatnonzero(chosen)
        every = {field.name: getattr(self, field.name) for field in fields(self)}
        per_row: dict[str, Any] = {
            name: a[rows] for name, a in every.items() if isinstance(a, np.ndarray)
        }
        return replace(self, features=self.features.take(rows), **per_row)


def labelled_rows(
    found: FeatureFindings,
    frames: tuple[pd.DataFrame, pd.DataFrame],
    target: Target,
    all_classes: Classes,
    options: Options,
) -> LabelledRows:
    """`all_classes` holds the target's classes, then those met only in the incoming batch."""
    table = found.table
    labels = [frame.get(target.name, pd.Series(np.nan, frame.index)) for frame in frames]
    codes = np.concatenate([all_classes.codes(side) for side in labels])
    outcomes = np.concatenate([numbers(side) for side in labels]) if target.is_continuous else None
    predictions = probabilities = None
    is_scored = np.ones(len(codes), dtype=bool)
    if options.prediction is not None:
        read = numbers if target.is_continuous else all_classes.codes
        predictions = np.concatenate([read(frame[options.prediction]) for frame in frames])
        is_scored &= ~np.isnan(predictions) if target.is_continuous else predictions != NULL
    if options.proba:
        probabilities = np.vstack([read_probabilities(frame, target, options) for frame in frames])
        is_scored &= ~np.isnan(probabilities[:, 0])

    most = max(_MAX_CELLS // max(len(table.columns), len(target.classes)) // 2, 2_000)
    is_usable = is_scored[table.positions] & (found.weights > 0)
    rows = _usable_rows(table.is_incoming, codes[table.positions], is_usable, most)
    in_input = table.positions[rows]
    features = Features.of_table(table, rows, found.weights[rows], options)
    periods = None if found.periods is None else found.periods[rows]
    if options.group is None:
        features = replace(features, periods=periods)
    return LabelledRows(
        target=target,
        features=features,
        positions=in_input,
        is_incoming=table.is_incoming[rows],
        cluster_ids=pd.factorize(table.cluster_ids[rows])[0],
        codes=codes[in_input],
        outcomes=None if outcomes is None else outcomes[in_input],
        predictions=None if predictions is None else predictions[in_input],
        probabilities=None if probabilities is None else probabilities[in_input],
        log_ratio=found.log_ratio[rows],
        covariate_weights=found.covariate_weights[rows],
        unsupported=found.unsupported[rows],
        periods=periods,
        texts=None if found.texts is None else found.texts[rows],
        knows_neighbours=options.group is not None
        or (len(options.label_columns) > 1 and options.prediction != CROSS_FITTED),
        unscored_rows=int((~is_scored).sum()),
    )


def folds_of(keys: Keys, periods: Ints | None, labelled: int) -> Ints:
    """Folds of whole periods, if any: neighbours in time would flatter a model."""
    count = _FOLDS if labelled < _MANY_ROWS else _FOLDS_OF_MANY_ROWS
    folds = fold_of(keys, count)
    return folds if periods is None else np.where(periods < 0, folds, periods % count)


def with_every_class(kept: Mask, candidates: Mask, codes: Ints) -> Mask:
    """The kept rows, with a candidate of each class that they lack."""
    rows = np.flatnonzero(candidates & ~np.isin(codes, codes[kept]))
    whole = kept.copy()
    whole[rows[np.unique(codes[rows], return_index=True)[1]]] = True
    return whole


def _usable_rows(is_incoming: Mask, codes: Ints, is_usable: Mask, most: int) -> Ints:
    """About `most` rows of each side at most, with a reference row of every class."""
    is_reference = is_usable & ~is_incoming & (codes != NULL)
    reference = with_every_class(thinned(is_reference, most), is_reference, codes)
    return np.flatnonzero(reference | thinned(is_usable & is_incoming, most))
