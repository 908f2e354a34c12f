"""Whether the model's outputs moved further than the features can account for.

A fixed model is a function of the features, so its outputs move only as far as they do. A larger
move means a fault in the scoring: another model, swapped classes, or rows joined in a wrong order.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from shiftguard._core.arrays import Floats
from shiftguard._core.options import Options
from shiftguard._core.phrases import listed
from shiftguard._core.results.verdict import Reason
from shiftguard._labels.inference import distance_of
from shiftguard._labels.labelled import LabelledRows
from shiftguard._labels.learners.features import standard_scores
from shiftguard._labels.models import Models

#: In standard deviations. Room for out-of-fold outputs on one side and a refitted model's on the
#: other. It is the size that Cohen calls small.
_LEAST_MOVE = 0.2
#: A block under any policy needs firmer evidence than the default alpha asks for.
_ALPHA = 1e-3


def moved_outputs(
    data: LabelledRows, models: Models, shift_auc: float, options: Options
) -> Reason | None:
    if not models.is_users or (data.is_incoming & ~data.unsupported).sum() < 2:
        return None
    outputs: dict[tuple[str, ...], Floats] = {}
    if data.predictions is not None:
        is_predicted = data.predictions[:, None] == np.arange(data.classes)
        outputs[str(options.prediction),] = data.as_numbers(is_predicted, data.predictions)
    if data.probabilities is not None and options.proba:
        outputs[*options.proba.values(),] = data.as_numbers(data.probabilities, None)

    move = partial(_move, data, is_memorised=models.looks_memorised)
    ours = data.as_numbers(*models.stand_in)
    moves = {columns: max(map(move, theirs.T, ours.T)) for columns, theirs in outputs.items()}
    limit = _LEAST_MOVE + distance_of(shift_auc)
    names = tuple(name for columns, size in moves.items() if size > limit for name in columns)
    if not names:
        return None
    message = (
        f"The model's outputs in {listed(names)} changed by more than the features can account "
        "for: rows like the reference's now get other outputs."
    )
    return Reason("predictions_moved", message, max(moves.values()), limit, columns=names)


def _move(data: LabelledRows, theirs: Floats, ours: Floats, is_memorised: bool) -> float:
    """The larger significant move: of the output's mean, or of its agreement with the stand-in.

    The second shows an inverted or shuffled output, whose distribution may be unchanged.
    """
    # Reference rows stand for the batch, so that a shift in the features is taken out twice over.
    sides = data.covariate_weights, data.is_incoming & ~data.unsupported
    before, after = map(data.parts, sides)
    theirs, ours = (_in_deviations(standard_scores(s), before) for s in (theirs, ours))
    summaries = np.column_stack([theirs, theirs * ours])
    agreement = float(before @ summaries[:, 1])
    moves = (after - before) @ summaries
    # On rows that it has memorised a model repeats the labels, so only a fall in agreement counts.
    moves = np.array([0, -moves[1]]) if is_memorised else np.abs(moves)
    is_clear = [data.p_value_of_gap(each[:, None], *sides) < _ALPHA for each in summaries.T]
    # A model may read what the features lack. Only the part that follows them is held to them.
    return float((moves * is_clear).max() * abs(agreement))


def _in_deviations(scores: Floats, weights: Floats) -> Floats:
    centred = scores - weights @ scores
    return centred / np.sqrt(weights @ centred**2 + 1e-12)
