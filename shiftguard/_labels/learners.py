"""Two quick learners that score every row without having seen its unit.

Rows on both sides are scored in the same way, so that scores can be compared across them.
"""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy import linalg, special
from sklearn.tree import ExtraTreeClassifier, ExtraTreeRegressor

from shiftguard._labels.inference import Floats, Ints, Mask, sum_by
from shiftguard._labels.rows import NULL_RANK, Rows, mixed

_TREE_ROWS = 10_000
#: Trees are added until the forest has learnt from about this many rows in all.
_FOREST_ROWS = 120_000
_LINEAR_ROWS = 20_000
_LINEAR_TERMS = 400
_FOLDS = 5


def forest(rows: Rows, target: Floats | Ints, learn: Mask, classes: int = 0) -> Floats:
    """Mean predictions of extremely randomised trees; with `classes`, class probabilities.

    Trees come in pairs that split the units between them, and each scores the other's half.
    """
    pairs = int(np.clip(_FOREST_ROWS // learn.sum(), 12, 40))
    columns = rows.ranks.shape[1]
    tried = min(max(round(columns * (0.4 if classes else 0.6)), min(columns, 2)), 40)

    def fit_pair(pair: int) -> Floats:
        half = (mixed(rows.keys, 10 + pair) & np.uint64(1)).astype(bool)
        scores = np.zeros((len(rows), classes or 1), dtype=np.float32)
        for seen in (half, ~half):
            chosen = np.flatnonzero(learn & seen)
            chosen = np.roll(chosen, pair * _TREE_ROWS)[:_TREE_ROWS]
            if not len(chosen):
                chosen = np.flatnonzero(learn)[:1]
            tree = (ExtraTreeClassifier if classes else ExtraTreeRegressor)(
                min_samples_split=8, max_features=tried, random_state=(rows.seed + pair) % 2**32
            )
            outputs, taught = np.zeros(1, dtype=np.intp), target[chosen]
            if classes:
                outputs, taught = np.unique(taught, return_inverse=True)
            if 2 * len(outputs) > len(chosen):
                # scikit-learn would warn that so many classes look like a regression.
                chosen, taught = np.tile(chosen, 2), np.tile(taught, 2)
            tree.fit(rows.ranks[chosen], taught.astype(np.float64), check_input=False)
            leaves = np.zeros((tree.tree_.node_count, classes or 1), dtype=np.float32)
            leaves[:, outputs] = tree.tree_.value[:, 0]
            scores[~seen] = leaves[tree.tree_.apply(rows.ranks[~seen])]
        return scores

    total = np.zeros((len(rows), classes or 1))
    with ThreadPoolExecutor(rows.threads) as pool:
        for scores in pool.map(fit_pair, range(pairs)):
            total += scores
    return total / pairs if classes else total[:, 0] / pairs


def ridge(rows: Rows, target: Floats, learn: Mask) -> Floats:
    """Predictions of an additive model, fitted by ridge regression."""
    terms = additive_terms(rows)
    level = target[learn].mean()
    predictions = np.full(len(rows), level)
    for chosen, held in _splits(rows, learn):
        kept = _strongest(terms[chosen], target[chosen, None] - level)
        taught = terms[np.ix_(chosen, kept)].astype(np.float64)
        centre = taught.mean(axis=0)
        taught -= centre
        slopes = _solve(taught, taught.T @ (target[chosen] - level))
        predictions[held] += (terms[np.ix_(held, kept)] - centre) @ slopes
    return predictions


def discriminant(rows: Rows, codes: Ints, learn: Mask, classes: int) -> Floats:
    """Class probabilities from a linear discriminant on the additive terms."""
    terms = additive_terms(rows)
    logits = np.tile(np.log(np.bincount(codes[learn], minlength=classes) + 0.5), (len(rows), 1))
    for chosen, held in _splits(rows, learn):
        labels = codes[chosen]
        kept = _strongest(terms[chosen], np.eye(classes, dtype=np.float32)[labels])
        taught = terms[np.ix_(chosen, kept)].astype(np.float64)
        centre = taught.mean(axis=0)
        taught -= centre
        counts = np.bincount(labels, minlength=classes)
        means = sum_by(labels, taught, classes) / np.maximum(counts, 1)[:, None]
        slopes = _solve(taught - means[labels], len(chosen) * means.T)
        offsets = (means.T * slopes).sum(axis=0) / 2
        logits[held] += (terms[np.ix_(held, kept)] - centre) @ slopes - offsets
    return special.softmax(logits, axis=1)


def additive_terms(rows: Rows) -> Floats:
    """Per column its value, null flag and two bends, or a flag per common category."""
    is_narrow = rows.ranks.shape[1] <= _LINEAR_TERMS // 4
    terms: list[Floats | Mask] = []
    for values, ranks, is_category in zip(
        rows.values.T, rows.ranks.T, rows.is_category, strict=True
    ):
        is_null = ranks == NULL_RANK
        if is_null.any():
            terms.append(is_null)
        if is_category:
            levels, counts = np.unique(values[~is_null], return_counts=True)
            commonest = np.argsort(-counts, kind="stable")[: 40 if is_narrow else 3]
            terms += [values == levels[level] for level in commonest if counts[level] >= 5]
        else:
            terms.append(np.where(is_null, 0, values))
            if is_narrow:
                centred = np.where(is_null, 0, ranks - 0.5)
                terms += [2 * centred, 2 * np.abs(centred)]
    return np.array(terms or [np.zeros(len(rows))], dtype=np.float32).T


def _splits(rows: Rows, learn: Mask) -> Iterator[tuple[Ints, Ints]]:
    folds = rows.folds(_FOLDS)
    for fold in range(_FOLDS):
        chosen = np.flatnonzero(learn & (folds != fold))[:_LINEAR_ROWS]
        if len(chosen):
            yield chosen, np.flatnonzero(folds == fold)


def _strongest(terms: Floats, targets: Floats) -> Ints:
    """The terms that a wide table keeps. Chosen within each fold, or the choice would leak."""
    if terms.shape[1] <= _LINEAR_TERMS:
        return np.arange(terms.shape[1])
    covariances = terms.T @ (targets - targets.mean(axis=0)).astype(np.float32)
    strength = (covariances**2).sum(axis=1) / (terms.var(axis=0) + 1e-3)
    return np.argsort(-strength, kind="stable")[:_LINEAR_TERMS]


def _solve(centred: Floats, right: Floats) -> Floats:
    gram = centred.T @ centred
    gram[np.diag_indices_from(gram)] += 1 + 0.05 * len(gram)
    return linalg.cho_solve(linalg.cho_factor(gram), right)
