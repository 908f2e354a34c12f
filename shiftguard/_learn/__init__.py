"""Apply a correction to the user's own scikit-learn model, and check that it helps."""

from shiftguard._learn.gain import Gain
from shiftguard._learn.probabilities import adjust_probabilities
from shiftguard._learn.reweighted import ReweightedEstimator
from shiftguard._learn.update import Update, update_model
from shiftguard._learn.weighted import estimate_weighting_gain, fit_weighted

__all__ = [
    "Gain",
    "ReweightedEstimator",
    "Update",
    "adjust_probabilities",
    "estimate_weighting_gain",
    "fit_weighted",
    "update_model",
]
