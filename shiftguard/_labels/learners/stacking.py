"""Blend the stand-in's two parts, and any other model's scores, into one calibrated prediction.

The blend is cross-fitted too. Assumes that the scores which it is given are out of fold.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import special

from shiftguard._core.arrays import Floats, Mask, Places
from shiftguard._core.linear import Reals, cross_fit_ridge, fit_by_newton
from shiftguard._labels.learners.features import Features, folds_of
from shiftguard._labels.learners.stand_in import StandIn
from shiftguard._shift.counting import thinned

#: Rows times classes that one fit of the blend reads. It has few slopes, so that is plenty.
_FIT_CELLS = 30_000
#: Ridge penalties on a member's slope and on a class's bias.
_SLOPE_PENALTY, _BIAS_PENALTY = 2.0, 0.2
#: In nats: a fall in the whole log loss that is too small to pursue.
_TOLERANCE = 0.1


def class_members(features: Features, codes: Places, learn: Mask, classes: int) -> list[Floats]:
    """P(class given x) for every row, from the forest and from the linear model."""
    model = StandIn(features, codes, codes[:, None] == np.arange(classes))
    # Cross-fitted scores that know nothing lean away from their own fold's labels. A blend would
    # turn them round, and so read those labels.
    centred = model.targets[learn] - model.targets[learn].mean(axis=0)
    members = model.by_forest(learn), model.by_linear_model(learn)
    return [scores * (np.vdot(centred, scores[learn]) > 0) for scores in members]


def conditional_mean(
    features: Features, target: Floats, learn: Mask, given: Sequence[Floats] = (), effort: float = 1
) -> Floats:
    """E[target given x] for every row. `effort` scales the number of trees."""
    level = target[learn].mean()
    spread = target[learn].std() or 1.0
    standard = (target - level) / spread
    model = StandIn(features, standard, standard[:, None])
    others = [(predictions - level) / spread for predictions in given]
    members = np.column_stack(
        [model.by_forest(learn, effort), model.by_linear_model(learn), *others]
    )
    # With few rows the blend stays near the last given model, or else near the plain average.
    fitted = members[:, -1].copy() if given else members.mean(axis=1)
    terms = np.column_stack([members, np.ones(len(members))])
    errors = np.where(learn, standard - fitted, 0)
    folds = folds_of(features.keys, features.periods, learn.sum())
    fitted += cross_fit_ridge(terms.T, errors, features.weights * learn, 1.0, folds)
    return level + spread * fitted


def calibrated(features: Features, members: Sequence[Floats], codes: Places, learn: Mask) -> Floats:
    """Recalibrate probabilities: slopes that all classes share, and a bias for each."""
    terms = [term for member in members for term in bends(member)]
    return softmax_blend(features, terms, codes, learn)


def bends(probabilities: Floats) -> list[Floats]:
    """Rising functions of a probability. The last tames scores such as naive Bayes's 1e-200."""
    tamed = -np.log1p(-np.log(np.clip(probabilities, 1e-300, 1.0)))
    return [probabilities, np.log(probabilities + 1e-2), np.log(probabilities + 1e-5), tamed]


def softmax_blend(
    features: Features, terms: Sequence[Floats], codes: Places, learn: Mask
) -> Floats:
    """Probabilities whose logits are a bias per class plus a weighted sum of `terms`."""
    stacked = np.array([term.T for term in terms])
    classes = terms[0].shape[1]
    log_shares = np.log(np.bincount(codes[learn], features.weights[learn], classes) + 0.5)
    logits = np.zeros(stacked.shape[1:])
    slopes = np.zeros(len(terms) + classes)
    for held, taught in features.folds(learn):
        rows = np.flatnonzero(thinned(taught, max(_FIT_CELLS // classes, 1_000)))
        sample = stacked.take(rows, axis=2), codes[rows], features.weights[rows]
        # The last fold's answer is close, so Newton's method needs a step or two from there.
        slopes = _fit_softmax(*sample, log_shares, slopes)
        logits[:, held] = _logits(stacked.take(held, axis=2), log_shares, slopes)
    return np.ascontiguousarray(special.softmax(logits, axis=0).T)


def _logits(terms: Floats, offsets: Floats, slopes: Floats) -> Floats:
    """`terms` is term by class by row. `slopes` holds one for each term, then each class's bias."""
    count = len(terms)
    return np.tensordot(slopes[:count], terms, 1) + (offsets + slopes[count:])[:, None]


def _fit_softmax(
    terms: Floats, codes: Places, weights: Floats, offsets: Floats, start: Floats
) -> Floats:
    count, classes, length = terms.shape
    own = (codes, np.arange(length))
    seen = np.concatenate([terms[:, *own] @ weights, np.bincount(codes, weights, classes)])

    def loss_of(slopes: Floats) -> tuple[float, Reals]:
        logs = special.log_softmax(_logits(terms, offsets, slopes), axis=0)
        return -weights @ logs[own], np.exp(logs)

    def derivatives_of(fitted: Reals) -> tuple[Reals, Reals]:
        masses = fitted * weights
        weighted = terms * masses
        by_row = np.vstack([weighted.sum(axis=1), masses])
        by_class = weighted.sum(axis=2)
        second_moments = np.block([
            [weighted.reshape(count, -1) @ terms.reshape(count, -1).T, by_class],
            [by_class.T, np.diag(masses.sum(axis=1))],
        ])  # fmt: skip
        return seen - by_row.sum(axis=1), second_moments - (by_row / weights) @ by_row.T

    penalty = np.repeat([_SLOPE_PENALTY, _BIAS_PENALTY], [count, classes])
    return fit_by_newton(loss_of, derivatives_of, start, penalty, _TOLERANCE)
