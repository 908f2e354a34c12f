"""With `model=`: check it, and add its out-of-fold outputs to both samples."""

from __future__ import annotations

from dataclasses import replace

from sklearn.base import is_classifier

from shiftguard._core.errors import InputError
from shiftguard._core.options import Options
from shiftguard._labels.estimators.losses import choose_metric
from shiftguard._labels.training.user_model import cross_fit

__all__ = ["cross_fit", "with_model_task"]


def with_model_task(options: Options) -> Options:
    """Refuse a model that cannot be used, and take the task from one that can."""
    if options.model is None:
        return options
    choose_metric(options.model, None)
    if options.target is None:
        raise InputError("model= needs target=, the column that holds the true labels.")
    if options.prediction or options.proba:
        raise InputError("Give model=, or its outputs as prediction= and proba=, but not both.")
    task = "classification" if is_classifier(options.model) else "regression"
    if options.task not in (None, task):
        raise InputError(f"task={options.task!r} does not fit model=, which is for {task}.")
    return replace(options, task=task)
