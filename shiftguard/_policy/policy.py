"""The limits that turn findings into an action."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from datetime import timedelta
from numbers import Real
from typing import Any

from shiftguard._core.durations import parse_every, seconds_in
from shiftguard._core.errors import InputError
from shiftguard._core.phrases import quoted
from shiftguard._core.results.faults import MARKS
from shiftguard._core.results.findings import Findings
from shiftguard._core.results.verdict import Verdict
from shiftguard._policy.decide import decide

FORMAT_VERSION = 2

_RANGES = {
    "alpha": (1e-12, 1.0),
    "max_auc": (0.5, 1.0),
    "max_residual_auc": (0.5, 1.0),
    "max_unsupported": (0.0, 1.0),
    "max_prior_change": (0.0, 1.0),
    "max_null_rise": (0.0, 1.0),
    "max_concept_size": (0.0, 1.0),
    "max_expected_loss": (0.0, math.inf),
    "min_effective_rows": (0.0, math.inf),
    "min_rows": (0.0, math.inf),
    "max_lag": (0.0, math.inf),
    "max_faulty": (0.0, 0.5),
}
_COLUMN_MEASURES = {
    "distance": 1,
    "outside": 1,
    "unseen": 1,
    "swapped": 1,
    "null_rise": 1,
    "residual": math.inf,
    **dict.fromkeys(MARKS, math.inf),
    **dict.fromkeys(("sentinel", "pile", "end_pile", "converted", "new_values", "cut_short"), 1),
}


@dataclass(frozen=True, kw_only=True)
class Policy:
    """Every limit of the gate. A change must be significant and past its limit to count.

    With `time=`, the limits that you do not give are learned from the reference's past.

    Attributes:
        alpha: Significance level. At 0.01 a nightly gate on unshifted data passes this hurdle
            by chance a few times a year at most.
        max_auc: Above this the action is `reweight`. 0.55 is a move of about a sixth of a
            standard deviation in one column, below which weights barely differ from 1.
        max_unsupported: Above this share of unsupported incoming rows the action is `block`.
            At 1% even a model that fails on all of them loses one point of accuracy.
        max_prior_change: Above this change in a class's share, under label shift, the action
            is `reweight`. Estimates err by about 2 points, so 5 points stand clear of that.
        max_null_rise: Above this rise in a column's share of nulls the action is `block`.
            Such a fault barely moves the AUC: 5% nulls give 0.525.
        max_concept_size: Above this share of the incoming loss owed to a changed P(y given x)
            the action is `update`. Less than 5% is rarely worth a new model.
        max_expected_loss: If set, a shift passes when the metric is expected to worsen by no
            more than this, in the metric's units. Unset, since only you know what is harmless.
        max_residual_auc: Weights that leave an AUC above this, and above `max_auc`, give
            `block`, not `reweight`. At 0.75 the batches are still a standard deviation apart.
        min_effective_rows: Weights worth fewer rows than this give `block`, not `reweight`.
            A mean over 50 rows is already uncertain by a seventh of a standard deviation.
        min_rows: Fewer rows on either side give `block`. False alarms are measured from 50
            rows up, and a smaller batch would pass for want of power.
        column_limits: {column: {measure: limit}}, past which the action is `block`. The
            measures are `null_rise` and, from `ColumnChange`, `distance`, `outside`, `unseen`,
            `residual` and `swapped`, and the marks of a fault in `report.marks`.
        max_lag: How far a batch may lie before the time that it should cover without being
            stale: a period such as "2D", a timedelta, or seconds. Kept as seconds.
        chosen: The names of the limits that were given, and so are never learned.
    """

    alpha: float = 0.01
    max_auc: float = 0.55
    max_unsupported: float = 0.01
    max_prior_change: float = 0.05
    max_null_rise: float = 0.05
    max_concept_size: float = 0.05
    max_expected_loss: float | None = None
    max_residual_auc: float = 0.75
    min_effective_rows: float = 50
    min_rows: int = 50
    column_limits: Mapping[str, Mapping[str, float]] = field(default_factory=dict, hash=False)
    max_lag: Any = 0
    max_faulty: float = 0.0
    chosen: frozenset[str] = field(default=frozenset(), compare=False, repr=False)

    def __new__(cls, **given: Any) -> Policy:
        # Only here can a limit that was given at its default value be told from one left out.
        policy = super().__new__(cls)
        object.__setattr__(policy, "_given", () if "chosen" in given else tuple(given))
        return policy

    def __post_init__(self) -> None:
        object.__setattr__(self, "max_lag", _as_seconds(self.max_lag))
        for name, (low, high) in _RANGES.items():
            if name != "max_expected_loss" or self.max_expected_loss is not None:
                object.__setattr__(self, name, _checked(name, getattr(self, name), low, high))
        object.__setattr__(self, "column_limits", _checked_column_limits(self.column_limits))
        if not isinstance(self.chosen, list | set | frozenset | tuple) or any(
            name not in LIMITS for name in self.chosen
        ):
            raise InputError(f"chosen={self.chosen!r} must list limits among: {', '.join(LIMITS)}.")
        changed = [name for name in LIMITS if getattr(self, name) != getattr(Policy, name, {})]
        chosen = frozenset([*self.chosen, *vars(self).pop("_given"), *changed])
        object.__setattr__(self, "chosen", chosen)

    def decide(self, report: Findings) -> Verdict:
        """Judge a report by these limits, with nothing recomputed."""
        if getattr(report, "omitted", {}).keys() & {
            "shift.columns",
            "marks",
            "by_segment.findings",
        }:
            raise InputError(
                "This report is a summary that lacks some columns, so a fault in them would be "
                "missed. Judge the whole report: Report.load(folder), or to_dict(full=True)."
            )
        return decide(self, report)

    def with_limits(self, **limits: Any) -> Policy:
        """A copy with these limits chosen."""
        return replace(self, **limits, chosen=self.chosen.union(limits))

    def in_force(self, report: Findings) -> Policy:
        """These limits, with those that the report learned in place of any that were not chosen."""
        if (ordinary := report.ordinary) is None:
            return self
        learned = {name: x for name, x in ordinary.limits.items() if name not in self.chosen}
        by_column = {name: dict(limits) for name, limits in ordinary.column_limits.items()}
        for limits in by_column.values():
            if "max_null_rise" in self.chosen:
                limits.pop("null_rise", None)
            if "max_unsupported" in self.chosen and "new_values" in limits:
                limits["new_values"] = max(limits["new_values"], self.max_unsupported)
        for name, chosen in self.column_limits.items():
            by_column[name] = by_column.get(name, {}) | dict(chosen)
        return self.with_limits(**learned, column_limits=by_column)

    def to_dict(self) -> dict[str, Any]:
        limits = {name: getattr(self, name) for name in LIMITS}
        limits["column_limits"] = {name: dict(each) for name, each in self.column_limits.items()}
        measures = {measure for each in self.column_limits.values() for measure in each}
        if self.chosen == _FIRST_LIMITS and measures.isdisjoint(MARKS):
            # The first format can say all of this, so earlier releases can still read it.
            return {"format_version": 1} | {n: x for n, x in limits.items() if n in _FIRST_LIMITS}
        return {"format_version": FORMAT_VERSION, **limits, "chosen": sorted(self.chosen)}

    @classmethod
    def from_dict(cls, limits: Mapping[str, Any]) -> Policy:
        """Build a policy from `to_dict()`'s output, or from any subset of its keys.

        Unless the dict lists its `chosen` limits, every limit in it counts as chosen.
        """
        if not isinstance(limits, Mapping):
            raise InputError('A policy must be a JSON object of limits, such as {"alpha": 0.01}.')
        given = dict(limits)
        if (version := given.pop("format_version", 1)) not in (1, FORMAT_VERSION):
            raise InputError(
                f"The policy has format version {version!r}; this shiftguard reads up to "
                f"{FORMAT_VERSION}. Upgrade shiftguard."
            )
        if unknown := [name for name in given if name not in (*LIMITS, "chosen")]:
            raise InputError(f"Unknown policy limits {unknown}. Use: {', '.join(LIMITS)}.")
        return cls(**given)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the policy as JSON, atomically, to a path or URL."""
        from shiftguard._core.files import write_bytes

        write_bytes(path, (json.dumps(self.to_dict(), indent=2) + "\n").encode())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Policy:
        from shiftguard._core.files import read_json

        return cls.from_dict(read_json(path))


