"""Incoming class shares without incoming labels. Assumes that P(x given y) holds."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from shiftguard._core.arrays import Floats
from shiftguard._core.errors import InputError
from shiftguard._core.options import Options
from shiftguard._core.results.labels import Priors
from shiftguard._core.results.verdict import Estimate
from shiftguard._labels.classes import NULL, UNSEEN, Classes, numbers
from shiftguard._labels.learners.features import Features
from shiftguard._labels.learners.stacking import bends, calibrated, class_members
from shiftguard._labels.matching import Shares, by_confusion, by_em
from shiftguard._labels.sample import Sample
from shiftguard._labels.scores import by_class

#: Intervals this wide leave a class anywhere from rare to the majority.
_USELESS_WIDTH = 0.6


def estimate_priors(
    reference_labels: Any,
    reference_proba: Any,
    incoming_proba: Any,
    *,
    method: str = "em",
    seed: int = 0,
) -> Priors:
    """Estimate the incoming class shares from a model's scores on both batches.

    Assumes label shift: each class scores in the batch as it does in the reference.

    Args:
        reference_labels: The true label of each reference row. Rows with a null are left out.
        reference_proba: The model's scores on those rows, which it must not have been fitted
            on: an array whose columns are the sorted classes, a frame whose columns are named
            for them, one predicted label per row or, for two classes, the later one's probability.
        incoming_proba: The same model's scores on the incoming rows.
        method: "em" recalibrates the probabilities and is the more accurate. "bbse" solves the
            confusion matrix, and is always used for predicted labels.
        seed: Governs the folds of the recalibration.

    Raises:
        InputError: If the scores are not probabilities, or do not fit the labels.

    Examples:
        >>> import shiftguard as sg
        >>> truth = ["cat"] * 100 + ["dog"] * 50
        >>> called = ["cat"] * 70 + ["dog"] * 30 + ["cat"] * 10 + ["dog"] * 40
        >>> priors = sg.estimate_priors(truth, called, ["cat"] * 35 + ["dog"] * 65)
        >>> round(priors.incoming["cat"].value, 6), round(priors.class_weight["dog"], 6)
        (0.3, 2.1)
    """
    if method not in ("em", "bbse"):
        raise InputError(f"method={method!r} is not one of: em, bbse.")
    seed = Options(seed=seed).seed
    labels = _table(reference_labels, "reference_labels")
    if labels.shape[1] != 1:
        raise InputError("reference_labels must hold one label per row, not a column per class.")
    classes = Classes.of_labels(labels.iloc[:, 0])
    if len(classes) < 2:
        raise InputError("reference_labels must hold at least two classes.")
    reference = _probabilities(reference_proba, classes, "reference_proba")
    incoming = _probabilities(incoming_proba, classes, "incoming_proba")
    if len(reference) != len(labels):
        raise InputError(
            f"reference_proba has {len(reference):,} rows and reference_labels {len(labels):,}. "
            "They must describe the same rows."
        )
    codes = classes.codes(labels.iloc[:, 0])
    scores = np.vstack([reference[codes != NULL], incoming])
    codes = np.concatenate([codes[codes != NULL], np.full(len(incoming), NULL)])

    # Sorted before they are shuffled, so that the folds owe nothing to the order of the input.
    random = np.random.default_rng(seed)
    order = random.permutation(np.lexsort((codes, *scores.T)))
    scores, codes = scores[order], codes[order]
    sample = Sample(codes, len(classes), codes == NULL, np.arange(len(codes)), np.ones(len(codes)))
    with threadpool_limits(1):
        if method == "bbse" or ((scores > 1e-200).sum(axis=1) == 1).all():
            return as_priors(classes, sample, by_confusion(sample, scores.argmax(axis=1)), "bbse")
        keys = random.integers(2**64, size=len(codes), dtype="u8")
        learn = sample.is_reference
        none = np.zeros((0, len(codes)), dtype=np.float32)
        undated = np.full(len(codes), -1)
        features = Features(none, none, np.zeros(0, bool), keys, sample.weights, undated, seed)
        # With two classes a rising curve is all there is to learn. With more, the other classes'
        # scores say something too, which a second model picks up.
        members = [scores]
        if len(classes) > 2:
            features = features.with_columns(np.hstack(bends(scores)[1::2]))
            members += class_members(features, codes, learn, len(classes))
        recalibrated = calibrated(features, members, codes, learn)
        return as_priors(classes, sample, by_em(sample, recalibrated), "em")


def as_priors(classes: Classes, sample: Sample, shares: Shares, method: str) -> Priors:
    """`classes` and `shares` may end with some that the reference lacks.

    Shares that the data cannot fix give class weights of 1, so that applying them changes nothing.
    """
    known, reference = classes.labels[: sample.classes], sample.reference_shares
    width = np.average(shares.high - shares.low, weights=shares.values)
    identifiable = shares.identifiable and bool(width < _USELESS_WIDTH)
    weights = shares.values[: sample.classes] / reference if identifiable else np.ones(len(known))
    estimates = map(Estimate, shares.values.tolist(), shares.low.tolist(), shares.high.tolist())
    return Priors(
        reference=dict(zip(known, reference.tolist(), strict=True)),
        incoming=dict(zip(classes.labels, estimates, strict=True)),
        class_weight=dict(zip(known, weights.tolist(), strict=True)),
        method=method,
        p_value=shares.p_value,
        identifiable=identifiable,
    )


def _table(given: Any, name: str) -> pd.DataFrame:
    if hasattr(given, "to_pandas"):
        given = given.to_pandas()
    try:
        table = pd.DataFrame(given)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a list, an array or a frame: {error}") from None
    if table.empty:
        raise InputError(f"{name} has no rows.")
    return table


def _probabilities(given: Any, classes: Classes, name: str) -> Floats:
    table = _table(given, name)
    if table.isna().any(axis=None):
        raise InputError(f"{name} holds nulls. Leave those rows out.")
    names = list(table.columns)
    is_named = UNSEEN not in classes.positions(names) and hasattr(given, "columns")
    if len(names) == 1 and not is_named:
        predicted = classes.codes(table.iloc[:, 0])
        if (predicted >= 0).all():
            return np.eye(len(classes))[predicted]
        if len(classes) > 2 or np.isnan(numbers(table.iloc[:, 0])).any():
            stranger = table.iloc[:, 0][predicted < 0].iloc[0]
            raise InputError(
                f"{name} holds {stranger!r}, which is not among the reference's labels. "
                "Pass predicted labels, or a column of probabilities for each class."
            )
        names = [classes.labels[1]]
    elif not is_named and names == list(range(len(names))):
        if len(names) != len(classes):
            raise InputError(
                f"{name} has {len(names)} columns for {len(classes)} classes. If the reference "
                "lacks a class, pass a frame whose columns are named for the classes."
            )
        names = list(classes.labels)
    values = np.column_stack([numbers(column) for _, column in table.items()])
    if np.isnan(values).any():
        raise InputError(f"{name} holds values that are not finite numbers.")
    return by_class(values, names, classes, name)
