"""Two quick learners that score every row without having seen its cluster.

Rows on both sides are scored in the same way, so that scores can be compared across them.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special
from sklearn import config_context
from sklearn.tree import ExtraTreeClassifier, ExtraTreeRegressor

from shiftguard._core.linear import solve_ridge
from shiftguard._core.threads import map_threads
from shiftguard._labels.inference import Floats, Ints, Keys, Mask, Numbers, Singles, thinned
from shiftguard._labels.learners.features import Features
from shiftguard._table.values.hashing import mix

#: The limits on rows and terms bound the time on large tables.
_TREE_ROWS = 10_000
_LINEAR_ROWS = 25_000
_LINEAR_TERMS = 400
#: Trees are added until the forest has learnt from about this many rows in all.
_FOREST_ROWS = 120_000
#: The least and the most pairs of trees.
_PAIRS = 12, 24
#: On fewer rows, threads only take turns at the interpreter.
_THREADED_ROWS = 6_000
_FOLDS = 5


def forest(features: Features, target: Numbers, learn: Mask, classes: int = 0) -> Floats:
    """Mean predictions of extremely randomised trees; with `classes`, class probabilities.

    Trees come in pairs that split the clusters between them, and each scores the other's half.
    Without `classes`, `target` must hold standard scores.
    """
    pairs = round(features.effort * np.clip(_FOREST_ROWS // learn.sum(), *_PAIRS))
    ranks, bits = np.ascontiguousarray(features.ranks.T), mix(features.keys, 10)
    columns = ranks.shape[1]
    tried = min(max(round(columns * (0.4 if classes else 0.6)), min(columns, 2)), 40)
    # On a grid, so that the processor's rounding cannot decide between two equal splits.
    grid = np.rint(target * 1024) / 1024
    weights = np.maximum(np.rint(features.weights * 1024), 1) if np.ptp(features.weights) else None

    def fit_pair(pair: int) -> Singles:
        half = _half(features, bits, learn, pair)
        scores = np.zeros((len(ranks), classes if classes > 2 else 1), dtype=np.float32)
        random = np.random.RandomState((features.seed + pair) % 2**32)
        for seen in (half, ~half):
            chosen = np.flatnonzero(thinned(learn & seen, _TREE_ROWS, start=pair / pairs))
            if not len(chosen):
                chosen = np.flatnonzero(learn)[:1]
            # For two classes a regression on 0 and 1 makes the same splits, in less time.
            tree = (ExtraTreeClassifier if classes > 2 else ExtraTreeRegressor)(
                min_samples_split=8, max_features=tried, random_state=random
            )
            outputs, taught = np.zeros(1, dtype=np.intp), grid[chosen]
            if classes > 2:
                outputs, taught = np.unique(taught.astype(np.intp), return_inverse=True)
            if 2 * len(outputs) > len(chosen):
                # scikit-learn would warn that so many classes look like a regression.
                chosen, taught = np.tile(chosen, 2), np.tile(taught, 2)
            carried = None if weights is None else weights[chosen]
            with config_context(skip_parameter_validation=True):
                tree.fit(
                    ranks.take(chosen, axis=0),
                    taught.astype(np.float64),
                    carried,
                    check_input=False,
                )
            leaves = np.zeros((tree.tree_.node_count, scores.shape[1]), dtype=np.float32)
            leaves[:, outputs] = tree.tree_.value[:, 0]
            held = np.flatnonzero(~seen)
            scores[held] = leaves.take(tree.tree_.apply(ranks.take(held, axis=0)), axis=0)
        return scores

    threads = features.threads if len(ranks) >= _THREADED_ROWS else 1
    total = np.zeros((len(ranks), classes if classes > 2 else 1))
    for first in range(0, pairs, threads):
        for scores in map_threads(fit_pair, range(pairs)[first : first + threads], threads):
            total += scores
    if classes == 2:
        return np.hstack([pairs - total, total]) / pairs
    return total / pairs if classes else total[:, 0] / pairs


def _half(features: Features, bits: Keys, learn: Mask, pair: int) -> Mask:
    """A random half of the clusters, or of the past periods where those are learnt from."""
    half = (bits >> np.uint64(pair) & np.uint64(1)).astype(bool)
    if (periods := features.periods) is None or periods[learn].max() < 0:
        return half
    present = np.unique(periods[learn & (periods >= 0)])
    drawn = np.random.default_rng([features.seed % 2**32, pair]).permutation(present)[::2]
    return np.where(periods < 0, half, np.isin(periods, drawn)) if len(present) > 1 else half


def ridge(features: Features, target: Floats, learn: Mask) -> Floats:
    """Predictions of an additive model, fitted by ridge regression."""
    predictions = np.full(len(features), np.average(target[learn], weights=features.weights[learn]))
    for fold in _folds(features, learn, target[:, None]):
        slopes = solve_ridge(fold.gram, fold.sums, penalty_for(len(fold.gram)))
        predictions[fold.held] += fold.scores(slopes)[:, 0]
    return predictions


def discriminant(features: Features, codes: Ints, learn: Mask, classes: int) -> Floats:
    """Class probabilities from a linear discriminant on the additive terms."""
    log_masses = np.log(np.bincount(codes[learn], features.weights[learn], classes) + 0.5)
    logits = np.tile(log_masses, (len(features), 1))
    for fold in _folds(features, learn, codes[:, None] == np.arange(classes)):
        means = fold.sums / np.maximum(fold.totals, 1e-6)
        within = fold.gram - means @ fold.sums.T
        slopes = solve_ridge(within, fold.totals.sum() * means, penalty_for(len(within)))
        logits[fold.held] += fold.scores(slopes) - (means * slopes).sum(axis=0) / 2
    return special.softmax(logits, axis=1)


@dataclass(frozen=True, eq=False)
class _Fold:
    """A fold's rows and their terms, with weighted sums over the rows of the other folds."""

    held: slice
    terms: Singles
    centre: Floats
    #: Of the centred terms times themselves, of the same times the targets, and of the targets.
    gram: Floats
    sums: Floats
    totals: Floats

    def scores(self, slopes: Numbers) -> Floats:
        return (slopes.T @ self.terms).T - self.centre @ slopes