LIMITS = tuple(each.name for each in fields(Policy) if each.name != "chosen")
#: The limits of format version 1.
_FIRST_LIMITS = frozenset(LIMITS) - {"max_lag", "max_faulty"}


def switched_off(policy: Policy) -> list[str]:
    """The blocking checks whose limits no batch can pass, as a message names them."""
    ends = {
        "max_unsupported": 1,
        "max_null_rise": 1,
        "max_residual_auc": 1,
        "min_effective_rows": 0,
    }
    return [quoted(name) for name, end in ends.items() if getattr(policy, name) == end] + [
        f"{quoted(measure)} of {quoted(column)}"
        for column, limits in policy.column_limits.items()
        for measure, limit in limits.items()
        if limit >= _COLUMN_MEASURES[measure]
    ]


def as_policy(policy: Policy | Mapping[str, Any] | str | os.PathLike[str] | None) -> Policy:
    """The policy that an adapter's argument names: itself, its limits, or its file."""
    if policy is None:
        return Policy()
    if isinstance(policy, Policy):
        return policy
    if isinstance(policy, str | os.PathLike):
        return Policy.load(policy)
    return Policy.from_dict(policy)


def _as_seconds(lag: Any) -> Any:
    if isinstance(lag, timedelta):
        return lag.total_seconds()
    if not isinstance(lag, str):
        return lag
    try:
        step = parse_every(lag)
    except InputError:
        raise InputError(f"max_lag={lag!r} must be a period such as '12h' or '2D'.") from None
    return step[0] if step[1] == "rows" else seconds_in(step)


def _checked(name: str, value: Any, low: float, high: float) -> float:
    is_number = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    if not (is_number and low <= value <= high):
        span = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise InputError(f"{name}={value!r} must be a number {span}.")
    return value if isinstance(value, int) else float(value)


def _checked_column_limits(limits: object) -> dict[str, dict[str, float]]:
    if not isinstance(limits, Mapping) or not all(
        isinstance(measures, Mapping) and set(measures) <= set(_COLUMN_MEASURES)
        for measures in limits.values()
    ):
        raise InputError(
            f"column_limits={limits!r} must be {{column: {{measure: limit}}}}, with measures "
            f"among: {', '.join(_COLUMN_MEASURES)}."
        )
    return {
        str(column): {
            measure: _checked(
                f"column_limits[{column!r}][{measure!r}]", limit, 0, _COLUMN_MEASURES[measure]
            )
            for measure, limit in measures.items()
        }
        for column, measures in limits.items()
    }
