"""The public result types: small, frozen, and free of numerical imports.

Column names are always text here. Shares run from 0 to 1. No field is ever NaN or infinite.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Literal, NoReturn

from shiftguard._errors import InputError

if TYPE_CHECKING:
    from pandas import Series
else:
    Series = Any

Label = bool | int | float | str
Basis = Literal["covariate", "label"]
Kind = Literal["none", "covariate", "label", "mixed", "concept"]
Metric = Literal["accuracy", "log_loss", "roc_auc", "mae", "rmse"]


class Action(StrEnum):
    """What the pipeline should do, from mildest to worst. Equal to its string."""

    PASS = "pass"
    REWEIGHT = "reweight"
    UPDATE = "update"
    BLOCK = "block"

    @classmethod
    def _missing_(cls, value: object) -> Action:
        for action in cls:
            if action == str(value).strip().lower():
                return action
        raise InputError(f"{value!r} is not an action. Use one of: {', '.join(cls)}.")

    @property
    def severity(self) -> int:
        return list(Action).index(self)

    def reaches(self, fail_on: str) -> bool:
        """Whether this action is `fail_on` or worse."""
        return self.severity >= Action(fail_on).severity


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Reason:
    """One finding behind a verdict. Only `message` can quote values from the data."""

    code: str
    message: str
    observed: float | None = None
    limit: float | None = None
    action: Action = Action.BLOCK
    columns: tuple[str, ...] = ()


@dataclass(frozen=True)
class Verdict:
    """The action, its reasons (worst first, never empty), and what to do next."""

    action: Action
    reasons: tuple[Reason, ...]
    next_step: str

    def __bool__(self) -> NoReturn:
        raise TypeError("A verdict is neither true nor false. Test `verdict.action == 'pass'`.")


@dataclass(frozen=True)
class ColumnChange:
    """How one column differs between the batches.

    `description` quotes values; `kind` names the change without them: none, nulls, infinities,
    scale, new_value, value_share, location, spread, shape, relation or vectors.
    """

    name: str
    share: float
    kind: str
    description: str
    p_value: float
    #: Largest gap between the two distribution functions; total variation for categories.
    distance: float
    #: Share of incoming rows beyond the reference's range, or in categories that it lacks.
    outside: float
    reference_nulls: float
    incoming_nulls: float
    nulls_p_value: float
    #: The other column, when the change lies between the two and in neither alone.
    partner: str | None = None
    #: Share of incoming values, zeros apart, that the reference never holds.
    unseen: float = 0.0
    #: How far values lie from what the other columns predict, in the reference's errors.
    residual: float = 0.0
    #: Share of incoming rows that would fit better with this column and another exchanged.
    swapped: float = 0.0


@dataclass(frozen=True)
class Shift:
    """Whether a classifier can tell the batches apart, and by which columns."""

    auc: Estimate
    p_value: float
    #: Each column's share in the shift, largest first. They sum to 1, or are all 0.
    importances: dict[str, float]
    #: Every compared column, in the order of `importances`.
    columns: tuple[ColumnChange, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class Region:
    """Incoming rows that the reference has next to nothing like."""

    #: A SQL condition that selects the rows, or None where no short one exists.
    rule: str | None
    #: The rule, or words that stand in for it. Quotes values.
    description: str
    columns: tuple[str, ...]
    reference_rows: int
    incoming_rows: int
    #: A few of the incoming rows, as text, on a few columns.
    examples: tuple[dict[str, str], ...] = field(default=(), repr=False)


@dataclass(frozen=True, eq=False)
class Support:
    """Which incoming rows the reference cannot speak for."""

    unsupported_fraction: Estimate
    regions: tuple[Region, ...]
    #: One boolean per incoming row, on the input's index. None in a summary read from a dict.
    unsupported: Series = field(default=None, repr=False)


@dataclass(frozen=True, eq=False)
class Weights:
    """Weights that make the reference stand in for the incoming batch."""

    basis: Basis
    effective_sample_size: float
    clipped_fraction: float
    #: The AUC that is left once the reference is weighted; 0.5 is a full correction.
    residual_auc: float
    #: Pareto index of the largest weights, or None where they have no tail.
    tail_index: float | None = None
    #: One weight per reference row, of mean 1, on the input's index. None in a summary.
    sample_weight: Series = field(default=None, repr=False)


@dataclass(frozen=True)
class Priors:
    """Class shares on both sides. A continuous target's classes are quantile bins, as text."""

    reference: dict[Label, float]
    incoming: dict[Label, Estimate]
    #: p(y) / q(y).
    class_weight: dict[Label, float]
    #: em, bbse, or observed where incoming labels were counted.
    method: str
    #: Of the test that the shares did not change.
    p_value: float = 1.0
    #: False where the scores cannot tell the classes apart well enough to fix the shares.
    identifiable: bool = True

    @property
    def largest_change(self) -> float:
        return max(abs(p.value - self.reference.get(y, 0.0)) for y, p in self.incoming.items())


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

    def worsening(self, value: float) -> float:
        """How much worse than on the reference `value` is, in the metric's units."""
        higher_is_better = self.metric in ("accuracy", "roc_auc")
        return self.reference - value if higher_is_better else value - self.reference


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


@dataclass(frozen=True)
class Profile:
    """One column's distribution over a few cells, for plotting. `cells` quote values."""

    column: str
    ordered: bool
    cells: tuple[str, ...]
    reference: tuple[float, ...]
    incoming: tuple[float, ...]
    reweighted: tuple[float, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class Findings:
    """All that a comparison measured. A step that could not run is None, and is in `skipped`."""

    reference_rows: int
    incoming_rows: int
    shift: Shift | None = None
    support: Support | None = None
    weights: Weights | None = None
    priors: Priors | None = None
    performance: Performance | None = None
    concept: Concept | None = None
    #: None only where the batches could not be compared.
    kind: Kind | None = None
    #: Why `kind` is what it is, and what the data cannot tell. Quotes no values.
    kind_evidence: str = ""
    #: Faults that block under any policy, such as a column gone.
    problems: tuple[Reason, ...] = ()
    #: {step: why it did not run}. Quotes no values.
    skipped: dict[str, str] = field(default_factory=dict)
    #: {column: why it is not compared}. Quotes no values.
    left_out: dict[str, str] = field(default_factory=dict)
    #: Cautions that do not change the action. Quote no values.
    warnings: tuple[str, ...] = ()
    #: Share of incoming rows that are copies of reference rows.
    overlap: float = 0.0
    profiles: tuple[Profile, ...] = field(default=(), repr=False)
    #: The `key` column of each side, named and indexed as in the input.
    reference_keys: Series | None = field(default=None, repr=False)
    incoming_keys: Series | None = field(default=None, repr=False)

    @property
    def _classes_are_ranges(self) -> bool:
        return self.performance is not None and self.performance.metric in ("mae", "rmse")
