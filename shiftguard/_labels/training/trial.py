"""A model that can be trained on any of the reference's labelled rows, and scored on any others."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from shiftguard._labels.inference import Floats, Ints, thinned
from shiftguard._labels.labelled import LabelledRows, folds_of
from shiftguard._labels.training.linear_model import LinearModel
from shiftguard._labels.training.user_model import UserModel

#: The linear model learns all that it can from so many rows.
_MOST_LINEAR_ROWS = 20_000


class Learner(Protocol):
    def fit(self, rows: Ints, weights: Floats | None = None) -> Any: ...
    def losses(self, fitted: Any, rows: Ints) -> Floats: ...


@dataclass(frozen=True, eq=False)
class Trial:
    data: LabelledRows
    learner: Learner
    #: The rows of `data` that are used, and what the learner calls each row of `data`.
    rows: Ints
    names: Ints
    is_users: bool

    @classmethod
    def of(cls, data: LabelledRows, model: UserModel | None) -> Trial:
        if model is not None:
            return cls(data, model, np.flatnonzero(data.is_reference), data.positions, True)
        rows = np.flatnonzero(thinned(data.is_reference, _MOST_LINEAR_ROWS))
        return cls(data, LinearModel(data), rows, np.arange(len(data.codes)), False)

    @property
    def name(self) -> str:
        return "your model" if self.is_users else "a linear model"

    def losses(self, taught: Ints, weights: Floats | None, scored: Ints) -> Floats:
        """The weights that the rows carry are always multiplied in."""
        fitted = self.learner.fit(self.names[taught], weights)
        return self.learner.losses(fitted, self.names[scored])

    def cross_validated(self, weights: Floats | None) -> Floats:
        """The held-out loss of each of `rows`, with these weights on them."""
        data, rows, losses = self.data, self.rows, np.zeros(len(self.rows))
        folds = folds_of(data.features.keys, data.features.periods, len(rows))[rows]
        for fold in np.unique(folds):
            if not (is_held := folds == fold).all():
                taught = None if weights is None else weights[~is_held]
                losses[is_held] = self.losses(rows[~is_held], taught, rows[is_held])
        return losses
