"""What the steps on labels found: class shares, the model's metric, and concept shift."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

from shiftguard._core.results.verdict import Estimate

Label = bool | int | float | str
Kind = Literal["none", "covariate", "label", "mixed", "concept"]
Metric = Literal["accuracy", "f1", "log_loss", "roc_auc", "average_precision", "mae", "rmse"]


class MetricFacts(NamedTuple):
    title: str
    #: What it reads of a model: its probabilities, its predicted classes, or its predicted values.
    reads: Literal["probabilities", "classes", "values"]
    #: It runs from 0 to 1, and higher is better. The other metrics are losses.
    is_rate: bool
    #: The loss per row whose change is split by cause.
    loss: str = "error rate"
    #: False where the metric does not follow from the mean of that loss.
    is_mean: bool = True
    #: The metric is the square root of that mean.
    is_root: bool = False

    @property
    def power(self) -> int:
        """The power to which a row's error is raised, where that is a number."""
        return 1 if self.loss == "absolute error" else 2

    def least_loss(self, level: float) -> float:
        """The least worsening from this value that is worth a new model.

        It is a judgement: a tenth of the loss, or of a rate's way to its nearer end, and a point.
        """
        return max(0.1 * min(level, 1 - level), 0.01) if self.is_rate else 0.1 * level


METRICS = {
    "accuracy": MetricFacts("accuracy", "classes", is_rate=True),
    "f1": MetricFacts("F1", "classes", is_rate=True, is_mean=False),
    "log_loss": MetricFacts("log loss", "probabilities", is_rate=False, loss="log loss"),
    "roc_auc": MetricFacts("ROC AUC", "probabilities", is_rate=True, is_mean=False),
    "average_precision": MetricFacts(
        "average precision", "probabilities", is_rate=True, is_mean=False
    ),
    "mae": MetricFacts("MAE", "values", is_rate=False, loss="absolute error"),
    "rmse": MetricFacts("RMSE", "values", is_rate=False, loss="squared error", is_root=True),
}


@dataclass(frozen=True)
class Priors:
    """Class shares on both sides. A continuous target's classes are quantile bins, as text."""

    reference: dict[Label, float]
    incoming: dict[Label, Estimate]
    #: p(y) / q(y), or 1 for every class where the shares are not `identifiable`.
    class_weight: dict[Label, float]
    #: em or bbse under label shift, covariate under covariate shift, or observed where incoming
    #: labels were counted.
    method: str
    #: Of the test that the shares did not change.
    p_value: float = 1.0
    #: False where the data cannot fix the shares: the scores are weak, or the intervals useless.
    identifiable: bool = True
    #: The data cannot tell label shift from covariate shift, so the intervals hold under either.
    spans_both: bool = False
    #: How many past periods' errors the intervals come from.
    past_periods: int = 0
    #: The share of the estimated change that is kept, by how such estimates fared in those periods.
    trust: float = 1.0

    @property
    def largest_change(self) -> float:
        return max(abs(p.value - self.reference.get(y, 0.0)) for y, p in self.incoming.items())


@dataclass(frozen=True)
class Pooled:
    """The model's metric on the batch and the periods just before it, taken together."""

    #: How many periods, the batch among them, and when the first of them began.
    periods: int
    since: str
    labelled_rows: int
    #: The metric in the reference's earlier periods, and in these.
    before: float
    observed: float
    #: Of the test that it is no worse. It allows for the search for where the loss began.
    p_value: float


@dataclass(frozen=True)
class Performance:
    """The model's metric on the reference, and on the incoming batch."""

    metric: Metric
    reference: float
    #: Estimated without incoming labels, so blind to concept shift.
    expected: Estimate
    observed: float | None
    #: "user" for the `prediction` or `proba` columns, "stand-in" for our cross-fitted model.
    model: Literal["user", "stand-in"]
    #: Of the tests that the expected and the observed metric are no worse than the reference's.
    expected_p_value: float = 1.0
    observed_p_value: float = 1.0
    #: How much worse than on the reference the metric may ordinarily be.
    ordinary_loss: float = 0.0
    #: How many past periods' errors the interval, and `ordinary_loss`, come from.
    past_periods: int = 0
    #: The share of the estimated change that is kept, by how such estimates fared in those periods.
    trust: float = 1.0
    #: False where the labelled incoming rows are no random part of the batch.
    observed_speaks_for_batch: bool = True
    #: With `time=` and your model's outputs: the latest periods, where together they look worse.
    pooled: Pooled | None = None

    def worsening(self, value: float) -> float:
        """How much worse than on the reference `value` is, in the metric's units."""
        return self.reference - value if METRICS[self.metric].is_rate else value - self.reference


@dataclass(frozen=True)
class Concept:
    """Whether P(y given x) changed on the shared support, beyond what new priors explain."""

    p_value: float
    #: The share of the incoming loss that learning the new relation would remove.
    size: float
    labelled_rows: int
    #: The change in loss by cause: covariates, priors, relation and unsupported.
    loss_change: dict[str, float]
    #: The loss that `loss_change` splits.
    loss: str
    #: Labelled incoming rows that lie outside the shared support, and so were not tested.
    untested_rows: int = 0

    @property
    def speaks_for_batch(self) -> bool:
        """False where most labelled rows could not be tested."""
        return self.labelled_rows >= self.untested_rows
