"""Read the target and the model's outputs, and refuse a call that cannot mean anything.

The reference is taken to be right. What is wrong there is a wrong call, and what is wrong in the
batch is a reason to block it.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pandas as pd

from shiftguard._core.arrays import Floats
from shiftguard._core.errors import InputError
from shiftguard._core.options import Options
from shiftguard._core.phrases import listed, quoted
from shiftguard._core.results.labels import METRICS, Metric
from shiftguard._core.results.verdict import Reason
from shiftguard._labels.classes import NULL, UNSEEN, Classes, numbers
from shiftguard._labels.scores import by_class
from shiftguard._table.columns.type_changes import type_change
from shiftguard._table.values.cells import read_cells


@dataclass(frozen=True)
class Target:
    name: str
    classes: Classes
    metric: Metric
    #: Of two classes, the one that F1 and average precision are about.
    positive: int = 1

    @property
    def is_continuous(self) -> bool:
        return self.classes.edges is not None

    @property
    def parts(self) -> str:
        """What a sentence calls the classes. A continuous target has none."""
        return "the target's ranges" if self.is_continuous else "classes"

    @property
    def shares(self) -> str:
        return "shares of the target's ranges" if self.is_continuous else "class shares"


def check_options(reference: pd.DataFrame, options: Options) -> None:
    """Raise InputError where the options on labels do not fit the reference."""
    if options.target is None:
        needing = {"prediction": options.prediction, "proba": options.proba}
        needing["assume='label'"] = options.assume if options.assume == "label" else None
        for name, value in needing.items():
            if value is not None:
                raise InputError(f"{name} needs target=, the column that holds the true labels.")
    elif len(reference):
        read_target(reference, options)


def read_target(reference: pd.DataFrame, options: Options) -> Target:
    name = cast(str, options.target)
    column = reference[name]
    if column.isna().all():
        raise InputError(f"target={name!r} is null in every reference row. Name a labelled column.")
    if name in options.label_columns[1:]:
        raise InputError(f"target={name!r} is also given as the model's output. Name two columns.")
    cells = read_cells(column)
    # Text that spells dates has labels, and may name classes such as months.
    if column.dtype.kind == "m" or (cells.holds == "time" and cells.labels is None):
        raise InputError(f"target={name!r} holds times. Turn them into numbers or classes.")
    task = options.task or _inferred_task(reference, column, options)
    is_continuous = task == "regression"
    metric = cast(Metric, options.metric or ("mae" if is_continuous else "accuracy"))
    if (METRICS[metric].reads == "values") != is_continuous:
        for_classes = "accuracy, f1, log_loss, roc_auc or average_precision"
        fitting = "mae or rmse" if is_continuous else for_classes
        raise InputError(f"metric={metric!r} does not fit {task}. Use {fitting}, or set task=.")
    if is_continuous and options.proba:
        raise InputError("proba= does not fit regression. Pass prediction= instead.")
    if METRICS[metric].reads == "probabilities" and options.prediction and not options.proba:
        raise InputError(f"metric={metric!r} needs the model's probabilities. Pass proba=.")
    if is_continuous and (not _is_numeric(column) or np.isnan(numbers(column)).all()):
        raise InputError(f"target={name!r} does not hold finite numbers, which regression needs.")
    target = Target(
        name, Classes.of_quantiles(column) if is_continuous else Classes.of_labels(column), metric
    )
    if not len(target.classes):
        raise InputError(
            f"target={name!r} is blank in every reference row. Name a labelled column."
        )
    _check_outputs(reference, target, options)
    # Of two classes, the only one that `proba` names is the one that the metric is about.
    named = options.proba or {}
    if len(target.classes) == 2 and len(named) == 1 and None not in named:
        return replace(target, positive=target.classes.positions(named)[0])
    return target


def read_probabilities(frame: pd.DataFrame, target: Target, options: Options) -> Floats:
    proba = options.proba or {}
    if None in proba:
        if len(target.classes) != 2:
            raise InputError(
                f"proba={proba[None]!r} is one column, which fits two classes, and "
                f"{target.name!r} has {len(target.classes):,}. Pass proba={{class: column, ...}}."
            )
        proba = {target.classes.labels[1]: proba[None]}
    table = np.column_stack([numbers(frame[column]) for column in proba.values()])
    return by_class(table, list(proba), target.classes, f"proba= ({listed(proba.values())})")


def batch_problems(
    reference: pd.DataFrame, incoming: pd.DataFrame, options: Options
) -> Iterator[Reason]:
    """Faults of the incoming batch in the target and the model's columns."""
    for name in dict.fromkeys(options.label_columns):
        if name in incoming.columns and incoming[name].notna().any():
            before, after = reference[name], incoming[name]
            # Labels such as 1, 2 and "3+" may all be numbers in one batch.
            if _is_numeric(before) or (_is_numeric(after) and np.isnan(numbers(before)).all()):
                change = type_change(name, (read_cells(before), read_cells(after)), None)
                yield from filter(None, [change])
        elif name == options.target:
            continue  # Its labels have not arrived yet.
        elif name in incoming.columns:
            message = f"{quoted(name)} is null in every incoming row."
            yield Reason("all_null", message, columns=(name,))
        else:
            message = f"The incoming batch lacks the model's {quoted(name)}."
            yield Reason("missing_column", message, columns=(name,))


def _inferred_task(reference: pd.DataFrame, column: pd.Series, options: Options) -> str:
    if options.proba or read_cells(column).holds != "number":
        return "classification"
    if options.metric is not None:
        return "regression" if METRICS[options.metric].reads == "values" else "classification"
    if options.target in options.categorical or isinstance(column.dtype, pd.CategoricalDtype):
        return "classification"
    values = numbers(column)
    levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(levels) <= 2:
        return "classification"
    if options.prediction is not None:
        predicted = numbers(reference[options.prediction])
        if (predicted % 1 > 0).any() and not (levels % 1).any():
            return "regression"
    # Many classes are numbered from 0 or 1 with no gaps. So are counts, but their tail is thin.
    are_numbered = levels[0] in (0, 1) and (np.diff(levels) == 1).all()
    are_common = np.quantile(counts, 0.1) >= max(counts.mean() / 4, 5)
    are_few = len(levels) <= 20 and counts.mean() >= 5
    is_class = are_few or (are_numbered and are_common and len(levels) <= 100)
    return "classification" if is_class else "regression"


def _check_outputs(reference: pd.DataFrame, target: Target, options: Options) -> None:
    for name in options.label_columns[1:]:
        if reference[name].isna().all():
            raise InputError(f"Column {name!r} is null in every reference row. Score those rows.")
        holds_labels = name == options.prediction and not target.is_continuous
        if not holds_labels and not _is_numeric(reference[name]):
            raise InputError(f"Column {name!r} must hold the model's outputs as numbers.")
    if options.proba:
        read_probabilities(reference, target, options)
    if options.prediction is not None and not target.is_continuous:
        codes = target.classes.codes(reference[options.prediction])
        if (codes[codes != NULL] == UNSEEN).mean() > 0.5:
            raise InputError(
                f"prediction={options.prediction!r} does not hold the classes of {target.name!r}. "
                "Pass probabilities as proba={class: column}, or set task='regression'."
            )


def _is_numeric(column: pd.Series) -> bool:
    return read_cells(column).holds in ("number", "boolean")
