"""What the estimates would have got wrong in the reference's own past periods.

Standard errors count chance alone. Real periods also drift in ways that no method sees without
labels, so each late period is estimated from the periods before it, and held against its labels.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from shiftguard._core.results.labels import HIGHER_IS_BETTER, Performance
from shiftguard._core.results.verdict import Estimate
from shiftguard._labels.inference import Floats, Ints, critical_value, thinned
from shiftguard._labels.labelled import LabelledRows, with_every_class
from shiftguard._labels.models import Models, fit_models
from shiftguard._labels.steps.concept import compare_relation, concept_obstacle
from shiftguard._labels.steps.performance import measure_performance

#: The latest periods are checked, with the models refitted a few times. Both bound the time.
_MOST_PERIODS, _REFITS = 12, 4
#: Fewer errors than this say too little about the next.
_LEAST_PERIODS = 3
_LEARNING_ROWS, _RELATION_ROWS = 15_000, 3_000
#: Smaller forests, whose extra noise mostly averages out over a period's rows.
_EFFORT = 0.4
#: An ordinary value lies within this many standard deviations of the mean: about 99 in 100.
_ORDINARY_DEVIATIONS = 2.5
#: Neighbouring periods err alike, so a few of them understate the next error. A metric also errs
#: more often for the worse. These factors bring coverage to 95% on the five tuning streams.
_SHARES_MARGIN, _WORSE_MARGIN = 1.75, 2.25


@dataclass(frozen=True, eq=False)
class Period:
    #: Class shares: in the periods before, as estimated without labels, and as counted.
    before: Floats
    estimated: Floats
    counted: Floats
    performance: Performance
    concept_size: float | None


def past_periods(data: LabelledRows, alpha: float, *, with_concept: bool) -> list[Period]:
    """The checked periods, or none where there are too few."""
    if data.periods is None:
        return []
    present = np.unique(data.periods[data.periods >= 0])
    # The first third is only learnt from.
    checked = present[max(len(present) // 3, 1) :][-_MOST_PERIODS:]
    if len(checked) < _LEAST_PERIODS:
        return []
    periods = [
        _checked(rows, models, alpha, with_concept=with_concept)
        for block in np.array_split(checked, min(_REFITS, len(checked)))
        for rows, models in _as_batches(data, data.periods, block)
    ]
    return periods if len(periods) >= _LEAST_PERIODS else []


def learned_limits(periods: list[Period]) -> dict[str, float]:
    """What is ordinary for the limits of a policy, by their names."""
    seen = {
        "max_prior_change": [np.abs(p.counted - p.before).max() for p in periods],
        "max_concept_size": [p.concept_size for p in periods if p.concept_size is not None],
    }
    return {
        limit: min(_ordinary(values), 1.0)
        for limit, values in seen.items()
        if len(values) >= _LEAST_PERIODS
    }


def widened_shares(periods: list[Period], values: Floats) -> tuple[Floats, Floats]:
    """The interval about class shares that the past's errors call for."""
    # On this scale a rare class's share errs about as much as a common one's.
    errors = np.array([_angle(p.counted) - _angle(p.estimated) for p in periods])
    squares = (errors**2).mean(axis=0)
    reach = _SHARES_MARGIN * _reach((squares + squares.mean()) / 2, len(periods))
    low, high = (np.sin(np.clip(_angle(values) + r, 0, np.pi / 2)) ** 2 for r in (-reach, reach))
    return low, high


def widened_performance(periods: list[Period], performance: Performance) -> Performance:
    """With the past's errors in its interval, and the past's losses as what is ordinary."""
    past = [(p.performance, p.performance.observed) for p in periods]
    known = [(then, observed) for then, observed in past if observed is not None]
    if len(known) < _LEAST_PERIODS:
        return performance
    now, ordinary = performance.expected, performance.ordinary_loss or 0.0
    if performance.metric in HIGHER_IS_BETTER:
        errors = np.array([observed - then.expected.value for then, observed in known])
        reach = _reach(np.mean(errors**2), len(known))
        low, high = np.clip([now.value - _WORSE_MARGIN * reach, now.value + reach], 0, 1)
        usual = _ordinary([then.worsening(observed) for then, observed in known])
    else:
        # A loss errs in proportion to its level, which changes with the season.
        errors = np.array([_log_ratio(observed, then.expected.value) for then, observed in known])
        factor = np.exp(_reach(np.mean(errors**2), len(known)))
        low, high = now.value / factor, now.value * factor**_WORSE_MARGIN
        growth = _ordinary([_log_ratio(observed, then.reference) for then, observed in known])
        usual = performance.reference * np.expm1(growth)
    return replace(
        performance,
        expected=Estimate(now.value, float(min(low, now.low)), float(max(high, now.high))),
        ordinary_loss=float(max(usual, ordinary)),
        past_periods=len(known),
    )


def _as_batches(
    data: LabelledRows, periods: Ints, block: Ints
) -> Iterator[tuple[LabelledRows, Models]]:
    """Each period of the block as a batch, scored by models of the rows before the block."""
    is_held = np.isin(periods, block)
    is_earlier = data.is_reference & (periods >= 0) & (periods < block[0])
    is_learnt = thinned(is_earlier, _LEARNING_ROWS)
    is_learnt = with_every_class(is_learnt, data.is_reference, data.codes)
    then = replace(
        data,
        features=replace(data.features, effort=_EFFORT),
        is_incoming=~is_learnt,
        log_ratio=np.zeros(len(periods)),
        covariate_weights=is_learnt.astype(float),
    ).take(is_learnt | is_held)
    if not (then.are_enough(then.is_reference) and then.is_incoming.any()):
        return
    models = fit_models(then)
    for period in block:
        is_batch = then.is_incoming & (then.periods == period)
        if then.are_enough(is_batch):
            yield then.take(then.is_reference | is_batch), models.take(then.is_reference | is_batch)


def _checked(data: LabelledRows, models: Models, alpha: float, *, with_concept: bool) -> Period:
    size = None
    if with_concept and not concept_obstacle(data):
        # Whether priors fit is not asked: a move in the labels that left no trace then counts.
        size = compare_relation(data, models.stand_in, False, 0.5, alpha, _RELATION_ROWS).size
    batch = data.is_incoming
    masses = np.bincount(data.codes[batch], data.weights[batch], data.classes)
    return Period(
        before=data.sample.reference_shares,
        estimated=data.mean(models.posteriors, batch),
        counted=masses / masses.sum(),
        performance=measure_performance(data, models, None, is_observed=True),
        concept_size=size,
    )


def _reach(mean_square: Floats, periods: int) -> Floats:
    return critical_value(periods) * np.sqrt(mean_square)


def _ordinary(values: list[float]) -> float:
    return float(np.mean(values) + _ORDINARY_DEVIATIONS * np.std(values, ddof=1))


def _angle(shares: Floats) -> Floats:
    return np.arcsin(np.sqrt(np.clip(shares, 0, 1)))


def _log_ratio(first: float, second: float) -> float:
    """Held within a factor of 20, in case a period has no loss at all."""
    return float(np.clip(np.log((first + 1e-300) / (second + 1e-300)), -3, 3))
