"""Try training weights on past periods: train on the periods before, and score on what came next.

Each period gets weights of its own, made as the batch's are but by a quicker classifier.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shiftguard._core.errors import InputError
from shiftguard._core.linear import fit_logistic
from shiftguard._core.results.weights import Basis
from shiftguard._labels.inference import Floats, Ints, some
from shiftguard._labels.labelled import LabelledRows
from shiftguard._labels.past.forward import Turn
from shiftguard._labels.past.periods import Past
from shiftguard._labels.training.trial import Trial
from shiftguard._weights.weights import clipped_weights, ratio_from_log, rows_kept

#: These bound the time of the quick classifier: its terms, and the rows of each side.
_TERMS, _ROWS = 48, 800
#: Strong enough that a period like the others gets nearly even weights.
_PENALTY = 10.0
#: The rows that the linear model learns from, and the periods that the user's model is tried on.
_LINEAR_ROWS, _USERS_PERIODS = 3_000, 8


@dataclass(frozen=True, eq=False)
class PastBatch:
    """One past period: the rows to train on, their full weights, and the rows that judge it."""

    trial: Trial
    taught: Ints
    scored: Ints
    weights: dict[Basis, Floats]

    def loss(self, weights: Floats | None) -> float:
        losses = self.trial.losses(self.taught, weights, self.scored)
        return float(np.average(losses, weights=self.trial.data.weights[self.scored]))

    @cached_property
    def plain_loss(self) -> float:
        return self.loss(None)

    def outcome(self, basis: Basis, power: float) -> tuple[float, float]:
        """The share of the loss that these weights saved, and that of the rows left effective."""
        weights = self.weights[basis] ** power
        kept = rows_kept(weights, self.trial.data.weights[self.taught])
        if np.ptp(weights) == 0 or not self.plain_loss:
            return 0.0, kept
        return 1 - self.loss(weights) / self.plain_loss, kept


def past_batches(trial: Trial, past: Past, method: str) -> Iterator[PastBatch]:
    """`method` is how the batch's class shares were found, and so how the past's are.

    A labelled batch is itself trained on, so its weights are judged by the period after it.
    """
    data, turns, is_labelled = trial.data, past.turns[:-1], method == "observed"
    record = past.by_label if method == "em" else past.by_features
    shares = record.actual if is_labelled else record.followed(record.earned_trust)
    class_weights = shares / np.maximum(record.before[:-1], 1e-9)
    count = len(turns) - is_labelled
    for place in range(count)[-_USERS_PERIODS if trial.is_users else 0 :]:
        turn, judge = turns[place], turns[place + is_labelled]
        taught = judge.earlier if trial.is_users else some(judge.earlier, _LINEAR_ROWS)
        own = data.weights[taught]
        weights: dict[Basis, Floats] = {
            "covariate": quick_weights(data, past, turn, taught),
            "label": clipped_weights(class_weights[place][data.codes[taught]] + 1e-9, own),
        }
        batch = PastBatch(trial, taught, judge.rows, weights)
        # The earlier periods may lack a class or a category that the user's model needs.
        with suppress(InputError, ValueError):
            if np.isfinite(batch.plain_loss):
                yield batch


def quick_weights(data: LabelledRows, past: Past, turn: Turn, rows: Ints) -> Floats:
    """p/q at these rows, for the turn's period against those before, by logistic regression."""
    used = np.flatnonzero(~np.isin(turn.columns, past.date_columns))[:_TERMS]
    own = data.weights
    if turn not in past.classifiers:
        sides = some(turn.earlier, _ROWS), some(turn.rows, _ROWS)
        terms, fewest = turn.terms.take(np.concatenate(sides), axis=1)[used], min(map(len, sides))
        weights = np.concatenate([own[side] * fewest / own[side].sum() for side in sides])
        is_period = np.repeat([0.0, 1.0], [len(side) for side in sides])
        past.classifiers[turn] = fit_logistic(terms, is_period, weights, _PENALTY)
    log_ratios = past.classifiers[turn] @ turn.terms.take(rows, axis=1)[used]
    return clipped_weights(ratio_from_log(log_ratios), own[rows])
