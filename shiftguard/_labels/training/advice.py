"""Choose the basis and the strength of the training weights by trying them on a model.

With past periods, weights are advised only where they lowered the loss of the period that came
next. A shift unlike any in the past has no such record, and neither has a table without dates.
Those are tried by cross-validation on the reference, scored on rows like the batch.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from shiftguard._core.phrases import counted, percent
from shiftguard._core.results.weights import Basis, WeightsRecord
from shiftguard._labels.analysis import LabelFindings
from shiftguard._labels.inference import Floats
from shiftguard._labels.past.forward import LEAST_PERIODS
from shiftguard._labels.past.periods import Past
from shiftguard._labels.training.past_batches import PastBatch, past_batches, quick_weights
from shiftguard._labels.training.trial import Trial
from shiftguard._labels.training.user_model import UserModel
from shiftguard._weights.strength import Strength, obstacle, strongest_keeping
from shiftguard._weights.weights import effective_rows, rows_kept

#: The share of its loss that a model is taken to lose when its effective rows fall by a factor of
#: e, by the number of rows that it has. From boosted trees on the tuning streams.
_ROW_COSTS = {1_500: 0.08, 3_000: 0.055, 10_000: 0.03}
#: Those costs include the drift of real streams. On shifts planted in the tuning tables, this
#: share of them kept more of a linear model's gain, and cost the trees no more.
_COST_WITHOUT_DATES = 0.5
#: The user's own model shows that loss in its trial, but not what errors in the weights add.
_ROW_COST_OF_USERS_MODEL = 0.01
#: Cross-validation: a smaller cut in the user's model's loss is less than wrong weights can add.
_LEAST_GAIN_OF_USERS_MODEL = 0.02
#: The powers that are tried. Fewer where each costs many fits.
_POWERS: tuple[float, ...] = (0.15, 0.3, 0.45, 0.6, 0.8, 1.0)
_FEWER_POWERS: tuple[float, ...] = (0.3, 0.65, 1.0)
_POWERS_IN_PAST = (0.3, 0.5, 0.8)
#: Cross-validation: a gain counts once it is this many standard errors above 0. The linear
#: model's must be clearer, since it speaks for a model that is not known.
_CLEAR, _CLEAR_FOR_USERS_MODEL = 3.0, 2.0
#: Past periods: a gain counts with this confidence, if this much of it is left after paying for
#: the lost rows, and if no period's loss rose by more than the last share.
_CONFIDENCE, _LEAST_NET_GAIN, _WORST_HARM = 0.95, 0.005, 0.15
#: A shift is unlike the past's if it is this many times the largest of them.
_UNLIKE = 2.0
#: Weakening the weights by less than this would change no model.
_SURE = 0.95


class _Tried(NamedTuple):
    """What one basis and power did in the past periods."""

    net_gain: float
    basis: Basis
    power: float
    gains: Floats
    is_clear: bool


def advise(
    labels: LabelFindings,
    candidates: Mapping[Basis, Floats],
    own: Floats,
    unsupported: float,
    model: UserModel | None,
) -> tuple[Basis, Strength]:
    """`candidates` holds p/q of mean 1 for each row of the sample. `own` is what they carry."""
    assert labels.data is not None
    basis, trial = labels.basis, Trial.of(labels.data, model)
    no_help = None if model is None else False
    if refusal := obstacle(candidates[basis], own, unsupported, helps_model=no_help):
        return basis, refusal
    if model and not model.takes_weights:
        return basis, Strength(0.0, "Your model takes no weights.", False)
    strength = None
    if labels.past is not None:
        basis, strength = _by_record(trial, labels, labels.past, candidates, own)
    if strength is None or (not strength.power and _is_unlike_past(labels)):
        strength = _by_cross_validation(trial, labels, candidates, own, unsupported)
    if basis == "label" and strength.power:
        sureness = labels.label_sureness if labels.label_sureness < _SURE else 1.0
        power = round(min(strength.power * sureness, labels.most_label_strength), 2)
        if power < strength.power * _SURE:
            doubt = "They are weaker than that would allow" if power else "Yet none are advised"
            reason = f"{strength.reason} {doubt}, since the target's new shares are in doubt."
            strength = replace(strength, reason=reason)
        strength = replace(strength, power=power)
    return basis, strength


def _by_record(
    trial: Trial, labels: LabelFindings, past: Past, candidates: Mapping[Basis, Floats], own: Floats
) -> tuple[Basis, Strength | None]:
    assert labels.priors is not None
    batches = list(past_batches(trial, past, labels.priors.method))
    if len(batches) < LEAST_PERIODS:
        return labels.basis, None
    bases = [basis for basis in candidates if not obstacle(candidates[basis], own, 0.0)]
    tried = [_best_in_past(batches, basis, _row_cost(trial)) for basis in bases]
    best = max(tried, key=lambda each: (each.is_clear, each.net_gain))
    if not best.is_clear:
        best = next(each for each in tried if each.basis == labels.basis)
    record = WeightsRecord(len(batches), int((best.gains > 0).sum()), float(best.gains.mean()))
    reason = (
        f"In {counted(record.periods, 'past period')}, weights lowered the loss of {trial.name} "
        f"in {record.improved or 'none'}, and on average it "
        f"{'fell' if record.mean_gain >= 0 else 'rose'} by {percent(abs(record.mean_gain))}."
    )
    helps = best.is_clear if trial.is_users else None
    if not best.is_clear:
        reason += " That is no clear gain, so none are advised."
        return labels.basis, Strength(0.0, reason, helps, record)
    power = best.power
    if best.basis == "covariate":
        # The past's weights came from a milder classifier. The batch's get no more uneven.
        quick = quick_weights(trial.data, past, past.turns[-1], trial.rows)
        kept = rows_kept(quick**power, trial.data.weights[trial.rows])
        power = min(power, strongest_keeping(kept, candidates[best.basis], own))
    return best.basis, Strength(power, reason, helps, record)


def _best_in_past(batches: list[PastBatch], basis: Basis, cost: float) -> _Tried:
    """The power with the most gain left after paying for the rows that it loses."""
    best, sure = None, special.stdtrit(len(batches) - 1, _CONFIDENCE) / np.sqrt(len(batches))
    for power in _POWERS_IN_PAST:
        gains, kept = np.array([batch.outcome(basis, power) for batch in batches]).T
        net = float(np.mean(gains + cost * np.log(kept)))
        is_clear = gains.mean() > sure * gains.std(ddof=1) and gains.min() > -_WORST_HARM
        tried = _Tried(net, basis, power, gains, bool(is_clear and net > _LEAST_NET_GAIN))
        if best and (tried.is_clear, net) <= (best.is_clear, best.net_gain):
            break
        best = tried
        if not is_clear:
            break
    assert best is not None
    return best


def _is_unlike_past(labels: LabelFindings) -> bool:
    past, data, priors = labels.past, labels.data, labels.priors
    assert past is not None and data is not None and priors is not None
    if labels.basis == "label":
        moves = np.abs(past.by_label.actual - past.by_label.before[:-1])
        return bool(priors.largest_change > _UNLIKE * moves.max())
    spreads = [
        -np.log(rows_kept(quick_weights(data, past, turn, turn.spared), data.weights[turn.spared]))
        for turn in past.turns
    ]
    return bool(spreads[-1] > _UNLIKE * max(spreads[:-1]))


def _by_cross_validation(
    trial: Trial,
    labels: LabelFindings,
    candidates: Mapping[Basis, Floats],
    own: Floats,
    unsupported: float,
) -> Strength:
    """The power with the most held-out gain left after paying for the rows that it loses."""
    data, rows = trial.data, trial.data.positions[trial.rows]
    weights = like_batch = candidates[labels.basis][rows]
    if data.target.is_continuous and labels.priors and labels.priors.spans_both:
        # New shares of a continuous target's ranges can mimic almost any shift along what predicts
        # it. So the weights must help whichever of the two is true.
        like_batch = (weights + candidates["covariate"][rows]) / 2
    own, cost = own[rows], _row_cost(trial)
    if not (labels.past or trial.is_users):
        cost *= _COST_WITHOUT_DATES
    scoring = own * like_batch / (float(own @ like_batch) or 1.0)
    plain, best = trial.cross_validated(None), (0.0, 0.0, 0.0, 0.0)
    for power in (_FEWER_POWERS if trial.is_users else _POWERS) if scoring @ plain > 0 else ():
        saved = (plain - trial.cross_validated(weights**power)) / (scoring @ plain)
        gain = float(scoring @ saved)
        by_cluster = np.bincount(data.cluster_ids[trial.rows], scoring * (saved - gain))
        error = float(np.linalg.norm(by_cluster))
        # No weight helps the unsupported rows, but they too lose by the rows that are lost.
        net = gain * (1 - unsupported) + cost * np.log(rows_kept(weights**power, own))
        if not net > best[0]:
            break
        best = (net, power, gain, error)
    _, power, gain, error = best
    least = _CLEAR * error
    if trial.is_users:
        least = max(_CLEAR_FOR_USERS_MODEL * error, _LEAST_GAIN_OF_USERS_MODEL)
    lead = "No past period shifted this far. " if labels.past and _is_unlike_past(labels) else ""
    lead += "In cross-validation on the reference,"
    if gain <= least:
        reason = (
            f"{lead} weights did not clearly help {trial.name} by enough to pay for the effective "
            "rows that they cost."
        )
        return Strength(0.0, reason, False if trial.is_users else None)
    reason = (
        f"{lead} these weights cut the loss of {trial.name} on rows like the batch by "
        f"{percent(gain)}, and keep {percent(rows_kept(weights**power, own))} of the rows "
        "effective."
    )
    if not trial.is_users:
        reason += " A flexible model gains less: give model= to set them for yours."
    return Strength(power, reason, True if trial.is_users else None)


def _row_cost(trial: Trial) -> float:
    if trial.is_users:
        return _ROW_COST_OF_USERS_MODEL
    rows = effective_rows(trial.data.weights[trial.rows])
    return float(np.interp(rows, list(_ROW_COSTS), list(_ROW_COSTS.values())))
