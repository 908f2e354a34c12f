"""What a text's own n-grams say about the target. Its few topics would say far less."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy import special

from shiftguard._table.kinds.text_grams import (
    LEARNED_CHARACTERS,
    Texts,
    Vocabulary,
    characters_read,
    grams_in_chunks,
    ridge_slopes,
    stacked_grams,
)

Floats = NDArray[np.float64]

#: The usual penalty for rows of length 1.
_PENALTY = 0.5
#: Conjugate gradients all but settle in the most steps. Many classes get fewer, to bound the time.
_STEPS, _LEAST_STEPS, _STEPS_TIMES_CLASSES = 8, 3, 160
#: Turns scores between 0 and 1 into rough logits, which the blend then calibrates.
_SHARPNESS = 8


def text_probabilities(
    texts: Texts,
    codes: NDArray[np.intp],
    learn: NDArray[np.bool_],
    folds: NDArray[np.intp],
    classes: int,
) -> Floats:
    """Uncalibrated class probabilities for every row."""
    indicators = codes[:, None] == np.arange(classes)
    return special.softmax(_SHARPNESS * text_means(texts, indicators, learn, folds), axis=1)


def text_means(
    texts: Texts,
    targets: Floats | NDArray[np.bool_],
    learn: NDArray[np.bool_],
    folds: NDArray[np.intp],
) -> Floats:
    """Rows by targets: ridge predictions, each from the `learn` rows of the other folds.

    The rows must be in random order, since only the first are learned from.
    """
    chosen = np.flatnonzero(learn)
    chosen = chosen[characters_read(texts[chosen]).cumsum() <= LEARNED_CHARACTERS]
    grams = stacked_grams(texts[chosen])
    vocabulary = Vocabulary.of(grams)
    vectors, wanted = vocabulary.vectors(grams), targets[chosen].astype(np.float32)
    steps = int(np.clip(_STEPS_TIMES_CLASSES // targets.shape[1], _LEAST_STEPS, _STEPS))
    predictions = np.zeros(targets.shape)
    models = {}
    for fold in np.unique(folds):
        if len(taught := np.flatnonzero(folds[chosen] != fold)):
            slopes = ridge_slopes(vectors[taught], wanted[taught], _PENALTY, steps)
            models[fold] = slopes, (wanted[taught] - vectors[taught] @ slopes).mean(axis=0)
    for rows, chunk in grams_in_chunks(texts):
        scored = vocabulary.vectors(chunk)
        for fold, (slopes, offsets) in models.items():
            held = np.flatnonzero(folds[rows] == fold)
            predictions[rows.start + held] = scored[held] @ slopes + offsets
    return predictions
