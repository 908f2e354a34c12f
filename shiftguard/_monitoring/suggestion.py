"""A policy from a replay's reports, by the same learner that `time=` puts on past periods."""

from __future__ import annotations

import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from shiftguard._checks.learner import as_share, next_limit
from shiftguard._checks.ordinary import NO_LIMITS_ON_WEIGHTS, drift_limit, rounded_up
from shiftguard._checks.signs.extremes import WILD_RANGES
from shiftguard._checks.signs.volume import LEAST_SHORTFALL
from shiftguard._compare.policy.fault_rules import GUESSES
from shiftguard._compare.policy.policy import Policy, switched_off
from shiftguard._core.phrases import listed
from shiftguard._core.results.faults import FEWEST_PERIODS as FEWEST_PERIODS
from shiftguard._report.report import Report

#: The measures that get a limit in every column, each with its limit after a past without signs.
#: A saved policy cannot follow the seasons as `time=` does, so these are wider than its own.
_SHARES = {"null_rise": 0.05, "pile": 0.25, "end_pile": 0.35, "converted": 0.05, "new_values": 0.05}
_SIZES = {"constancy": 15.0, "scale": 1.5, "far": 1.5, "relation": 0.6, "residual": 3.0}
#: The reference may hold seasons that the replayed periods lack. A column that changes with them
#: gets at least these limits.
_IN_ANY_SEASON = {"scale": 5.0, "end_pile": 0.9, "constancy": 100.0}
#: A column that piles this many more rows on some value in a usual period follows the calendar.
_CALENDAR_PILE = 0.3
#: Above this ordinary AUC, weights cannot be expected to bridge an ordinary batch.
_SEASONAL_AUC = 0.65


def suggest(reports: Sequence[Report]) -> Policy:
    """Every report must have a `shift`. Warns of each check that the policy switches off."""
    defaults = Policy().to_dict()
    used = reports[-1].policy
    past = _past_values(reports)
    calendar = {name for r in reports if r.ordinary for name in r.ordinary.calendar}
    if not all(report.ordinary and report.ordinary.limits for report in reports):
        calendar |= {name for name, values in past.items() if _is_usually_piled(values)}
    # Used without `time=`, the policy meets calendar columns, which set every batch apart.
    aucs = [r.shift.auc.value for r in reports if r.shift]
    is_seasonal = bool(calendar) or drift_limit(aucs, 0) > _SEASONAL_AUC
    seasonal = NO_LIMITS_ON_WEIGHTS if is_seasonal else {}
    seen = {
        "max_auc": aucs,
        "max_prior_change": [r.priors.largest_change for r in reports if r.priors],
        "max_concept_size": [r.concept.size for r in reports if r.concept],
        "max_residual_auc": [r.weights.residual_auc for r in reports if r.weights],
    }
    limits = seasonal | {
        name: drift_limit(
            values, defaults[name] if name == "max_auc" else (defaults | seasonal)[name]
        )
        for name, values in seen.items()
    }
    unsupported = np.array([r.support.unsupported_fraction.value for r in reports if r.support])
    # A season brings rows that the reference lacks. The columns' own limits then judge them.
    limits["max_unsupported"] = (
        1.0 if is_seasonal else _share_limit(unsupported, Policy.max_unsupported)
    )
    effective = [r.weights.effective_sample_size // 2 for r in reports if r.weights]
    limits["min_effective_rows"] = min(
        (defaults | seasonal)["min_effective_rows"], *effective, np.inf
    )
    fewest = np.exp(
        -next_limit(-np.log([r.incoming_rows for r in reports]), np.log(LEAST_SHORTFALL))
    )
    limits["min_rows"] = min(int(fewest), min(r.reference_rows for r in reports) // 2)

    votes = Counter(name for r in reports if r.ordinary for name in r.ordinary.seasonal)
    by_column = {
        name: _column_limits(past[name], is_seasonal=votes[name] > len(reports) / 2)
        for name in sorted(past)
    }
    by_column |= {name: {"far": float(WILD_RANGES)} for name in sorted(calendar)}
    kept = {name: getattr(used, name) for name in ("alpha", "max_expected_loss", "max_lag")}
    kept |= {"max_faulty": used.max_faulty} if used.max_faulty else {}
    excused = calendar | _often_guessed_broken(reports)
    policy = Policy.from_dict(
        limits | kept | {"column_limits": by_column, "may_be_constant": sorted(excused)}
    )
    notes = []
    if off := switched_off(policy):
        notes.append(
            "Ordinary periods come so near the end of some scales that these checks are switched "
            f"off: {listed(off, show=str, most=len(off))}. The other signs of a fault still block."
        )
    if calendar:
        names = listed(sorted(calendar), most=len(calendar))
        notes.append(f"Only nulls and wild values block in the columns of the calendar: {names}.")
    if notes:
        warnings.warn(" ".join(notes), stacklevel=3)
    return policy


def _share_limit(shares: np.ndarray, least: float) -> float:
    angles = np.arcsin(np.sqrt(np.clip([*shares, least], 0, 1)))
    return rounded_up(float(as_share(next_limit(angles[:-1], angles[-1]))))


def _column_limits(past: dict[str, np.ndarray], *, is_seasonal: bool) -> dict[str, float]:
    limits = {name: _share_limit(past[name], least) for name, least in _SHARES.items()}
    for name, least in _SIZES.items():
        if name in ("constancy", "scale", "residual"):  # These are factors.
            limit = np.exp(min(next_limit(np.log(np.maximum(past[name], 1)), np.log(least)), 25))
        else:
            limit = next_limit(past[name], least)
        limits[name] = rounded_up(limit)
    if is_seasonal:
        limits |= {name: max(limits[name], least) for name, least in _IN_ANY_SEASON.items()}
    if past["residual"].any():
        limits["swapped"] = _share_limit(np.maximum(2 * past["swapped"] - 1, 0), 0.25) / 2 + 0.5
    return limits


def _often_guessed_broken(reports: Sequence[Report]) -> set[str]:
    """The columns that looked stuck or converted in more than one period, so do as a habit."""
    periods = Counter(
        column
        for report in reports
        for column in {x.column for x in report.marks if x.is_fault and x.measure in GUESSES}
    )
    return {column for column, count in periods.items() if count > 1}


def _is_usually_piled(values: dict[str, np.ndarray]) -> bool:
    return bool(np.median(np.maximum(values["pile"], values["end_pile"])) > _CALENDAR_PILE)


def _past_values(reports: Sequence[Report]) -> dict[str, dict[str, np.ndarray]]:
    """{column: {measure: its value in each report}}. It is 0 where a report has no such mark."""
    past: dict[str, dict[str, np.ndarray]] = defaultdict(
        lambda: defaultdict(lambda: np.zeros(len(reports)))
    )
    for place, report in enumerate(reports):
        for mark in report.marks:
            if mark.measure in _SHARES | _SIZES:
                values = past[mark.column][mark.measure]
                values[place] = max(values[place], mark.value)
        for change in report.shift.columns if report.shift else ():
            past[change.name]["null_rise"][place] = change.incoming_nulls - change.reference_nulls
            past[change.name]["residual"][place] = change.residual
            past[change.name]["swapped"][place] = change.swapped
    return past
