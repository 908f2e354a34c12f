"""Class shares of the incoming rows, by matching the mean of per-row scores.

If P(x given y) holds, the incoming mean of any score is the mixture of its class means on the
reference. The shares that solve this are unbiased however badly the scores are calibrated;
calibration only makes them more precise.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import optimize

from shiftguard._core.linear import solve_ridge
from shiftguard._labels.inference import (
    Floats,
    Ints,
    Mask,
    critical_value,
    degrees_of_freedom,
    normalised,
    p_value_of_equal_means,
    standardised,
    sum_by,
    variance,
)
from shiftguard._labels.shares.simplex import posterior

#: With a standard error past this, a 95% interval spans most of 0 to 1.
_UNIDENTIFIED_ERROR = 0.2
#: How far a share may be from the reference's before any data is seen.
_VAGUE_ERROR = 0.5
#: Scores that know nothing still set the classes apart by up to this many standard errors. Its
#: square is about the F statistic of 10 below which an instrument is commonly called weak.
_CHANCE_SEPARATION = 3.0


@dataclass(frozen=True, eq=False)
class Sample:
    """Labelled reference rows and incoming rows. Every class has a reference row."""

    #: Class numbers. Those of incoming rows are not read.
    codes: Ints
    classes: int
    is_incoming: Mask
    cluster_ids: Ints
    weights: Floats

    @cached_property
    def _groups(self) -> Ints:
        """The reference's classes, then the incoming rows as one more."""
        return np.where(self.is_incoming, self.classes, self.codes)

    @cached_property
    def _masses(self) -> Floats:
        return sum_by(self._groups, self.weights, self.classes + 1)

    @cached_property
    def sizes(self) -> Floats:
        """How many rows of equal weight each class, and last the incoming batch, is worth."""
        return self._masses**2 / np.bincount(self._groups, self.weights**2, self.classes + 1)

    @property
    def masses(self) -> Floats:
        return self._masses[:-1]

    @property
    def reference_shares(self) -> Floats:
        return self.masses / self.masses.sum()

    def means(self, values: Floats) -> Floats:
        """By column, each class's mean on the reference, and last the incoming mean."""
        parts = self.weights / self._masses[self._groups]
        return sum_by(self._groups, values, self.classes + 1, parts)

    def class_means(self, values: np.ndarray) -> Floats:
        return self.means(values)[:-1]

    def influence(self, values: Floats, shares: Floats) -> Floats:
        """Each row's part in the error of: incoming mean less the mixture of class means."""
        unbiased = np.sqrt(self.sizes / np.maximum(self.sizes - 1, 1))
        by_group = np.append(-shares, 1.0) * unbiased / self._masses
        centred = values - self.means(values).take(self._groups, axis=0)
        return centred * (by_group[self._groups] * self.weights)[:, None]


@dataclass(frozen=True, eq=False, kw_only=True)
class Shares:
    values: Floats
    low: Floats
    high: Floats
    covariance: Floats
    p_value: float
    identifiable: bool
    #: Per row, the scores whose means were matched.
    scores: Floats
    #: How the shares answer to a change in the scores' mean: classes by scores.
    gain: Floats

    def reaching(self, low: Floats, high: Floats) -> Shares:
        """With intervals that hold these too."""
        return replace(self, low=np.minimum(self.low, low), high=np.maximum(self.high, high))


def by_em(sample: Sample, probabilities: Floats) -> Shares:
    """Shares from calibrated probabilities: EM, a moment step, then the posterior median."""
    reference, incoming = sample.reference_shares, sample.is_incoming
    likelihoods = probabilities / reference
    shares, in_batch = reference, likelihoods[incoming]
    weights = normalised(sample.weights[incoming])
    for _ in range(30):
        row_likelihoods = in_batch @ shares
        shares = shares * ((weights / row_likelihoods) @ in_batch)
    # Posteriors at these priors give the least variance, counting both sides' sampling error.
    shares = 0.9 * shares + 0.1 * reference
    scores = normalised(likelihoods * (shares / sample.sizes[-1] + shares**2 / sample.sizes[:-1]))
    return _matched(sample, scores, shares, probabilities, shrink=True)


