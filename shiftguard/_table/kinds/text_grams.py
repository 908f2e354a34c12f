"""Texts as sparse rows of hashed n-grams, which need no dictionary and no download.

The n-grams are runs of UTF-8 bytes, so one set of lengths suits every script: three bytes are
three Latin letters or one Chinese character. Pairs of nearby words are added to them, because a
new subject is often made of familiar words.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack

from shiftguard._core.arrays import Counts, Hashes, Places

Texts = NDArray[np.object_]
Floats = NDArray[np.float32]

#: Only the opening of a text is read, so that time does not grow with the longest texts.
READ_CHARACTERS = 1_000
#: Models learn from this many characters of text: about 45,000 short texts.
LEARNED_CHARACTERS = 2_000_000
#: Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese, which put no spaces between words.
UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"

_BUCKET_BITS = 21
BUCKETS = 2**_BUCKET_BITS
#: In bytes. Chosen on `clinc_intents`, where they told new subjects better than 3, 4 and 5.
_GRAM_LENGTHS = (3, 5, 8)
#: A word is paired with itself and with this many words after it.
_NEARBY_WORDS = 4
_VOCABULARY_SIZE = 16_384
#: A chunk fits the processor's cache, and a text's place in it fits 32 bits beside a bucket.
_CHUNK_CHARACTERS = 40_000
_CHUNK_TEXTS = 2 ** (32 - _BUCKET_BITS) - 1
#: All digits read alike, so that fresh order numbers and dates are not new words.
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"000000000")
_IS_LETTER = np.array([byte > 127 or chr(byte).isalnum() for byte in range(256)])
#: A character whose first byte is at least this is a word by itself. That takes in the scripts
#: without spaces, such as Thai, Chinese and Japanese.
_UNSPACED_BYTE = 0xE0
_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def grams_in_chunks(texts: Texts) -> Iterator[tuple[slice, csr_array]]:
    """A few texts at a time: their positions, and their rows of `stacked_grams`."""
    ends, start = characters_read(texts).cumsum(), 0
    while start < len(texts):
        stop = min(int(ends.searchsorted(ends[start] + _CHUNK_CHARACTERS)), start + _CHUNK_TEXTS)
        yield slice(start, stop), _hashed_grams(texts[start:stop])
        start = stop


def stacked_grams(texts: Texts) -> csr_array:
    """Texts by buckets: 1 where the text holds an n-gram that hashes to the bucket."""
    chunks = [grams for _, grams in grams_in_chunks(texts)]
    return csr_array(vstack(chunks)) if chunks else csr_array((0, BUCKETS), dtype="f4")


def characters_read(texts: Texts) -> Places:
    """For each text, with the space that is put on either side of it."""
    return np.minimum(np.fromiter(map(len, texts), np.intp, len(texts)), READ_CHARACTERS) + 2


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The commonest n-grams of some texts, each weighted by its inverse document frequency."""

    buckets: Counts
    weights: Floats

    @classmethod
    def of(cls, grams: csr_array) -> Vocabulary:
        buckets, counts = np.unique(grams.indices, return_counts=True)
        kept = np.argsort(-counts, kind="stable")[: min(_VOCABULARY_SIZE, (counts > 1).sum())]
        weights = np.log((grams.shape[0] + 1) / counts[kept])
        return cls(buckets[kept].astype(np.int32), weights.astype(np.float32))

    def vectors(self, grams: csr_array) -> csr_array:
        """Texts by n-grams, each row of length 1 unless it holds no known n-gram."""
        vectors = grams[:, self.buckets]
        lengths = np.sqrt(vectors @ self.weights**2)
        vectors.data = self.weights[vectors.indices] / np.repeat(lengths, np.diff(vectors.indptr))
        return vectors


def ridge_slopes(vectors: csr_array, targets: Floats, penalty: float, steps: int) -> Floats:
    """N-grams by targets: a ridge regression of each centred target, by conjugate gradients."""
    slopes = np.zeros((vectors.shape[1], targets.shape[1]), np.float32)
    if len(targets) == 0:
        return slopes
    residual = vectors.T @ (targets - targets.mean(axis=0)).astype(np.float32)
    direction = residual
    size = (residual**2).sum(axis=0)
    for _ in range(steps):
        fitted = vectors @ direction
        pushed = vectors.T @ (fitted - fitted.mean(axis=0)) + np.float32(penalty) * direction
        step = size / ((direction * pushed).sum(axis=0) + 1e-20)
        slopes += step * direction
        residual = residual - step * pushed
        size, previous = (residual**2).sum(axis=0), size
        direction = residual + size / (previous + 1e-20) * direction
    return slopes


def _hashed_grams(texts: Texts) -> csr_array:
    encoded = [f" {text[:READ_CHARACTERS].lower()} ".encode() for text in texts]
    sizes = np.fromiter(map(len, encoded), np.intp, len(encoded))
    joined = b"".join(encoded).translate(_DIGITS_AS_ZERO)
    # A cell is a text's place in its high bits and a bucket in its low bits.
    first_cells = np.arange(len(texts) + 1, dtype=np.uint32) * np.uint32(BUCKETS)
    text_of_byte = np.repeat(first_cells[:-1], sizes)
    # The eight bytes from each position on, as one number.
    windows = np.ndarray(len(joined), "<u8", joined + bytes(8), strides=(1,)).copy()

    words, starts = _words(np.frombuffer(joined, np.uint8), windows)
    text_of_word = text_of_byte[starts]
    found = [
        _cells(words[: len(words) - gap] + words[gap:], text_of_word, gap)
        for gap in range(min(_NEARBY_WORDS + 1, len(words)))
    ]
    for length in _GRAM_LENGTHS:
        grams = windows & np.uint64(256**length - 1)
        found.append(_cells(grams, text_of_byte, length - 1))
    cells = np.concatenate(found)
    cells.sort()
    cells = cells[np.diff(cells, prepend=~cells[:1]) != 0]  # Each n-gram counts once in a text.
    buckets = (cells & np.uint32(BUCKETS - 1)).view(np.int32)
    row_starts = cells.searchsorted(first_cells).astype(np.int32)
    ones = np.ones(len(cells), np.float32)
    return csr_array((ones, buckets, row_starts), shape=(len(texts), BUCKETS))


def _cells(grams: Hashes, texts: NDArray[np.uint32], reach: int) -> NDArray[np.uint32]:
    """The cell of each n-gram that ends, `reach` places on, in the text where it starts."""
    count = max(len(texts) - reach, 0)
    buckets = grams[:count] * _ODD_MULTIPLIER >> np.uint64(64 - _BUCKET_BITS)
    return (texts[:count] | buckets.astype(np.uint32))[texts[:count] == texts[reach:]]


def _words(letters: NDArray[np.uint8], windows: Hashes) -> tuple[Hashes, Places]:
    """A hash of each word's first eight bytes, and where the word starts."""
    is_letter = _IS_LETTER.take(letters)
    edges = np.flatnonzero(np.diff(is_letter, prepend=False) | (letters >= _UNSPACED_BYTE))
    is_word = is_letter[edges[:-1]]
    starts = edges[:-1][is_word]
    lengths = np.diff(edges)[is_word]
    unused_bits = (64 - 8 * np.minimum(lengths, 8)).astype(np.uint64)
    words = (windows[starts] << unused_bits >> unused_bits) * _ODD_MULTIPLIER
    return words ^ words >> np.uint64(29), starts
