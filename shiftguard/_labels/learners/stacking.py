"""Blend several models' scores into one calibrated prediction, cross-fitted by cluster."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from shiftguard._core.linear import fit_ridge
from shiftguard._labels.inference import Floats, Ints, Mask, normalised, thinned
from shiftguard._labels.learners.base_models import discriminant, forest, ridge
from shiftguard._labels.learners.features import Features

_FOLDS = 3
_FIT_CELLS = 60_000


def class_probabilities(
    features: Features, codes: Ints, learn: Mask, classes: int, given: Sequence[Floats] = ()
) -> Floats:
    """P(class given x) for every row, from a forest, a discriminant and any `given` models."""
    members = [
        forest(features, codes, learn, classes),
        discriminant(features, codes, learn, classes),
    ]
    return calibrated(features, [*members, *given], codes, learn)


def conditional_mean(
    features: Features, target: Floats, learn: Mask, given: Sequence[Floats] = ()
) -> Floats:
    """E[target given x] for every row, from a forest, an additive model and any `given` ones."""
    level, spread = target[learn].mean(), target[learn].std() or 1.0
    standard = (target - level) / spread
    members = [forest(features, standard, learn), ridge(features, standard, learn)]
    blend = np.column_stack([*members, *((model - level) / spread for model in given)])
    # With few rows the blend stays near the given model, or else near the plain average.
    start = np.eye(blend.shape[1])[-1] if given else np.full(2, 0.5)
    terms, fitted = np.column_stack([blend, np.ones(len(blend))]), blend @ start
    errors = np.where(learn, standard - fitted, 0)
    for held, taught in _folds(features, learn):
        fitted[held] += terms[held] @ fit_ridge(terms.T, errors, features.weights * taught, 1.0)
    return level + spread * fitted


def calibrated(features: Features, members: Sequence[Floats], codes: Ints, learn: Mask) -> Floats:
    """Recalibrate probabilities: slopes that all classes share, and a bias for each."""
    return softmax_blend(
        features, [term for member in members for term in bends(member)], codes, learn
    )


def bends(probabilities: Floats) -> list[Floats]:
    """Rising functions of a probability. The last tames scores such as naive Bayes's 1e-200."""
    tamed = -np.log1p(-np.log(np.clip(probabilities, 1e-300, 1.0)))
    return [probabilities, np.log(probabilities + 1e-2), np.log(probabilities + 1e-5), tamed]


def softmax_blend(features: Features, terms: Sequence[Floats], codes: Ints, learn: Mask) -> Floats:
    """Probabilities whose logits are a bias per class plus a weighted sum of `terms`."""
    classes = terms[0].shape[1]
    log_shares = np.log(np.bincount(codes[learn], features.weights[learn], classes) + 0.5)
    logits, fitted = np.tile(log_shares, (len(features), 1)), np.zeros(len(terms) + classes)
    for held, others in _folds(features, learn):
        chosen = np.flatnonzero(thinned(others, max(_FIT_CELLS // classes, 1_000)))
        taught = np.array([term[chosen].T for term in terms], dtype=np.float64)
        # The last fold's answer is close, so Newton's method needs a step or two from there.
        fitted = _fit_softmax(taught, codes[chosen], features.weights[chosen], log_shares, fitted)
        slopes, biases = np.split(fitted, [len(terms)])
        logits[held] += biases + sum(s * term[held] for s, term in zip(slopes, terms, strict=True))
    return normalised(np.exp(logits - logits.max(axis=1, keepdims=True)))


def _folds(features: Features, learn: Mask) -> Iterator[tuple[slice, Mask]]:
    """Per fold, its rows and the rows to learn from."""
    for held in features.folds(_FOLDS):
        others = learn.copy()
        others[held] = False
        yield held, others


def _fit_softmax(
    terms: Floats, codes: Ints, weights: Floats, offsets: Floats, start: Floats
) -> Floats:
    """Penalised maximum likelihood by Newton's method. `terms` is term by class by row."""
    count, classes, length = terms.shape
    flat = terms.reshape(count, -1)
    own = (codes, np.arange(length))
    seen = np.concatenate([terms[:, *own] @ weights, np.bincount(codes, weights, classes)])
    penalty = np.concatenate([np.full(count, 2.0), np.full(classes, 0.2)])

    def evaluate(slopes: Floats) -> tuple[float, Floats]:
        logits = (slopes[:count] @ flat).reshape(classes, -1)
        logits += (offsets + slopes[count:])[:, None]
        logits -= logits.max(axis=0)
        masses = np.exp(logits)
        totals = masses.sum(axis=0)
        loss = weights @ (np.log(totals) - logits[own]) + penalty @ slopes**2 / 2
        return float(loss), masses / totals

    slopes = start
    loss, fitted = evaluate(slopes)
    for _ in range(30):
        masses = fitted * weights
        weighted = terms * masses
        by_row = np.vstack([weighted.sum(axis=1), masses])
        by_class = weighted.sum(axis=2)
        second_moments = np.block([
            [weighted.reshape(count, -1) @ flat.T, by_class],
            [by_class.T, np.diag(masses.sum(axis=1))],
        ])  # fmt: skip
        gradient = by_row.sum(axis=1) - seen + penalty * slopes
        curvature = second_moments - (by_row / weights) @ by_row.T + np.diag(penalty)
        step = np.linalg.solve(curvature, gradient)
        if gradient @ step < 0.02:
            break
        while (trial := evaluate(slopes - step))[0] > loss and np.abs(step).max() > 1e-9:
            step /= 2
        slopes, (loss, fitted) = slopes - step, trial
    return slopes
