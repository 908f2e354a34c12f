"""Hold findings against a policy's limits, and say why and what to do next.

Reason codes are stable. docs/reference/verdicts.md lists them.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from shiftguard._checks import CHECKS
from shiftguard._compare.policy import segment_rules
from shiftguard._compare.policy.fault_rules import as_reason, aside, failed_marks, fault_reasons
from shiftguard._compare.policy.label_rules import (
    LABEL_NEXT_STEPS,
    label_reasons,
    reweight_next_step,
)
from shiftguard._compare.policy.limits import Limits
from shiftguard._compare.policy.notices import graded
from shiftguard._core.options import LEAST_ROWS, too_few_rows
from shiftguard._core.phrases import listed, p_value, percent, quoted
from shiftguard._core.results.faults import FEW_UNSUPPORTED
from shiftguard._core.results.features import ColumnChange, Region, Shift
from shiftguard._core.results.findings import Findings
from shiftguard._core.results.verdict import Action, Reason, Verdict

_MEND_BATCH = "Mend the batch upstream, then run the check again."
_COLLECT = (
    "If these rows are faulty, mend them upstream. If they are real, add labelled rows like them "
    "to the reference: no weight can stand in for them."
)
_RENEW = "Weights cannot bridge this shift. Add labelled rows like the batch to the reference."
#: By the code of the worst reason. A check brings its own. Any other block is mended upstream.
_NEXT_STEPS = {
    "column_limit": "Look at the column upstream. If the change is real, raise its limit.",
    "too_few_rows": "Check that the upstream load finished, or compare a longer period.",
    "repeated_batch": "Find out why the batch was not renewed.",
    "too_few_groups": "Compare longer periods, or use smaller groups.",
    "no_features": "Check the columns that were left out or ignored.",
    "missing_support": _COLLECT,
    "uneven_weights": _RENEW,
    "uncorrected_shift": _RENEW,
    **LABEL_NEXT_STEPS,
    **segment_rules.NEXT_STEPS,
}


def decide(policy: Limits, findings: Findings) -> Verdict:
    limits = policy.in_force(findings)
    shift = findings.shift
    found = _faults(policy, findings)
    if shift is None:
        unchecked = Reason("not_checked", "The batches were not compared.")
        return _verdict(policy, findings, found, unchecked)
    is_broken = any(each.action == Action.BLOCK and each.code != "too_few_rows" for each in found)
    unsupported = _missing_support(policy, findings, found)
    found += unsupported
    drift = []
    if not is_broken:  # Of a broken batch, the figures on drift would only repeat the fault.
        is_supported = not any(each.action == Action.BLOCK for each in unsupported)
        drift = _drift(policy, limits, findings, shift, is_supported=is_supported)
    found += [
        graded(policy, findings, each) if each.action == Action.BLOCK else each
        for each in drift
        if each.action != Action.PASS
    ]
    found += segment_rules.segment_reasons(policy, findings, decide)
    small = _small(limits, shift, is_learned="max_auc" not in policy.chosen)
    harmless = next((each for each in drift if each.action == Action.PASS), small)
    return _verdict(policy, findings, found, harmless)


def decide_on_faults(policy: Limits, findings: Findings) -> Verdict:
    """For findings of the checks alone. Those can judge a table whose periods are small."""
    is_taught = findings.has_past or "min_rows" in policy.chosen
    problems = tuple(each for each in findings.problems if each.code != "no_features")
    found = _faults(policy, replace(findings, problems=problems), fewest=1, has_limit=is_taught)
    sound = Reason("no_fault", "No check found a fault.", action=Action.PASS)
    return _verdict(policy, findings, found, sound)


def _faults(
    policy: Limits, findings: Findings, fewest: int = LEAST_ROWS, *, has_limit: bool = True
) -> list[Reason]:
    found = fault_reasons(policy, findings)
    least = policy.in_force(findings).min_rows if has_limit else 0
    if any(each.action == Action.BLOCK for each in found):
        least = min(least, policy.min_rows)  # A gap explains why the batch is smaller than usual.
    reference_rows = findings.reference_rows if fewest == LEAST_ROWS else math.inf
    return [*too_few_rows(reference_rows, findings.incoming_rows, max(least, fewest)), *found]


def _verdict(policy: Limits, findings: Findings, found: list[Reason], otherwise: Reason) -> Verdict:
    """Those of `found` whose action is `pass` are notices. With no others, `otherwise` holds."""
    notices = tuple(each for each in found if each.action == Action.PASS)
    reasons = [each for each in found if each.action != Action.PASS] or [otherwise]
    reasons.sort(key=lambda reason: -reason.action.severity)
    next_step = _next_step(policy, findings, reasons[0])
    return Verdict(reasons[0].action, tuple(reasons), next_step, notices)


def is_fault(reason: Reason, findings: Findings) -> bool:
    """Whether it says that the batch is broken, rather than that it has drifted."""
    codes = {"too_few_rows", *CHECKS, *(problem.code for problem in findings.problems)}
    return reason.action == Action.BLOCK and reason.code in codes


def _drift(
    policy: Limits, limits: Limits, findings: Findings, shift: Shift, *, is_supported: bool
) -> list[Reason]:
    on_labels = list(label_reasons(limits, findings))
    harmless = [reason for reason in on_labels if reason.action == Action.PASS]
    corrections = [reason for reason in on_labels if reason.action == Action.REWEIGHT]
    if not harmless:
        shifts = _shift(limits, shift)
        if not shifts and "max_auc" not in policy.chosen:
            # A seasonal column lifts the AUC's limit, so each column has one of its own too.
            marks = failed_marks(policy, findings, Action.REWEIGHT)
            shifts = [as_reason(limits, mark) for mark in marks[:1]]
        corrections += shifts
    unusable = _unusable_weights(limits, findings) if corrections and is_supported else ()
    updates = [reason for reason in on_labels if reason.action.reaches(Action.UPDATE)]
    return [*unusable, *updates, *corrections, *harmless]


def _next_step(policy: Limits, findings: Findings, worst: Reason) -> str:
    if worst.action == Action.PASS:
        return _carry_on(findings)
    if worst.code == "segment_changed":
        return segment_rules.segment_next_step(policy, findings, decide, worst)
    if worst.action == Action.REWEIGHT:
        return reweight_next_step(findings)
    if worst.code not in _NEXT_STEPS and worst.code in CHECKS:
        return CHECKS[worst.code].next_step
    return _NEXT_STEPS.get(worst.code, _MEND_BATCH)


def counted_regions(limits: Limits, findings: Findings, blamed: set[str]) -> list[Region]:
    """The unsupported regions that neither nulls, a known fault nor a season explains.

    A seasonal column brings rows that the reference lacks as a matter of course. The checks say
    whether those are a fault, unless the user put a limit on them.
    """
    excused = blamed | _seasonal(limits, findings)
    regions = findings.support.regions if findings.support else ()
    return [each for each in regions if not each.is_of_nulls and excused.isdisjoint(each.columns)]


def _seasonal(limits: Limits, findings: Findings) -> set[str]:
    if findings.ordinary is None or "max_unsupported" in limits.chosen:
        return set()
    return set(findings.ordinary.seasonal)


def _missing_support(policy: Limits, findings: Findings, faults: list[Reason]) -> list[Reason]:
    support = findings.support
    # The copies of one row crowd a spot where the reference has next to none.
    if support is None or any(each.code == "loaded_twice" for each in faults):
        return []
    blamed = {name for each in faults if each.code != "column_limit" for name in each.columns}
    share = (support.unsupported_apart_from_nulls or support.unsupported_fraction).value
    regions = counted_regions(policy, findings, blamed)
    if len(regions) < sum(not each.is_of_nulls for each in support.regions):
        share = min(share, sum(each.incoming_rows for each in regions) / findings.incoming_rows)
    if share <= policy.max_unsupported:
        return []
    is_strict = findings.ordinary is None or "max_unsupported" in policy.chosen
    is_few = not is_strict and share <= FEW_UNSUPPORTED
    limit = policy.max_unsupported if is_strict or is_few else FEW_UNSUPPORTED
    bound = f"over {percent(limit)} is worth a look" if is_few else f"the limit is {percent(limit)}"
    message = (
        f"{percent(share)} of the incoming rows lie where the reference has next to none; {bound}."
    )
    columns = [name for region in regions for name in region.columns]
    rule = None
    if regions:
        first = regions[0]
        is_short = first.rule is not None and len(first.rule) <= 160 and "`" not in first.rule
        where = f"where `{first.rule}`" if is_short else f"in {listed(first.columns)}"
        lead = "They lie" if len(regions) == 1 else "The clearest gap is"
        message += f" {lead} {where}."
        if all(each.rule for each in regions):
            rule = first.rule if len(regions) == 1 else " OR ".join(f"({x.rule})" for x in regions)
    changes = findings.shift.columns if findings.shift else ()
    beyond = [c.name for c in changes if c.outside >= share / 2 and c.p_value < policy.alpha]
    beyond = [name for name in beyond if name not in blamed | _seasonal(policy, findings)]
    if set(beyond) - set(columns):
        message += f" Out of the reference's range: {listed(beyond, most=8)}."
    named = tuple(dict.fromkeys([*columns, *beyond[:8]]))
    reason = Reason("missing_support", message, share, limit, columns=named, rule=rule)
    return [graded(policy, findings, reason, is_harmless=is_few, is_certain=is_strict)]


def _unusable_weights(policy: Limits, findings: Findings) -> Iterator[Reason]:
    if (weights := findings.weights) is None:
        return
    if (rows := weights.effective_sample_size) < policy.min_effective_rows:
        message = (
            f"The weights are too uneven to use: {findings.reference_rows:,} reference rows are "
            f"worth only {rows:,.0f}; at least {policy.min_effective_rows:,.0f} are needed."
        )
        yield Reason("uneven_weights", message, rows, policy.min_effective_rows)
    elif weights.residual_auc > (limit := max(policy.max_residual_auc, policy.max_auc)):
        message = (
            f"The weights leave the batches far apart: the AUC is {weights.residual_auc:.2f} after "
            f"weighting; the limit is {limit:.2f}."
        )
        yield Reason("uncorrected_shift", message, weights.residual_auc, limit)


def _shift(policy: Limits, shift: Shift) -> list[Reason]:
    if shift.p_value >= policy.alpha or shift.auc.value <= policy.max_auc:
        return []
    message = (
        f"The data shifted: a classifier tells the batches apart with AUC {shift.auc.value:.3f}"
        f" ({p_value(shift.p_value)}); the limit is {policy.max_auc:.3g}.{_leaders(shift)}"
    )
    columns = tuple(column.name for column in _leading(shift))
    return [Reason("shift", message, shift.auc.value, policy.max_auc, Action.REWEIGHT, columns)]


def _small(policy: Limits, shift: Shift, *, is_learned: bool) -> Reason:
    auc = shift.auc.value
    if shift.p_value >= policy.alpha:
        message = f"No significant shift was found (AUC {auc:.3f}, {p_value(shift.p_value)})."
        return Reason("no_shift", message, shift.p_value, policy.alpha, Action.PASS)
    message = (
        f"The shift is real ({p_value(shift.p_value)}) but too small to act on: the AUC is "
        f"{auc:.3f}; the limit is {policy.max_auc:.3g}.{_leaders(shift)}"
    )
    if is_learned and auc > Limits.max_auc:
        message = (
            f"The batch differs from the reference with AUC {auc:.3f}, which is within the limit "
            f"of {policy.max_auc:.3g} that past periods taught.{_leaders(shift)}"
        )
    columns = tuple(column.name for column in _leading(shift))
    return Reason("small_shift", message, auc, policy.max_auc, Action.PASS, columns)


def _carry_on(findings: Findings) -> str:
    next_step = "Train or serve as usual."
    if findings.quarantine is not None:
        next_step = "Train or serve as usual, without the rows that were set aside."
    if (weights := findings.weights) and weights.training_strength and weights.record:
        next_step += " Training with `training_weight` has helped in periods like this one."
    if findings.concept is None:
        next_step += " Concept shift was not checked: only incoming labels can show it."
    return next_step


def _leading(shift: Shift) -> list[ColumnChange]:
    return [
        column for column in shift.columns[:3] if column.share >= shift.columns[0].share / 4 > 0
    ]


def _leaders(shift: Shift) -> str:
    if not (columns := _leading(shift)):
        return ""
    return f" It lies most in {listed(columns, show=lambda c: quoted(c.name) + aside(c))}."
