"""The one model of the label: extremely randomised trees beside an additive linear model.

The two go wrong in different ways, most of all where a column drifts past all that they have seen.
Here they are cross-fitted, so that no row is scored by a fit that saw its cluster, and rows on both
sides are scored alike. `past.forward` fits the same two parts in time order.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from sklearn import config_context
from sklearn.tree import ExtraTreeClassifier, ExtraTreeRegressor

from shiftguard._core.arrays import Array, Floats, Mask, Places
from shiftguard._core.linear import gram_of, solve_ridge
from shiftguard._core.threads import map_threads
from shiftguard._labels.inference import some, sum_by
from shiftguard._labels.learners.features import Features, Singles
from shiftguard._shift.classifier.ranking import best_first
from shiftguard._shift.counting import thinned
from shiftguard._table.values.hashing import mix

#: The rows of one fit, and the terms of the linear model. They bound the time on large tables.
_TREE_ROWS, _LINEAR_ROWS, _LINEAR_TERMS = 8_000, 10_000, 400
#: Pairs of trees are added, within these limits, until they have learnt from about this many rows.
_PAIRS, _FOREST_ROWS = (10, 18), 100_000
#: On fewer rows, threads only take turns at the interpreter.
_THREADED_ROWS = 6_000


class Tree(NamedTuple):
    splits: Any
    #: Each leaf's mean targets.
    means: Singles

    def predict(self, ranks_by_row: Singles) -> Singles:
        return self.means.take(self.splits.apply(ranks_by_row), axis=0)


@dataclass(frozen=True, eq=False)
class StandIn:
    features: Features
    #: What the trees split on: class numbers, or standard scores.
    labels: Array
    #: What is predicted, as rows by columns: a flag for each class, or the standard scores.
    targets: Array

    def tree(self, rows: Places, random: np.random.RandomState) -> Tree:
        ranks, columns = self.features.ranks_by_row.take(rows, axis=0), len(self.features.ranks)
        # On a grid, so that the processor's rounding cannot decide between two equal splits.
        labels = np.rint(self.labels[rows] * 1024) / 1024
        is_classes = self.labels.dtype.kind == "i"
        # For two classes a regression makes the same splits, in less time.
        is_many = is_classes and self.targets.shape[1] > 2
        tried = np.clip(round(columns * (0.4 if is_classes else 0.6)), min(columns, 2), 40)
        grower = (ExtraTreeClassifier if is_many else ExtraTreeRegressor)(
            min_samples_split=8, max_features=tried, random_state=random
        )
        # scikit-learn warns where most rows have a class of their own, so there each counts twice.
        copies = 2 if is_many and 2 * self.targets.shape[1] > len(rows) else 1
        with config_context(skip_parameter_validation=True):
            grower.fit(ranks.repeat(copies, axis=0), labels.repeat(copies), check_input=False)
        leaves = grower.tree_.apply(ranks)
        weights = self.features.weights[rows]
        masses = np.bincount(leaves, weights)[:, None] + 1e-12
        means = sum_by(leaves, self.targets[rows], weights=weights) / masses
        return Tree(grower.tree_, means.astype(np.float32))

    def sums(self, rows: Places, used: slice | Places) -> tuple[Floats, Floats]:
        """All that the linear model needs of these rows: terms times terms, and times targets.

        Of very many rows, an even spread stands for them all.
        """
        read = some(rows, _LINEAR_ROWS)
        roots = np.sqrt(self.features.weights[read] * len(rows) / max(len(read), 1))
        terms = self.features.terms.values[used].take(read, axis=1) * roots
        return gram_of(terms), terms @ (self.targets[read] * roots[:, None])

    def by_forest(self, learn: Mask, effort: float = 1.0) -> Floats:
        """Trees come in pairs that split the clusters in two. Each scores the other's half."""
        features, ranks = self.features, self.features.ranks_by_row
        pairs = round(effort * np.clip(_FOREST_ROWS // learn.sum(), *_PAIRS))
        bits = mix(features.keys, 10)
        periods = np.unique(features.periods[learn & (features.periods >= 0)])

        def fit_pair(pair: int) -> Singles:
            random = np.random.RandomState((features.seed + pair) % 2**32)
            half = (bits >> np.uint64(pair) & np.uint64(1)).astype(bool)
            if len(periods) > 1:
                in_drawn_period = np.isin(features.periods, random.permutation(periods)[::2])
                half = np.where(features.periods < 0, half, in_drawn_period)
            scores = np.zeros(self.targets.shape, dtype=np.float32)
            for seen in (half, ~half):
                taught = learn & seen if (learn & seen).any() else thinned(learn, 1)
                rows = np.flatnonzero(thinned(taught, _TREE_ROWS, start=pair / pairs))
                held = np.flatnonzero(~seen)
                scores[held] = self.tree(rows, random).predict(ranks.take(held, axis=0))
            return scores

        # A few pairs at a time, since the scores of many classes take much memory.
        threads = features.threads if len(ranks) >= _THREADED_ROWS else 1
        total = np.zeros(self.targets.shape)
        for first in range(0, pairs, threads):
            total += sum(map_threads(fit_pair, range(pairs)[first : first + threads], threads))
        return total / pairs

    def by_linear_model(self, learn: Mask) -> Floats:
        """Ridge regression's predictions, or a linear discriminant's probabilities of classes."""
        is_classes = self.labels.dtype.kind == "i"
        scores = np.zeros(self.targets.shape)
        for held, taught in self.features.folds(learn):
            rows = np.flatnonzero(taught)
            used = self._strongest_terms(rows)
            slopes = (_discriminant if is_classes else ridge)(*self.sums(rows, used))
            scores[held] = self.features.terms.values[used].take(held, axis=1).T @ slopes
        return special.softmax(scores, axis=1) if is_classes else scores

    def _strongest_terms(self, rows: Places) -> slice | Places:
        """They are chosen within each fold, or the choice would leak."""
        terms = self.features.terms.values
        if len(terms) <= _LINEAR_TERMS or not len(rows):
            return slice(_LINEAR_TERMS)
        terms = terms.take(rows, axis=1).astype(float)
        targets = self.targets[rows]
        covariances = terms @ (targets - targets.mean(axis=0))
        strength = (covariances**2).sum(axis=1) / (terms.var(axis=1) + 1e-3)
        strength[0] = np.inf  # The constant stays first.
        return best_first(strength)[:_LINEAR_TERMS]


def ridge(gram: Floats, sums: Floats) -> Floats:
    """Slopes from `StandIn.sums`. The penalty grows with the terms, and spares the constant."""
    penalty = np.full(len(gram), 1 + 0.05 * len(gram))
    penalty[0] = 1e-6
    return solve_ridge(gram, sums, penalty)


def _discriminant(gram: Floats, sums: Floats) -> Floats:
    """Slopes of each class's logit. The constant's sums are the masses of the classes.

    Ridge regression on class flags will not do: with many classes, some hide behind the others.
    """
    # A trace of every row gives a class that has none of its own the mean of all.
    masses = sums[0] + 1e-6
    means = (sums + 1e-6 * gram[:, :1] / (gram[0, 0] + 1e-12))[1:] / masses
    within = gram[1:, 1:] - means @ sums[1:].T
    slopes = solve_ridge(within, masses.sum() * means, 1 + 0.05 * len(within))
    return np.vstack([np.log(masses + 0.5) - (means * slopes).sum(axis=0) / 2, slopes])
