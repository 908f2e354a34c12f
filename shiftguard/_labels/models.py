"""What the reference teaches about the target, as scores for the rows of both batches.

The stand-in is cross-fitted. The user's outputs are assumed to be out of fold on the reference, and
`looks_memorised` says where they plainly are not.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from shiftguard._core.arrays import Floats
from shiftguard._labels.inference import trimmed
from shiftguard._labels.labelled import LabelledRows
from shiftguard._labels.learners.features import mid_ranks
from shiftguard._labels.learners.stacking import (
    calibrated,
    class_members,
    conditional_mean,
    softmax_blend,
)
from shiftguard._labels.learners.text_scores import text_means
from shiftguard._labels.metrics import Outputs
from shiftguard._shift.counting import middles

#: Turns a text model's scores between 0 and 1 into rough logits, which the blend then calibrates.
_SHARPNESS = 8


@dataclass(frozen=True, eq=False)
class Models:
    #: Cross-fitted from the features alone, so it is honest even if the user's model is not.
    stand_in: Outputs
    #: Calibrated probabilities that also draw on the user's model, where there is one.
    posteriors: Floats
    #: The model whose performance is reported: the user's, or else the stand-in itself.
    judged: Outputs
    #: For a continuous target, the judged model's loss that x leads one to expect.
    expected_losses: Floats | None = None
    #: The user's model fits the reference far better than a cross-fitted one can.
    looks_memorised: bool = False

    @property
    def is_users(self) -> bool:
        return self.judged is not self.stand_in


def fit_models(data: LabelledRows) -> Models:
    return _of_classes(data) if data.outcomes is None else _of_values(data, data.outcomes)


def _of_classes(data: LabelledRows) -> Models:
    features, codes, learn = data.features, data.codes, data.is_reference
    members = class_members(features, codes, learn, data.classes)
    if data.texts is not None:
        by_text = text_means(data.texts, data.is_class, learn, features.keys)
        members.append(special.softmax(_SHARPNESS * by_text, axis=1))
    blend = calibrated(features, members, codes, learn)
    stand_in = Outputs(blend, blend.argmax(axis=1))
    predictions, probabilities = data.predictions, data.probabilities
    if probabilities is None:
        if predictions is None:
            return Models(stand_in, blend, stand_in)
        probabilities = (predictions[:, None] == np.arange(data.classes)).astype(float)
    judged = Outputs(probabilities, probabilities.argmax(1) if predictions is None else predictions)
    posteriors = calibrated(features, [*members, probabilities], codes, learn)
    theirs, ours = ((model.predictions != codes)[learn].sum() for model in (judged, stand_in))
    # An honest model hardly ever makes a quarter of the stand-in's mistakes, if those are many.
    return Models(stand_in, posteriors, judged, looks_memorised=ours >= 20 and theirs < ours / 4)


def _of_values(data: LabelledRows, outcomes: Floats) -> Models:
    learn, predictions = data.is_reference, data.predictions
    taught = trimmed(np.where(learn, outcomes, np.nan))
    given = []
    if data.texts is not None:
        given.append(text_means(data.texts, taught[:, None], learn, data.features.keys)[:, 0])
    means = conditional_mean(data.features, taught, learn, given)
    stand_in = Outputs(_bin_probabilities(data, [means]), means)
    if predictions is None:
        return Models(stand_in, stand_in.probabilities, stand_in, _expected_losses(data, [means]))
    posteriors = _bin_probabilities(data, [means, predictions])
    losses = _expected_losses(data, [predictions, np.abs(predictions - means)])
    theirs, ours = (np.abs(model - outcomes)[learn].mean() for model in (predictions, means))
    return Models(stand_in, posteriors, Outputs(posteriors, predictions), losses, theirs < ours / 2)


def _expected_losses(data: LabelledRows, hints: list[Floats]) -> Floats:
    """`hints` holds the judged predictions, then anything else that may foretell their loss."""
    losses = trimmed(np.where(data.is_reference, data.value_losses(hints[0]), np.nan))
    features = data.features.with_columns(np.column_stack(hints))
    # Only the mean over many rows is used, so half of the trees are enough.
    return np.maximum(conditional_mean(features, losses, data.is_reference, effort=0.5), 0)


def _bin_probabilities(data: LabelledRows, predictions: list[Floats]) -> Floats:
    """A bin is the likelier, the nearer its middle is to a predicted value, in rank and in size."""
    terms = []
    for values in predictions:
        standard = trimmed((values - np.median(values)) / (trimmed(values).std() or 1.0))
        in_rank = np.abs(mid_ranks(values)[:, None] - middles(data.reference_shares))
        in_size = np.abs(standard[:, None] - data.class_means(standard))
        # The factors bring the terms to one scale, so that the penalty treats them alike.
        terms += [10 * in_rank, 10 * in_rank**2, 3 * in_size, in_size**2]
    return softmax_blend(data.features, terms, data.codes, data.is_reference)