def by_confusion(sample: Sample, predicted: Ints) -> Shares:
    """Shares that solve the confusion matrix on the simplex. True labels give plain counts."""
    scores = np.eye(max(sample.classes, predicted.max() + 1))[predicted]
    # A heavy row of ones holds the sum at 1; a light pull to the reference settles ties.
    system = [sample.class_means(scores).T, np.full(sample.classes, 1e3)]
    wanted = [sample.means(scores)[-1], [1e3]]
    system.append(1e-7 * np.eye(sample.classes))
    wanted.append(1e-7 * sample.reference_shares)
    shares, _ = optimize.nnls(np.vstack(system), np.concatenate(wanted))
    return _matched(sample, scores, np.round(normalised(shares), 12), scores, shrink=False)


def _matched(
    sample: Sample, scores: Floats, shares: Floats, plain_scores: Floats, *, shrink: bool
) -> Shares:
    """`plain_scores` owe nothing to the incoming rows, so they can test for no change."""
    reference, means = sample.reference_shares, sample.class_means(scores)
    gap = sample.means(scores)[-1] - reference @ means
    contrasts, identity = means - means.mean(axis=0), np.eye(sample.classes)
    uncertainty = np.zeros(sample.classes)
    # The confusion matrix can use scores that point the wrong way. Calibrated ones do so by chance.
    separation = _separation(sample, scores)
    separation = max(separation if shrink else abs(separation), _CHANCE_SEPARATION)
    # Scores get credit only for the separation that they have beyond chance.
    credit = 1 - (_CHANCE_SEPARATION / separation) ** 2
    # The noise grows with the shares, so the second pass allows for their being larger.
    for _ in range(2):
        noise = _noise(sample, scores, means, np.sqrt(shares**2 + uncertainty))
        projection = credit * contrasts @ np.linalg.pinv(noise, rcond=1e-10, hermitian=True)
        precision = projection @ contrasts.T
        covariance = solve_ridge(precision, identity - 1 / sample.classes, _VAGUE_ERROR**-2)
        uncertainty = np.maximum(covariance.diagonal(), 0)
    estimates, centres, errors = posterior(reference, precision, projection @ gap)
    values = estimates if shrink else shares
    reach = errors * critical_value(degrees_of_freedom(sample.cluster_ids, sample.is_incoming))
    centres = np.clip(centres, 0, 1)
    return Shares(
        values=values,
        low=np.clip(centres - reach, 0, values),
        high=np.clip(centres + reach, values, 1),
        covariance=covariance,
        p_value=p_value_of_equal_means(
            plain_scores, sample.is_incoming, sample.cluster_ids, sample.weights
        ),
        identifiable=bool(np.maximum(values, reference) @ errors < _UNIDENTIFIED_ERROR),
        scores=scores,
        gain=covariance @ projection,
    )


def _separation(sample: Sample, scores: Floats) -> float:
    """By how many standard errors reference rows score higher for their own class."""
    is_reference = ~sample.is_incoming
    weights, codes = normalised(sample.weights[is_reference]), sample.codes[is_reference]
    centred = scores[is_reference, : sample.classes]
    centred = centred - weights @ centred
    terms = centred[np.arange(len(codes)), codes] - centred @ sample.reference_shares
    spread = variance(weights * (terms - weights @ terms), sample.cluster_ids[is_reference])
    return float(standardised(weights @ terms, spread))


def _noise(sample: Sample, scores: Floats, means: Floats, shares: Floats) -> Floats:
    """Covariance of the gap between the incoming mean and the mixture of class means."""
    by_cluster = sum_by(sample.cluster_ids, sample.influence(scores, shares))
    # As in Agresti and Coull's interval, a few imagined rows keep a class that is rare, or was
    # never mistaken, from looking certain: of each class among the incoming rows, and of no
    # particular class within each of the reference's.
    class_error = (shares / sample.sizes[:-1]) ** 2
    apart = means - sample.means(scores)[-1]
    imagined = (apart.T * (2 / sample.sizes[-1] ** 2 + class_error)) @ apart
    centred = means - means.mean(axis=0)
    imagined += class_error.sum() * centred.T @ centred / sample.classes
    return by_cluster.T @ by_cluster + imagined + 1e-18 * np.eye(scores.shape[1])