def _folds(features: Features, learn: Mask, targets: Floats | Mask) -> Iterator[_Fold]:
    learnt = np.flatnonzero(thinned(learn, _LINEAR_ROWS))
    terms = features.terms.values
    roots = np.sqrt(features.weights[learnt])
    taught, wanted = terms.take(learnt, axis=1) * roots, targets[learnt] * roots[:, None]
    is_wide = len(terms) > _LINEAR_TERMS
    # A fold's sums are those of all rows less its own, which spares four fifths of the work.
    whole = None if is_wide else taught @ taught.T
    for held in features.folds(_FOLDS):
        own = slice(*np.searchsorted(learnt, [held.start, held.stop]))
        others = np.ones(len(learnt))
        others[own] = 0
        if not (mass := others @ roots**2):
            continue
        centre, totals = taught @ (others * roots) / mass, (others * roots) @ wanted
        sums = taught @ (wanted * others[:, None]) - np.outer(centre, totals)
        kept: slice | Ints = slice(None)
        if whole is None:
            # The strongest terms are chosen within the fold, or the choice would leak.
            strength = (sums**2).sum(axis=1) / (taught**2 @ others / mass - centre**2 + 1e-3)
            kept = np.argsort(-strength.astype(np.float32), kind="stable")[:_LINEAR_TERMS]
            chosen = taught[kept] * others
            gram = chosen @ chosen.T
        else:
            gram = whole - taught[:, own] @ taught[:, own].T
        gram -= mass * np.outer(centre[kept], centre[kept])
        yield _Fold(held, terms[kept, held], centre[kept], gram, sums[kept], totals)


def penalty_for(terms: int) -> float:
    return 1 + 0.05 * terms
