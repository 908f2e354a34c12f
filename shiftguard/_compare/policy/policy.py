"""The policy as users meet it: limits that can judge a report, and be saved."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from shiftguard._compare.policy.decide import decide
from shiftguard._compare.policy.limits import LIMITS as LIMITS
from shiftguard._compare.policy.limits import Limits
from shiftguard._compare.policy.limits import switched_off as switched_off
from shiftguard._core.errors import InputError
from shiftguard._core.results.findings import Findings
from shiftguard._core.results.verdict import Verdict


@dataclass(frozen=True, kw_only=True)
class Policy(Limits):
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
            measures are the codes of the checks and, from `ColumnChange`, `distance`, `outside`,
            `unseen`, `residual` and `swapped`. No limit changes another check.
        max_lag: How far a batch may lie before the time that it should cover without being
            stale: a period such as "2D", a timedelta, or seconds. Kept as seconds.
        max_faulty: A batch with no more than this share of faulty rows is judged without them.
        severity: {code: "block" or "notice"}, in place of shiftguard's own choice for findings
            with that code. A code that means "could not check" is refused.
        may_be_constant: Columns that, without `time=`, do not block merely for being constant, or
            for looking converted or respelt. Their `column_limits` still hold.
        chosen: The names of the limits that were given, and so are never learned.

    >>> policy = Policy(max_auc=0.6, severity={"relation": "notice"})
    >>> sorted(policy.chosen)
    ['max_auc']
    >>> Policy.from_dict(policy.to_dict()) == policy
    True
    """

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

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the policy as JSON, atomically, to a path or URL."""
        from shiftguard._core.files import write_bytes

        write_bytes(path, (json.dumps(self.to_dict(), indent=2) + "\n").encode())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Policy:
        from shiftguard._core.files import read_json

        return cls.from_dict(read_json(path))


def as_policy(policy: Policy | Mapping[str, Any] | str | os.PathLike[str] | None) -> Policy:
    """The policy that an adapter's argument names: itself, its limits, or its file."""
    if policy is None:
        return Policy()
    if isinstance(policy, Policy):
        return policy
    if isinstance(policy, str | os.PathLike):
        return Policy.load(policy)
    return Policy.from_dict(policy)
