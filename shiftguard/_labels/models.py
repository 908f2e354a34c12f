"""What the reference teaches about the target, as scores for the rows of both batches."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from shiftguard._labels.inference import Floats, Ints, Mask, Numbers
from shiftguard._labels.labelled import LabelledRows
from shiftguard._labels.learners.base_models import discriminant, forest
from shiftguard._labels.learners.features import mid_ranks
from shiftguard._labels.learners.stacking import calibrated, conditional_mean, softmax_blend
from shiftguard._labels.learners.text_scores import text_means, text_probabilities
from shiftguard._table.values.hashing import mix


@dataclass(frozen=True, eq=False)
class Scores:
    #: Of each class, or of each bin of a continuous target.
    probabilities: Floats
    #: The class number or the value that is predicted.
    predictions: Numbers

    def take(self, chosen: Mask) -> Scores:
        return Scores(self.probabilities[chosen], self.predictions[chosen])


@dataclass(frozen=True, eq=False)
class Models:
    #: Cross-fitted from the features alone, so it is honest even if the user's model is not.
    stand_in: Scores
    #: Calibrated probabilities that also draw on the user's model, where there is one.
    posteriors: Floats
    #: The model whose performance is reported.
    judged: Scores
    #: For a continuous target, the judged model's loss that x leads one to expect.
    expected_losses: Floats | None = None
    is_users: bool = False
    #: The user's model fits the reference far better than a cross-fitted one can.
    looks_memorised: bool = False

    def take(self, chosen: Mask) -> Models:
        losses = self.expected_losses
        return replace(
            self,
            stand_in=self.stand_in.take(chosen),
            posteriors=self.posteriors[chosen],
            judged=self.judged.take(chosen),
            expected_losses=None if losses is None else losses[chosen],
        )


def fit_models(data: LabelledRows) -> Models:
    return _of_classes(data) if data.outcomes is None else _of_values(data, data.outcomes)


def _of_classes(data: LabelledRows) -> Models:
    features, codes, learn = data.features, data.codes, data.is_reference
    members = [fit(features, codes, learn, data.classes) for fit in (forest, discriminant)]
    if data.texts is not None:
        members.append(
            text_probabilities(data.texts, codes, learn, _text_folds(data), data.classes)
        )
    blend = calibrated(features, members, codes, learn)
    stand_in = Scores(blend, blend.argmax(axis=1))
    predictions, probabilities = data.predictions, data.probabilities
    if probabilities is None:
        if predictions is None:
            return Models(stand_in, blend, stand_in)
        probabilities = (predictions[:, None] == np.arange(data.classes)).astype(float)
    judged = Scores(probabilities, probabilities.argmax(1) if predictions is None else predictions)
    posteriors = calibrated(features, [*members, probabilities], codes, learn)
    theirs, ours = ((m.predictions != codes)[learn].sum() for m in (judged, stand_in))
    is_memorised = bool(ours >= 20 and theirs < ours / 4)
    return Models(stand_in, posteriors, judged, is_users=True, looks_memorised=is_memorised)


def _of_values(data: LabelledRows, outcomes: Floats) -> Models:
    learn, predictions = data.is_reference, data.predictions
    taught, given = trimmed(np.where(learn, outcomes, np.nan)), []
    if data.texts is not None:
        given.append(text_means(data.texts, taught[:, None], learn, _text_folds(data))[:, 0])
    means = conditional_mean(data.features, taught, learn, given)
    stand_in = Scores(_bin_probabilities(data, [means]), means)
    if predictions is None:
        return Models(stand_in, stand_in.probabilities, stand_in, _expected_losses(data, [means]))
    posteriors = _bin_probabilities(data, [means, predictions])
    losses = _expected_losses(data, [predictions, np.abs(predictions - means)])
    theirs, ours = (np.abs(m - outcomes)[learn].mean() for m in (predictions, means))
    judged, is_memorised = Scores(posteriors, predictions), bool(theirs < ours / 2)
    return Models(stand_in, posteriors, judged, losses, is_users=True, looks_memorised=is_memorised)


def _text_folds(data: LabelledRows) -> Ints:
    """Folds that are spread over the rows, since a text model learns from the first rows only."""
    return (mix(data.features.keys, 1) % np.uint64(5)).astype(np.intp)


def _expected_losses(data: LabelledRows, hints: list[Floats]) -> Floats:
    """`hints` holds the judged predictions, then anything else that may foretell their loss."""
    losses = trimmed(np.where(data.is_reference, data.value_losses(hints[0]), np.nan))
    features = data.features.with_columns(np.column_stack(hints))
    # Only the mean over many rows is used, so half of the trees are enough.
    features = replace(features, effort=features.effort / 2)
    return np.maximum(conditional_mean(features, losses, data.is_reference), 0)


def trimmed(values: Floats) -> Floats:
    """Wild values pulled in, so that a few rows cannot decide a fit."""
    low, high = np.nanquantile(values, [0.005, 0.995])
    return np.clip(values, low - (high - low), high + (high - low)) if high > low else values


def _bin_probabilities(data: LabelledRows, predictions: list[Floats]) -> Floats:
    """A bin is the likelier, the nearer its middle is to a predicted value."""
    sample, terms = data.sample, []
    shares = sample.reference_shares
    for values in predictions:
        ranks = mid_ranks(values)
        standard = trimmed((values - np.median(values)) / (trimmed(values).std() or 1.0))
        distances = np.abs(ranks[:, None] - (np.cumsum(shares) - shares / 2))
        apart = np.abs(standard[:, None] - sample.class_means(standard[:, None]).T)
        terms += [10 * distances, 10 * distances**2, 3 * apart, apart**2]
    return softmax_blend(data.features, terms, data.codes, data.is_reference)
