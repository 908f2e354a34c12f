"""Apply a correction to the user's own scikit-learn model, and check that it helps."""

from shiftguard._labels.estimators.fitting import fit_weighted
from shiftguard._retraining.gain import Gain, compare_models, estimate_weighting_gain
from shiftguard._retraining.probabilities import adjust_probabilities
from shiftguard._retraining.reweighted import ReweightedEstimator
from shiftguard._retraining.update import Update, update_model

__all__ = [
    "Gain",
    "ReweightedEstimator",
    "Update",
    "adjust_probabilities",
    "compare_models",
    "estimate_weighting_gain",
    "fit_weighted",
    "update_model",
]
