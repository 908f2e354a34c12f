"""The batch's class shares and expected metric, as the record of past periods would have them.

An estimate keeps only the share of its change that past ones earned. Assumes that the batch is one
more period like those, unless its change is news: far beyond their errors.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from shiftguard._core.arrays import Floats
from shiftguard._core.results.labels import METRICS, Performance
from shiftguard._core.results.verdict import Estimate
from shiftguard._labels.labelled import LabelledRows
from shiftguard._labels.matching import Shares
from shiftguard._labels.metrics import as_loss, as_metric
from shiftguard._labels.models import Models
from shiftguard._labels.past.periods import Hindsight
from shiftguard._labels.past.record import LOSS, METRIC_QUANTILE, NEWS, SHARE, TrackRecord, ordinary
from shiftguard._labels.steps.kind import LabelShift
from shiftguard._labels.steps.performance import row_losses

#: The estimate under label shift strays far more than the other, so its news must be clearer. It
#: must be clearer still where label shift fails its test, and only fits as well as usual. No
#: untouched period of the tuning streams reaches these.
_LABEL_NEWS, _LOOSE_LABEL_NEWS = 3.5, 5.0
#: Short of news, that estimate is used if it had at most this share of the other's squared error.
_FAVOURED = 0.5
#: A full model recalls more of its rows' neighbours than the quick one does, and so loses more
#: without them. This power is from boosted trees on the tuning streams.
_FASTER_AGEING = 1.5


def shows_label_shift(past: Hindsight, label: LabelShift, alpha: float) -> bool:
    """Whether the class shares moved far beyond the past's errors, and that explains the batch."""
    is_news = past.by_label.news >= (_LABEL_NEWS if label.fits else _LOOSE_LABEL_NEWS)
    return is_news and (label.fits or past.fits_as_usual) and label.shares_p_value < alpha


def favours_label_shift(past: Hindsight) -> bool:
    """Whether the estimate under label shift did far better in past periods than the other."""
    by_label, by_features = (
        (record.errors(record.earned_trust) ** 2).mean()
        for record in (past.by_label, past.by_features)
    )
    return bool(by_label < _FAVOURED * by_features)


def followed_shares(
    data: LabelledRows,
    posteriors: Floats,
    past: Hindsight,
    em: Shares,
    *,
    by_label: bool,
    fits: bool,
) -> Shares:
    """`em` is the estimate under label shift, and `fits` whether that passed its own test."""
    record = past.record(by_label=by_label)
    reference = data.reference_shares
    estimate = record.estimated[-1]
    is_news = by_label and fits and record.news > NEWS
    if not by_label:
        # The two models err in different ways, so their mean is nearer than either.
        estimate = (estimate + data.mean(posteriors, data.is_incoming)) / 2
    elif is_news:
        estimate = em.values
    values = reference + record.trust * (estimate - reference)
    low, high = record.interval(values)
    followed = replace(em, values=values, low=low, high=high, identifiable=True)
    # The past holds no change like this one to judge its error by.
    return followed.reaching(em.low, em.high) if is_news else followed


def followed_performance(
    data: LabelledRows, models: Models, past: Hindsight, performance: Performance, *, by_label: bool
) -> Performance:
    """With the past's errors as its interval, and the past's losses as what is ordinary."""
    metric, unaided = performance.metric, performance.expected
    losses = row_losses(data, models, data.is_class & data.is_reference[:, None])
    figures = []
    for turn in past.turns:
        came, expected, noise = (data.mean(each, turn.rows) for each in losses)
        # The expected loss is corrected by how far it was off in the earlier periods.
        loss = data.mean(losses.actual, turn.earlier)
        corrected = max(expected + loss - data.mean(losses.expected, turn.earlier), 0)
        figures.append([loss, corrected, came, noise * data.luck(turn.rows)])
    before, estimated, actual, chance = np.transpose(figures)[..., None]
    before[-1] = as_loss(performance.reference, metric)
    if by_label:
        estimated[-1] = as_loss(unaided.value, metric)
    is_rate = METRICS[metric].is_rate
    scale = SHARE if is_rate else LOSS
    record = TrackRecord(before, estimated, actual[:-1], chance, scale, METRIC_QUANTILE)

    value = before[-1] + record.trust * (estimated[-1] - before[-1])
    best, worst = record.interval(value)
    # What the past's losses would have been for a model that knew only earlier periods.
    aged = record.actual * past.ageing[:, None] ** (_FASTER_AGEING if data.knows_neighbours else 1)
    if data.knows_neighbours:
        worst = np.maximum(worst, record.interval(value, actual=aged)[1])
    expected, *ends = (as_metric(loss[0], metric) for loss in (value, best, worst))
    if record.news > NEWS:  # The past holds no change like this one to judge its error by.
        ends += [unaided.low, unaided.high]

    usual = [_ordinary_rise(performance, before[:-1], came) for came in (record.actual, aged)]
    return replace(
        performance,
        expected=Estimate(expected, min(ends), max(ends)),
        ordinary_loss=float(max(*usual, performance.ordinary_loss)),
        past_periods=record.periods,
        trust=record.trust,
    )


def _ordinary_rise(performance: Performance, before: Floats, after: Floats) -> float:
    """In the metric's units, from the mean losses before and in each period."""
    facts = METRICS[performance.metric]
    if facts.is_rate:
        return ordinary(np.minimum(after, 1) - before)
    # A loss grows in proportion to its level, which changes with the season.
    growth = np.log((after + 1e-300) / (before + 1e-300)) / (2 if facts.is_root else 1)
    return performance.reference * np.expm1(ordinary(growth.clip(-3, 3)))
