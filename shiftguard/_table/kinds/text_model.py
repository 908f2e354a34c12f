"""What is learned from a column's texts: their topics, their novelty, and which side they suit.

Topics never look at which side a text is from. The other two must, so each text is scored by
models that did not learn from its fold. Otherwise any two batches would look different.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from shiftguard._core.arrays import Counts, Places
from shiftguard._table.kinds.text_grams import BUCKETS, Floats, Vocabulary, ridge_slopes

FOLDS = 5

_TOPICS = 12
#: Topics, and the centre and spread of the other scores, are measured on this many texts.
_MEASURED_TEXTS = 5_000
#: A text of this many n-grams, a short sentence, gets half of its measured novelty. Without it
#: the shortest texts would fill both tails by luck.
_NOVELTY_PRIOR_GRAMS = 100
#: Strong, since a row's side is mostly noise: a word must recur on one side to get a slope.
_CONTRAST_PENALTY = 3.0
_CONTRAST_STEPS = 5

#: An n-gram's count in the reference stops at 255. Its rarity is 1 / (1 + count), and a text's
#: is their mean, in which common n-grams weigh less.
_COUNTS = np.arange(256)
_COUNT_WEIGHTS = 1 - np.log1p(_COUNTS) / np.log(4 * len(_COUNTS))


@dataclass(frozen=True, eq=False)
class TextModel:
    """Scores a text by sums over its n-grams."""

    #: The n-grams of the reference's texts.
    seen: Counts
    #: Folds by those n-grams: how many reference texts outside the fold hold each.
    counts: NDArray[np.uint8]
    vocabulary: Vocabulary
    #: The vocabulary by folds: the slopes of a regression of a text's side on its n-grams.
    contrasts: NDArray[np.float16]
    #: The vocabulary by topics: the leading singular vectors of the texts.
    topics: NDArray[np.float16]
    typical_rarity: float = 0.0
    #: What a unit of contrast adds to a text's surprise.
    contrast_weight: float = 0.0

    @classmethod
    def fit(cls, grams: csr_array, folds: Places, incoming_share: Floats) -> TextModel:
        """From distinct texts in random order, and the part of each one's rows that is incoming."""
        known = [grams[(incoming_share < 1) & (folds == fold)].indices for fold in range(FOLDS)]
        vocabulary = Vocabulary.of(grams)
        vectors = vocabulary.vectors(grams)
        contrasts = [_contrast(vectors, folds, incoming_share, fold) for fold in range(FOLDS)]
        model = cls(
            *_counts_outside_folds(known),
            vocabulary,
            np.hstack(contrasts).astype(np.float16),
            _leading_axes(vectors[:_MEASURED_TEXTS]).astype(np.float16),
        )
        return model._scaled(grams[:_MEASURED_TEXTS], folds[:_MEASURED_TEXTS])

    def scores(self, fold: int, chunks: Iterable[csr_array]) -> Floats:
        """Texts of one fold by scores: novelty, surprise, contrast, and then each topic."""
        rarity, trust, linear = self._measure(fold, chunks)
        novelty = (rarity - self.typical_rarity) * trust
        surprise = novelty + self.contrast_weight * linear[:, 0]
        return np.column_stack([novelty, surprise, linear]).astype(np.float32)

    def _scaled(self, grams: csr_array, folds: Places) -> TextModel:
        """With novelty 0 for a typical text, and with it and contrast alike in their spread."""
        parts = (self._measure(fold, [grams[folds == fold]]) for fold in range(FOLDS))
        rarity, trust, linear = map(np.concatenate, zip(*parts, strict=True))
        if len(rarity) == 0:
            return self
        typical = float(np.median(rarity))
        spread = float(linear[:, 0].std())
        weight = float(((rarity - typical) * trust).std()) / spread if spread else 0.0
        return replace(self, typical_rarity=typical, contrast_weight=weight)

    def _measure(self, fold: int, chunks: Iterable[csr_array]) -> tuple[Floats, Floats, Floats]:
        """Each text's rarity, how far its length lets that be trusted, and its linear scores."""
        slots, terms = self._terms(fold)
        sums = [terms[:0]]
        sizes = [np.zeros(0, np.int32)]
        for grams in chunks:
            entries = (grams.data, slots.take(grams.indices).astype(np.int32), grams.indptr)
            sums.append(csr_array(entries, shape=(grams.shape[0], len(terms))) @ terms)
            sizes.append(np.diff(grams.indptr))
        total = np.concatenate(sums)
        size = np.concatenate(sizes).astype(np.float32)
        rarity, weight, square = total[:, :3].T
        linear = total[:, 3:] / np.sqrt(np.maximum(square, 1e-12))[:, None]
        return rarity / np.maximum(weight, 1e-6), size / (size + _NOVELTY_PRIOR_GRAMS), linear

    def _terms(self, fold: int) -> tuple[NDArray[np.uint16], Floats]:
        """Each bucket's slot, and what an n-gram in each slot adds to the sums of its text.

        An n-gram of the vocabulary has a slot of its own, and any other has that of its count.
        So one look-up and one product give every score, which more than halves the time.
        """
        buckets, weights = self.vocabulary.buckets, self.vocabulary.weights[:, None]
        slots = np.zeros(BUCKETS, np.uint16)
        slots[self.seen] = self.counts[fold]
        counts = np.append(_COUNTS, slots[buckets])
        slots[buckets] = len(_COUNTS) + np.arange(len(buckets))
        linear = weights * np.hstack([weights, self.contrasts[:, [fold]], self.topics])
        rarity = np.column_stack([_COUNT_WEIGHTS[counts] / (1 + counts), _COUNT_WEIGHTS[counts]])
        terms = np.hstack([rarity, np.pad(linear, ((len(_COUNTS), 0), (0, 0)))])
        return slots, terms.astype(np.float32)


def _counts_outside_folds(
    buckets_by_fold: list[Counts],
) -> tuple[Counts, NDArray[np.uint8]]:
    by_fold = [np.unique(buckets, return_counts=True) for buckets in buckets_by_fold]
    seen = np.unique(np.concatenate([buckets for buckets, _ in by_fold]), return_counts=True)[0]
    inside = np.zeros((FOLDS, len(seen)), np.int32)
    for fold, (buckets, counts) in enumerate(by_fold):
        inside[fold, seen.searchsorted(buckets)] = counts
    outside = np.minimum(inside.sum(axis=0) - inside, _COUNTS[-1])
    return seen.astype(np.int32), outside.astype(np.uint8)


def _contrast(vectors: csr_array, folds: Places, sides: Floats, fold: int) -> Floats:
    # A fold learns from the next two only. Two folds that learned from each other would count a
    # chance likeness between them twice, and raise the test's false alarms.
    taught = np.flatnonzero(np.isin((folds - fold) % FOLDS, (1, 2)))
    return ridge_slopes(vectors[taught], sides[taught, None], _CONTRAST_PENALTY, _CONTRAST_STEPS)


def _leading_axes(vectors: csr_array) -> Floats:
    from sklearn.utils.extmath import randomized_svd

    count = min(_TOPICS, *vectors.shape)
    if count == 0:
        return np.zeros((vectors.shape[1], 0), np.float32)
    _, spread, axes = randomized_svd(
        vectors, count, n_oversamples=4, n_iter=2, transpose=False, random_state=0
    )
    return axes[spread > 1e-3 * spread[0]].T
