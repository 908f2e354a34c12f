"""The public functions: name two tables, get a report or one step of it."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from datetime import timedelta
from typing import Any, Literal

from shiftguard._compare.policy.fault_rules import unknown_columns
from shiftguard._compare.policy.policy import Policy, as_policy
from shiftguard._compare.run import audit as audit
from shiftguard._compare.run import check_faults as check_faults
from shiftguard._compare.run import run, run_step
from shiftguard._core.errors import InputError
from shiftguard._core.options import Options
from shiftguard._core.results.features import Shift, Support
from shiftguard._core.results.labels import Metric
from shiftguard._core.results.weights import Weights
from shiftguard._report.report import Report

Columns = Hashable | Iterable[Hashable]


def compare(
    reference: Any,
    incoming: Any,
    *,
    target: Hashable | None = None,
    prediction: Hashable | None = None,
    proba: Mapping[Any, Hashable] | str | None = None,
    ignore: Columns = (),
    categorical: Columns = (),
    group: Hashable | None = None,
    key: Hashable | None = None,
    time: Hashable | None = None,
    every: str | int | timedelta | None = None,
    segment: Hashable | None = None,
    text: Columns = (),
    sample_weight: Hashable | None = None,
    model: Any = None,
    task: Literal["classification", "regression"] | None = None,
    metric: Metric | None = None,
    assume: Literal["covariate", "label"] | None = None,
    classifier: Any = None,
    policy: Policy | Mapping[str, Any] | str | os.PathLike[str] | None = None,
    max_rows: int = 100_000,
    n_jobs: int | None = None,
    seed: int = 0,
    progress: Callable[[str], None] | None = None,
) -> Report:
    """Compare an incoming batch with the reference, and decide what the pipeline should do.

    Args:
        reference: The table that the model learns from: a pandas, Polars, Arrow or Spark
            frame, a NumPy array, a file, folder, glob or URL, or a SQL `Table`.
        incoming: The table that the model now meets, named in any of the same ways.
        target: The label column. The incoming batch may lack it, or hold it for some rows.
        prediction: The column of your model's predictions.
        proba: {class: column} of your model's predicted probabilities. With two classes, the
            name of the later one's column is enough.
        ignore: Columns to leave out.
        categorical: Columns of numbers that are codes, with no order.
        group: A column whose rows belong together, such as a customer or a day.
        key: A column that identifies a row. It is carried into the per-row outputs.
        time: The column that dates the rows, or orders them as a number. The limits that you
            do not set are then learned from the reference's own past periods.
        every: The length of a batch, such as "7D", "M" or a number of rows. By default it is
            this batch's, so a batch that was cut short shows only when this is given.
        segment: A column whose values, such as countries or tenants, are each judged too.
        text: Columns of prose. Most are recognised without being named.
        sample_weight: A column of weights that the rows already carry. The batch may lack it.
        model: Your unfitted estimator or pipeline. It is cross-fitted on the reference, and
            the metric and the strength of the training weights are then its own.
        task: "classification" or "regression". Inferred from the target unless given.
        metric: What `report.performance` measures. By default accuracy, or MAE.
        assume: "covariate" or "label": the kind of shift, where the data cannot tell.
        classifier: "logistic", "trees" or a scikit-learn classifier, to tell the batches apart.
        policy: The limits: a `Policy`, a dict of its fields, or a saved policy's location.
        max_rows: The most rows per side that models learn from, drawn uniformly. Weights and
            flags still cover every row.
        n_jobs: Threads to use. By default, as many as the process's CPU limit allows.
        seed: The same inputs and seed give the same report.
        progress: Called with a few words as each step starts.

    Returns:
        The report. A bad batch (empty, a column gone, numbers turned into text) gives a
        report whose action is `block`, with every reason.

    Raises:
        InputError: The call is wrong, or a file is not a table. A retry would not help.
        SourceError: A table could not be reached. A retry may succeed.

    Rows are taken to be independent, unless `group` or `time` says otherwise.

    >>> import numpy as np, pandas as pd
    >>> ages = pd.DataFrame({"age": np.random.default_rng(0).normal(40, 10, 2000)})
    >>> print(compare(ages[:1000], ages[1000:] + 4).verdict.action)
    reweight
    """
    return compare_with(reference, incoming, _options(locals()), as_policy(policy))


def compare_with(reference: Any, incoming: Any, options: Options, policy: Policy) -> Report:
    """`compare`, for callers in this package that hold their options already."""
    findings = run(reference, incoming, options, policy)
    notes = (*findings.warnings, *unknown_columns(policy, findings))
    return Report.from_findings(replace(findings, warnings=notes), policy)


def measure_shift(
    reference: Any,
    incoming: Any,
    *,
    target: Hashable | None = None,
    ignore: Columns = (),
    categorical: Columns = (),
    group: Hashable | None = None,
    key: Hashable | None = None,
    text: Columns = (),
    sample_weight: Hashable | None = None,
    classifier: Any = None,
    max_rows: int = 100_000,
    n_jobs: int | None = None,
    seed: int = 0,
) -> Shift:
    """Test whether a classifier can tell the batches apart, and find by which columns.

    The arguments are those of `compare`. `target` and `key` are left out of the features.

    Raises:
        InputError: The call is wrong, or the batch cannot be compared. It names every cause.
        SourceError: A table could not be reached.

    The p-value holds for independent rows, or for independent groups where `group` names them.

    >>> import numpy as np, pandas as pd
    >>> ages = pd.DataFrame({"age": np.random.default_rng(0).normal(40, 10, 2000)})
    >>> shift = measure_shift(ages[:1000], ages[1000:] + 4)
    >>> shift.p_value < 0.01, list(shift.importances)
    (True, ['age'])
    """
    return _step("shift", reference, incoming, _options(locals()))


def measure_support(
    reference: Any,
    incoming: Any,
    *,
    target: Hashable | None = None,
    ignore: Columns = (),
    categorical: Columns = (),
    group: Hashable | None = None,
    key: Hashable | None = None,
    text: Columns = (),
    sample_weight: Hashable | None = None,
    classifier: Any = None,
    max_rows: int = 100_000,
    n_jobs: int | None = None,
    seed: int = 0,
) -> Support:
    """Find the incoming rows that the reference has next to nothing like.

    The arguments and errors are those of `measure_shift`. A region that the reference only thinly
    covers still counts as supported.

    >>> import numpy as np, pandas as pd
    >>> ages = pd.DataFrame({"age": np.random.default_rng(0).normal(40, 10, 2000)})
    >>> older = pd.concat([ages[1000:1900], ages[1900:] + 100])
    >>> round(measure_support(ages[:1000], older).unsupported_fraction.value, 1)
    0.1
    """
    return _step("support", reference, incoming, _options(locals()))


def estimate_weights(
    reference: Any,
    incoming: Any,
    *,
    target: Hashable | None = None,
    ignore: Columns = (),
    categorical: Columns = (),
    group: Hashable | None = None,
    key: Hashable | None = None,
    text: Columns = (),
    sample_weight: Hashable | None = None,
    classifier: Any = None,
    max_rows: int = 100_000,
    n_jobs: int | None = None,
    seed: int = 0,
) -> Weights:
    """Weight each reference row by p(x)/q(x), so that the reference stands in for the batch.

    The arguments and errors are those of `measure_shift`. These weights assume covariate
    shift; `compare` with a `target` gives label weights where the shift is in the labels.

    >>> import numpy as np, pandas as pd
    >>> ages = pd.DataFrame({"age": np.random.default_rng(0).normal(40, 10, 2000)})
    >>> weights = estimate_weights(ages[:1000], ages[1000:] + 4).sample_weight
    >>> bool(np.average(ages["age"][:1000], weights=weights) > 42)
    True
    """
    return _step("weights", reference, incoming, _options(locals()))


def _options(arguments: Mapping[str, Any]) -> Options:
    return Options(**{name: arguments[name] for name in arguments.keys() & Options.__annotations__})


def _step(name: str, reference: Any, incoming: Any, options: Options) -> Any:
    findings = run_step(name, reference, incoming, options)
    result = getattr(findings, name)
    if result is None:
        causes = [problem.message for problem in findings.problems] or findings.skipped.values()
        raise InputError(f"The batches cannot be compared. {' '.join(causes)}")
    return result
