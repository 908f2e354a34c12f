"""The strength of the training weights, from a trial on the reference's labelled rows."""

from __future__ import annotations

from shiftguard._labels.training.trial import Trial
from shiftguard._weights.strength import CrossValidation


def cross_validation(trial: Trial, takes_weights: bool) -> CrossValidation:
    data = trial.data
    rows, units = data.positions[trial.rows], data.units[trial.rows]
    return CrossValidation(rows, units, trial.cross_validated, trial.is_users, takes_weights)
