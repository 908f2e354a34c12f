"""The limits that turn findings into an action."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from datetime import timedelta
from numbers import Real
from typing import Any, Self

from shiftguard._checks import CHECKS
from shiftguard._core.durations import parse_every, seconds_in
from shiftguard._core.errors import InputError
from shiftguard._core.phrases import quoted
from shiftguard._core.results.findings import Findings

FORMAT_VERSION = 3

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
#: The measures of `column_limits` that come from the test for a shift. The others are checks.
_DESCRIPTIVE = ("distance", "outside", "unseen", "residual", "swapped")
#: These measures are shares, so no limit over 1 makes sense.
_SHARES = (
    *("distance", "outside", "unseen", "swapped", "null_rise", "sentinel", "pile", "end_pile"),
    *("converted", "new_values", "cut_short"),
)
#: `severity` cannot turn these into notices: a gate that could not check never passes.
_ALWAYS_BLOCK = (
    *("not_checked", "too_few_rows", "too_few_groups", "no_features", "missing_column"),
    *("type_changed", "all_null", "bad_weights", "model_failed", "damaged_record", "rejected"),
)
#: Beside the checks' codes, `severity` takes these.
_OTHER_FINDINGS = (
    *("missing_support", "column_limit", "repeated_batch", "predictions_moved", "uneven_weights"),
    *("uncorrected_shift", "segment_gone", "new_column"),
)


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The fields of a `Policy`, which describes them. The rules read these."""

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
    severity: Mapping[str, str] = field(default_factory=dict, hash=False)
    may_be_constant: tuple[str, ...] = field(default=(), compare=False, repr=False)
    chosen: frozenset[str] = field(default=frozenset(), compare=False, repr=False)

    def __new__(cls, **given: Any) -> Self:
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
        object.__setattr__(self, "severity", _checked_severity(self.severity))
        names = (
            [self.may_be_constant]
            if isinstance(self.may_be_constant, str)
            else self.may_be_constant
        )
        object.__setattr__(self, "may_be_constant", tuple(sorted(map(str, names))))
        if not isinstance(self.chosen, list | set | frozenset | tuple) or any(
            name not in LIMITS for name in self.chosen
        ):
            raise InputError(f"chosen={self.chosen!r} must list limits among: {', '.join(LIMITS)}.")
        changed = [name for name in LIMITS if getattr(self, name) != getattr(Limits, name, {})]
        chosen = frozenset([*self.chosen, *vars(self).pop("_given"), *changed]) & set(LIMITS)
        object.__setattr__(self, "chosen", chosen)

    def with_limits(self, **limits: Any) -> Self:
        """A copy with these limits chosen."""
        return replace(self, **limits, chosen=self.chosen.union(limits))

    def in_force(self, report: Findings) -> Self:
        """These limits, with those that the report learned in place of any that were not chosen."""
        if (ordinary := report.ordinary) is None:
            return self
        learned = {name: x for name, x in ordinary.limits.items() if name not in self.chosen}
        by_column = {name: dict(limits) for name, limits in ordinary.column_limits.items()}
        for limits in by_column.values() if "max_null_rise" in self.chosen else ():
            limits.pop("null_rise", None)
        for name, chosen in self.column_limits.items():
            by_column[name] = by_column.get(name, {}) | dict(chosen)
        return self.with_limits(**learned, column_limits=by_column)

    def to_dict(self) -> dict[str, Any]:
        limits = {name: getattr(self, name) for name in LIMITS}
        limits["column_limits"] = {name: dict(each) for name, each in self.column_limits.items()}
        return {
            "format_version": FORMAT_VERSION,
            **limits,
            "severity": dict(self.severity),
            "may_be_constant": list(self.may_be_constant),
            "chosen": sorted(self.chosen),
        }

    @classmethod
    def from_dict(cls, limits: Mapping[str, Any]) -> Self:
        """Build a policy from `to_dict()`'s output, or from any subset of its keys.

        Unless the dict lists its `chosen` limits, every limit in it counts as chosen.
        """
        if not isinstance(limits, Mapping):
            raise InputError('A policy must be a JSON object of limits, such as {"alpha": 0.01}.')
        given = dict(limits)
        version = given.pop("format_version", FORMAT_VERSION)
        if version not in range(1, FORMAT_VERSION + 1):
            raise InputError(
                f"The policy has format version {version!r}; this shiftguard reads up to "
                f"{FORMAT_VERSION}. Upgrade shiftguard."
            )
        if unknown := [name for name in given if name not in (*LIMITS, *_NO_LIMITS)]:
            raise InputError(f"Unknown policy limits {unknown}. Use: {', '.join(LIMITS)}.")
        policy = cls(**given)
        if version == FORMAT_VERSION:
            return policy
        # In the first two formats, a column with limits of its own could be constant.
        own = [name for name, each in policy.column_limits.items() if set(each) != {"null_rise"}]
        return replace(policy, may_be_constant=tuple(own))


_NO_LIMITS = ("severity", "may_be_constant", "chosen")
LIMITS = tuple(each.name for each in fields(Limits) if each.name not in _NO_LIMITS)


def switched_off(policy: Limits) -> list[str]:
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
        if limit >= _largest(measure)
    ]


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


def _largest(measure: str) -> float:
    return 1.0 if measure in _SHARES else math.inf


def _checked_column_limits(limits: object) -> dict[str, dict[str, float]]:
    def are_known(measures: Iterable[str]) -> bool:
        return all(name in (*_DESCRIPTIVE, *CHECKS) for name in measures)

    if not isinstance(limits, Mapping) or not all(
        isinstance(measures, Mapping) and are_known(measures) for measures in limits.values()
    ):
        raise InputError(
            f"column_limits={limits!r} must be {{column: {{measure: limit}}}}, with measures "
            f"among: {', '.join([*_DESCRIPTIVE, *CHECKS])}."
        )
    return {
        str(column): {
            name: _checked(f"column_limits[{column!r}][{name!r}]", limit, 0, _largest(name))
            for name, limit in measures.items()
        }
        for column, measures in limits.items()
    }


def _checked_severity(severity: object) -> dict[str, str]:
    if not isinstance(severity, Mapping):
        raise InputError(f'severity={severity!r} must be {{code: "block" or "notice"}}.')
    for code, level in severity.items():
        if level not in ("block", "notice"):
            raise InputError(f'severity[{code!r}]={level!r} must be "block" or "notice".')
        if code in _ALWAYS_BLOCK:
            raise InputError(
                f"severity cannot name {code!r}. It means that the batch could not be checked, or "
                "was rejected, and that always blocks."
            )
        known = [*(name for name in CHECKS if name != "shift"), *_OTHER_FINDINGS]
        if code not in known:
            raise InputError(f"severity names the unknown code {code!r}. Use: {', '.join(known)}.")
    return dict(severity)
