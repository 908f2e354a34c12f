"""Try training weights on a model: train it on some labelled rows, and score it on others.

The model is the user's, or else a plain linear one on the stand-in's terms. That is the kind that
weights help most. The stand-in itself would not do: its bends and trees leave weights nothing to
mend. A flexible model is allowed for by the price that `advice` puts on lost rows.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from shiftguard._core.arrays import Floats, Places
from shiftguard._core.errors import InputError
from shiftguard._core.linear import fit_logistic, fit_ridge
from shiftguard._core.results.labels import METRICS
from shiftguard._core.results.weights import Basis
from shiftguard._labels.inference import some
from shiftguard._labels.labelled import LabelledRows
from shiftguard._labels.learners.features import WORTH_OF_A_BEND, Singles
from shiftguard._labels.past.periods import Hindsight
from shiftguard._labels.training.user_model import UserModel
from shiftguard._shift.counting import thinned
from shiftguard._shift.weights.weights import clipped_weights, ratio_from_log

#: These bound the linear model's cost at about a tenth of a comparison's.
_MOST_ROWS, _MOST_ROWS_IN_PAST, _MOST_TERMS, _MOST_CLASSES = 20_000, 3_000, 64, 3
#: It leaves out categories of a smaller share.
_LEAST_SHARE = 0.01
#: The user's model is tried on this many past periods.
_USERS_PERIODS = 8
#: A past period's weights come from a quick classifier: its terms, and the rows of each side.
_QUICK_TERMS, _QUICK_ROWS = 48, 800
#: Strong enough that a period like the others gets nearly even weights.
_QUICK_PENALTY = 10.0


class PastBatch(NamedTuple):
    """One past period: the rows to train on, their full weights, and the rows that judge it."""

    taught: Places
    weights: dict[Basis, Floats]
    scored: Places
    plain_loss: float


class Trial:
    """Rows are named by their position in `data`."""

    def __init__(self, data: LabelledRows, model: UserModel | None, past: Hindsight | None) -> None:
        self.data, self.model, self.past = data, model, past
        self.name = "your model" if model else "a linear model"
        #: The reference rows that are cross-validated.
        self.is_used = data.is_reference if model else thinned(data.is_reference, _MOST_ROWS)
        self.rows = np.flatnonzero(self.is_used)
        #: The last slopes for each class, from which the next fit needs a Newton step or two.
        self._slopes: dict[int, Floats] = {}

    @cached_property
    def _terms(self) -> Singles:
        values, _, worth = self.data.features.terms
        is_plain = (worth >= _LEAST_SHARE) & (worth != WORTH_OF_A_BEND)
        return values[np.flatnonzero(is_plain)[:_MOST_TERMS]]

    def losses(self, taught: Places, weights: Floats | float, scored: Places) -> Floats:
        """Of the `scored` rows. The weights that the rows carry are always multiplied in."""
        data = self.data
        if self.model:
            fitted = self.model.fit(data.positions[taught], weights if np.ndim(weights) else None)
            return self.model.losses(fitted, data.positions[scored])
        weights = data.weights[taught] * weights
        weights /= weights.mean() or 1
        terms, new = self._terms.take(taught, axis=1), self._terms.take(scored, axis=1)
        if data.outcomes is not None:
            truth = data.truth[:, 0]
            errors = fit_ridge(terms, truth[taught], weights, 1.0) @ new - truth[scored]
            return np.abs(errors) ** METRICS[data.target.metric].power
        losses = np.zeros(len(scored))
        for k, truth in enumerate(data.truth.T[:_MOST_CLASSES]):
            self._slopes[k] = fit_logistic(terms, truth[taught], weights, 1.0, self._slopes.get(k))
            logits = self._slopes[k] @ new
            losses += np.logaddexp(0, logits) - truth[scored] * logits
        return losses

    def mean_loss(self, taught: Places, weights: Floats | float, scored: Places) -> float:
        return np.average(self.losses(taught, weights, scored), weights=self.data.weights[scored])

    def cross_validated(self, weights: Floats | None = None) -> Floats:
        """The held-out loss of each of `rows`, with these weights on them."""
        losses = np.zeros(len(self.is_used))
        for held, taught in self.data.features.folds(self.is_used):
            held = held[self.is_used[held]]
            if len(held) and taught.any():
                own = 1.0 if weights is None else weights[taught[self.rows]]
                losses[held] = self.losses(np.flatnonzero(taught), own, held)
        return losses[self.rows]

    def past_batches(self, method: str) -> Iterator[PastBatch]:
        """`method` is how the batch's class shares were found, and so how the past's are.

        A labelled batch is itself trained on, so its weights are judged by the period after it.
        """
        assert self.past is not None
        data = self.data
        is_labelled = method == "observed"
        record = self.past.record(by_label=method == "em")
        shares = record.actual if is_labelled else record.followed(record.earned_trust)
        class_weights = shares / np.maximum(record.before[:-1], 1e-9) + 1e-9
        judges = list(enumerate(self.past.turns[is_labelled:-1]))
        for place, judge in judges[-_USERS_PERIODS:] if self.model else judges:
            taught = judge.earlier if self.model else some(judge.earlier, _MOST_ROWS_IN_PAST)
            by_label = clipped_weights(
                class_weights[place][data.codes[taught]], data.weights[taught]
            )
            weights: dict[Basis, Floats] = {
                "covariate": self.quick_weights(place, taught),
                "label": by_label,
            }
            # The earlier periods may lack a class or a category that the user's model needs.
            with suppress(InputError, ValueError):
                plain_loss = self.mean_loss(taught, 1.0, judge.rows)
                if 0 < plain_loss < np.inf:
                    yield PastBatch(taught, weights, judge.rows, plain_loss)

    def quick_weights(self, turn: int, rows: Places) -> Floats:
        """p/q at these rows, for one turn's period against those before it."""
        terms, slopes = self._quick_classifiers
        log_ratios = slopes[turn] @ terms.take(rows, axis=1)
        return clipped_weights(ratio_from_log(log_ratios), self.data.weights[rows])

    @cached_property
    def _quick_classifiers(self) -> tuple[Singles, list[Floats]]:
        """Their terms, and the slopes of a logistic regression for each turn."""
        assert self.past is not None
        values, columns, _ = self.data.features.terms
        terms = values[np.flatnonzero(~np.isin(columns, self.past.date_columns))[:_QUICK_TERMS]]
        own, slopes = self.data.weights, []
        for turn in self.past.turns:
            sides = some(turn.earlier, _QUICK_ROWS), some(turn.rows, _QUICK_ROWS)
            sizes = [len(side) for side in sides]
            weights = np.concatenate([own[side] * min(sizes) / own[side].sum() for side in sides])
            both = terms.take(np.concatenate(sides), axis=1)
            is_period = np.repeat([0.0, 1.0], sizes)
            slopes.append(fit_logistic(both, is_period, weights, _QUICK_PENALTY))
        return terms, slopes
