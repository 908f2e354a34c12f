"""Whether the model's outputs moved further than the features can account for.

A fixed model is a function of the features, so its outputs move only as far as they do. A larger
move means a fault in the scoring: another model, swapped classes, or rows joined in a wrong order.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy import special

from shiftguard._core.options import Options
from shiftguard._core.phrases import listed
from shiftguard._core.results.verdict import Reason
from shiftguard._labels.inference import Floats, normalised, p_value_of_equal_means
from shiftguard._labels.labelled import LabelledRows
from shiftguard._labels.learners.features import standard_scores
from shiftguard._labels.models import Models

#: In standard deviations. Room for out-of-fold outputs on one side and a refitted model's on the
#: other. It is the size that Cohen calls small.
_LEAST_MOVE = 0.2
#: A block under any policy needs firmer evidence than the default alpha asks for.
_ALPHA = 1e-3
_MOST_CLASSES = 10


def moved_outputs(
    data: LabelledRows, models: Models, shift_auc: float, options: Options
) -> Reason | None:
    # As far as two normal samples with this AUC lie apart, in standard deviations.
    features_moved = np.sqrt(2) * special.ndtri(np.clip(shift_auc, 0.5, 1 - 1e-9))
    # Reference rows stand for the batch, so that a shift in the features is taken out twice over.
    weights = data.weights * np.where(data.is_incoming, 1, data.covariate_weights)
    weights = weights * ~data.unsupported
    if np.count_nonzero(weights[data.is_incoming]) < 2:
        return None
    moved: dict[tuple[str, ...], float] = {}
    for columns, theirs, ours in _pairs(data, models, options):
        move = _move(data, weights, theirs, ours, is_memorised=models.looks_memorised)
        if move > _LEAST_MOVE + features_moved:
            moved[columns] = max(move, moved.get(columns, 0.0))
    if not moved:
        return None
    names = tuple(name for columns in moved for name in columns)
    message = (
        f"The model's outputs in {listed(names)} changed by more than the features can account "
        "for: rows like the reference's now get other outputs."
    )
    limit = float(_LEAST_MOVE + features_moved)
    return Reason("predictions_moved", message, max(moved.values()), limit, columns=names)


def _pairs(
    data: LabelledRows, models: Models, options: Options
) -> Iterator[tuple[tuple[str, ...], Floats, Floats]]:
    """Columns, one output of the user's model, and the stand-in's view of the same thing."""
    ours = models.stand_in
    if data.outcomes is not None:
        if data.predictions is not None:
            yield (str(options.prediction),), data.predictions, ours.predictions
        return
    commonest = np.argsort(-data.sample.masses, kind="stable")
    for label in commonest[: min(data.classes - 1, _MOST_CLASSES)]:
        chances = ours.probabilities[:, label]
        if data.predictions is not None:
            yield (str(options.prediction),), (data.predictions == label).astype(float), chances
        if data.probabilities is not None and options.proba:
            yield tuple(options.proba.values()), data.probabilities[:, label], chances


def _move(
    data: LabelledRows, weights: Floats, theirs: Floats, ours: Floats, *, is_memorised: bool
) -> float:
    """The larger significant move: of the output's mean, or of its agreement with the stand-in.

    The second shows an inverted or shuffled output, whose distribution may be unchanged.
    """
    before, after = (normalised(weights * side) for side in (data.is_reference, data.is_incoming))
    theirs, ours = (_in_deviations(standard_scores(s), before) for s in (theirs, ours))
    summaries = np.column_stack([theirs, theirs * ours])
    agreement = float(before @ summaries[:, 1])
    moves = (after - before) @ summaries
    # On rows that it has memorised a model repeats the labels, so only a fall in agreement counts.
    moves = np.array([0, -moves[1]]) if is_memorised else np.abs(moves)
    is_clear = [
        p_value_of_equal_means(summary[:, None], data.is_incoming, data.cluster_ids, weights)
        < _ALPHA
        for summary in summaries.T
    ]
    # A model may read what the features lack. Only the part that follows them is held to them.
    return float((moves * is_clear).max() * abs(agreement))


def _in_deviations(scores: Floats, weights: Floats) -> Floats:
    centred = scores - weights @ scores
    return centred / np.sqrt(weights @ centred**2 + 1e-12)
