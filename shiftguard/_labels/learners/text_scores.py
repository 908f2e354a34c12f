"""What a text's own n-grams say about the target. Its few topics would say far less.

Assumes rows in a random order, since only the first are learnt from.
"""

from __future__ import annotations

import numpy as np

from shiftguard._core.arrays import Array, Floats, Hashes, Mask
from shiftguard._table.kinds.text_grams import (
    LEARNED_CHARACTERS,
    Texts,
    Vocabulary,
    characters_read,
    grams_in_chunks,
    ridge_slopes,
    stacked_grams,
)
from shiftguard._table.values.hashing import mix

#: The usual penalty for rows of length 1.
_PENALTY = 0.5
#: Conjugate gradients all but settle in the most steps. Many classes get fewer, to bound the time.
_STEPS, _LEAST_STEPS, _STEPS_TIMES_CLASSES = 8, 3, 160


def text_means(texts: Texts, targets: Array, learn: Mask, keys: Hashes) -> Floats:
    """Rows by targets: ridge predictions, each from the `learn` rows of the other folds.

    Only the first rows are learned from, so the keys are mixed again to spread the folds.
    """
    folds = mix(keys, 1) % np.uint64(5)
    chosen = np.flatnonzero(learn)
    chosen = chosen[characters_read(texts[chosen]).cumsum() <= LEARNED_CHARACTERS]
    grams = stacked_grams(texts[chosen])
    vocabulary = Vocabulary.of(grams)
    vectors = vocabulary.vectors(grams)
    wanted = targets[chosen].astype(np.float32)
    steps = int(np.clip(_STEPS_TIMES_CLASSES // targets.shape[1], _LEAST_STEPS, _STEPS))
    predictions, models = np.zeros(targets.shape), {}
    for fold in np.unique(folds):
        taught = np.flatnonzero(folds[chosen] != fold)
        if len(taught):
            slopes = ridge_slopes(vectors[taught], wanted[taught], _PENALTY, steps)
            models[fold] = slopes, (wanted[taught] - vectors[taught] @ slopes).mean(axis=0)
    for rows, chunk in grams_in_chunks(texts):
        scored = vocabulary.vectors(chunk)
        for fold, (slopes, offsets) in models.items():
            held = np.flatnonzero(folds[rows] == fold)
            predictions[rows.start + held] = scored[held] @ slopes + offsets
    return predictions
