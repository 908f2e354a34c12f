"""Class shares of the incoming rows, by matching the mean of per-row scores.

If P(x given y) holds, the incoming mean of any score is the mixture of its class means on the
reference. The shares that solve this are unbiased however badly the scores are calibrated;
calibration only makes them more precise.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from shiftguard._core.arrays import Floats, Places
from shiftguard._core.linear import solve_ridge
from shiftguard._labels.inference import critical_value, normalised, standardised, sum_by, variance
from shiftguard._labels.sample import Sample

#: With a standard error past this, a 95% interval spans most of 0 to 1.
_UNIDENTIFIED_ERROR = 0.2
#: How far a share may be from the reference's before any data is seen.
_VAGUE_ERROR = 0.5
#: Scores that know nothing still set the classes apart by up to this many standard errors. Its
#: square is about the F statistic of 10 below which an instrument is commonly called weak.
_CHANCE_SEPARATION = 3.0
#: The prior on the shares is worth this many rows a class, spread as the reference's are. A flat
#: one would inflate every rare class that the scores cannot see. From the `priors` benchmark.
_IMAGINED_ROWS = 0.5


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
    """Shares from calibrated probabilities: EM, a moment step, then the posterior mode."""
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


def by_confusion(sample: Sample, predicted: Places) -> Shares:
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
    reference = sample.reference_shares
    means = sample.class_means(scores)
    gap = sample.means(scores)[-1] - reference @ means
    contrasts = means - means.mean(axis=0)
    identity = np.eye(sample.classes)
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
    estimates, centres, errors = _on_simplex(reference, precision, projection @ gap)
    values = estimates if shrink else shares
    reach = errors * critical_value(sample.freedom)
    return Shares(
        values=values,
        low=np.clip(centres - reach, 0, values),
        high=np.clip(centres + reach, values, 1),
        covariance=covariance,
        p_value=sample.p_value_of_gap(plain_scores, sample.is_reference, sample.is_incoming),
        identifiable=bool(np.maximum(values, reference) @ errors < _UNIDENTIFIED_ERROR),
        scores=scores,
        gain=covariance @ projection,
    )


def _on_simplex(reference: Floats, precision: Floats, pull: Floats) -> tuple[Floats, ...]:
    """The likeliest shares under a Dirichlet prior whose mode is the reference's shares.

    The log likelihood of a change d from `reference` is pull @ d - d @ precision @ d / 2. For its
    interval, each share also gets an estimate and a standard error without its own prior.
    """
    shares = reference
    imagined = _IMAGINED_ROWS * len(reference) * reference
    for _ in range(40):
        # Newton's method, given that the changes sum to 0.
        prior_slope = imagined / shares
        prior_curvature = imagined / shares**2
        free = np.linalg.inv(precision + np.diag(prior_curvature))
        total = free.sum(axis=1)
        covariance = free - np.outer(total, total) / total.sum()
        step = covariance @ (pull - precision @ (shares - reference) + prior_slope)
        # No step takes more than half of what a share has, so all stay above 0.
        shares = shares + step / max(1, 2 * (-step / shares).max())
        if np.abs(step).max() < 1e-12:
            break
    from_others = np.maximum(1 / covariance.diagonal() - prior_curvature, 1e-2)
    centres = shares - (prior_slope - prior_slope @ shares) / from_others
    return shares, centres.clip(0, 1), from_others**-0.5


def _separation(sample: Sample, scores: Floats) -> float:
    """By how many standard errors reference rows score higher for their own class."""
    parts = sample.parts(sample.is_reference)
    scores = scores[:, : sample.classes]
    products = (scores - parts @ scores) * (sample.is_class - sample.reference_shares)
    by_row = products.sum(axis=1)
    mean = parts @ by_row
    return float(standardised(mean, variance(parts * (by_row - mean), sample.cluster_ids)))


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
