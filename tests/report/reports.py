"""Reports built by hand, so that storage and rendering are tested apart from the statistics."""

from dataclasses import replace

import numpy as np
import pandas as pd

from shiftguard import Estimate, Policy, Report
from shiftguard._core.results.features import ColumnChange, Profile, Region, Shift, Support
from shiftguard._core.results.findings import Findings
from shiftguard._core.results.labels import Concept, Performance, Priors
from shiftguard._core.results.verdict import Reason
from shiftguard._core.results.weights import Weights


def column(name, share, description="median 37 to 45"):
    return ColumnChange(name, share, "location", description, 1e-6, 0.2, 0.0, 0.0, 0.0, 1.0)


def findings(*, names=("age", "plan"), value="Mobile", classes=(0, 1), rows=200, seed=0):
    """Findings with every step present. `value` stands wherever the data can be quoted."""
    weights = np.random.default_rng(seed).lognormal(sigma=0.4, size=rows)
    columns = tuple(column(name, 1 / len(names), f"new value `{value}`") for name in names)
    rule = f"{names[0]} = '{value}'"
    share = 1 / len(classes)
    return Findings(
        reference_rows=rows,
        incoming_rows=rows,
        shift=Shift(Estimate(0.7, 0.65, 0.75), 1e-6, {c.name: c.share for c in columns}, columns),
        support=Support(
            Estimate(0.2, 0.15, 0.25),
            (Region(rule, rule, names[:1], 0, rows // 5, ({names[0]: value},)),),
            pd.Series((np.arange(rows) + seed) % 5 == 0, name="unsupported"),
        ),
        weights=Weights(
            "covariate",
            0.8 * rows + seed,
            0.01,
            0.52,
            0.3,
            pd.Series(weights / weights.mean(), name="sample_weight"),
            training_strength=1.0,
        ),
        priors=Priors(
            dict.fromkeys(classes, share),
            dict.fromkeys(classes, Estimate(share, share / 2, share * 1.5)),
            dict.fromkeys(classes, 1.0),
            "em",
        ),
        performance=Performance("accuracy", 0.9, Estimate(0.85, 0.8, 0.88), 0.7, "stand-in"),
        concept=Concept(0.001, 0.3, rows, {"covariates": 0.01, "relation": 0.2}, "log_loss"),
        kind="concept",
        kind_evidence="The labels fit the reference's relation worse than chance allows.",
        left_out={f"{names[0]}_id": "it identifies rows"},
        warnings=("The rows look clustered.",),
        profiles=(
            Profile(names[0], False, (value, "other"), (0.0, 1.0), (0.2, 0.8), (0.0, 1.0)),
            Profile(names[-1], True, (value,) * 5, (0.2,) * 5, (0.2,) * 5, (0.2,) * 5),
        ),
    )


def report(**options):
    return Report.from_findings(findings(**options), Policy())


def bad_batch(message="The column `age` is missing from the incoming batch."):
    problem = Reason("missing_columns", message, columns=("age",))
    bad = Findings(reference_rows=200, incoming_rows=200, problems=(problem,))
    return Report.from_findings(bad, Policy())


def with_rows(base, *, index=None, keys=None):
    """The report with its per-row results on another index, and with a key column."""
    weights, flags = base.weights.sample_weight, base.support.unsupported
    if index is not None:
        weights, flags = weights.set_axis(index), flags.set_axis(index)
    keys = None if keys is None else keys.set_axis(weights.index)
    return replace(
        base,
        weights=replace(base.weights, sample_weight=weights),
        support=replace(base.support, unsupported=flags),
        reference_keys=keys,
        incoming_keys=keys,
    )


def passing():
    quiet = Shift(Estimate(0.5, 0.45, 0.55), 0.6, {"age": 0.0}, (column("age", 0.0),))
    found = Findings(reference_rows=200, incoming_rows=200, shift=quiet, kind="none")
    return Report.from_findings(found, Policy())
