"""Choose the basis and the strength of the training weights by trying them on a model.

With past periods, weights are advised only where they lowered the loss of the period that came
next. A shift unlike any in the past has no such record, and neither has a table without dates.
Those are tried by cross-validation on the reference, scored on rows like the batch.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from shiftguard._core.arrays import Floats
from shiftguard._core.phrases import counted, percent
from shiftguard._core.results.labels import Priors
from shiftguard._core.results.weights import Basis, WeightsRecord
from shiftguard._labels.analysis import LabelFindings
from shiftguard._labels.inference import normalised, variance
from shiftguard._labels.past.forward import LEAST_PERIODS
from shiftguard._labels.past.periods import Hindsight
from shiftguard._labels.training.trial import PastBatch, Trial
from shiftguard._labels.training.user_model import UserModel
from shiftguard._shift.counting import effective_rows
from shiftguard._shift.weights.strength import Strength, obstacle, strongest_keeping
from shiftguard._shift.weights.weights import rows_kept

#: The share of its loss that a model is taken to lose when its effective rows fall by a factor of
#: e, by the number of rows that it has. From boosted trees on the tuning streams.
_ROW_COSTS = {1_500: 0.08, 3_000: 0.055, 10_000: 0.03}
#: Those costs include the drift of real streams. On shifts planted in the tuning tables, this
#: share of them kept more of a linear model's gain, and cost the trees no more.
_COST_WITHOUT_DATES = 0.5
#: The user's own model shows that loss in its trial, but not what errors in the weights add.
_ROW_COST_OF_USERS_MODEL = 0.01
#: The powers that are tried. Fewer where each costs many fits.
_POWERS, _FEWER_POWERS = (0.15, 0.3, 0.45, 0.6, 0.8, 1.0), (0.3, 0.65, 1.0)
_POWERS_IN_PAST = (0.3, 0.5, 0.8)
#: Cross-validation: a gain counts once it is this many standard errors above 0. The linear
#: model's must be clearer, since it speaks for a model that is not known.
_CLEAR, _CLEAR_FOR_USERS_MODEL = 3.0, 2.0
#: Cross-validation assumes that P(y given x) holds, which at another site it never quite does. So
#: this much gain must be left after paying for the lost rows. From the tuning transfers.
_LEAST_GAIN = 0.025
#: Past periods: a gain counts with this confidence, if this much of it is left after paying for
#: the lost rows, and if no period's loss rose by more than the last share.
_CONFIDENCE, _LEAST_NET_GAIN, _WORST_HARM = 0.95, 0.005, 0.15
#: A shift is unlike the past's if it is this many times the largest of them.
_UNLIKE = 2.0


class _Tried(NamedTuple):
    """What one power of the weights did. The better of two is the greater."""

    is_clear: bool = False
    #: The share of the loss that was saved, less the price of the rows that were lost.
    net_gain: float = -np.inf
    power: float = 0.0
    #: The share that was saved, and in how many past periods any was.
    gain: float = 0.0
    improved: int = 0


def advise(
    labels: LabelFindings,
    candidates: Mapping[Basis, Floats],
    own: Floats,
    unsupported: float,
    model: UserModel | None,
) -> tuple[Basis, Strength]:
    """`candidates` holds p/q of mean 1 for each row of the sample. `own` is what they carry."""
    data, priors, past, basis = labels.data, labels.priors, labels.past, labels.basis
    assert data is not None and priors is not None
    refusal = obstacle(candidates[basis], own, unsupported)
    if not refusal and model and not model.takes_weights:
        refusal = "Your model takes no weights."
    if refusal:
        return basis, Strength(0.0, refusal, False if model else None)

    trial = Trial(data, model, past)
    strength = None
    lead = ""
    batches = list(trial.past_batches(priors.method)) if past else []
    if past and len(batches) >= LEAST_PERIODS:
        basis, strength = _by_record(trial, batches, basis, candidates, own)
        if not strength.power and _is_unlike_past(trial, past, priors, basis):
            strength, lead = None, "No past period shifted this far. "
    if strength is None:
        weights = like_batch = candidates[basis]
        if data.target.is_continuous and priors.spans_both:
            # New shares of a continuous target's ranges can mimic almost any shift along what
            # predicts it. So the weights must help whichever of the two is true.
            like_batch = (weights + candidates["covariate"]) / 2
        rows = data.positions[trial.rows]
        strength = _by_cross_validation(trial, weights[rows], like_batch[rows], unsupported, lead)

    most = round(labels.most_label_strength, 2)
    if basis == "label" and most < strength.power:
        doubt = "They are weaker than that would allow" if most else "Yet none are advised"
        reason = f"{strength.reason} {doubt}, since the target's new shares are in doubt."
        strength = replace(strength, power=most, reason=reason)
    return basis, strength


def _best(rising: Iterable[_Tried]) -> _Tried:
    """Ever stronger weights are tried for as long as they do better."""
    best = _Tried()
    for tried in rising:
        if tried <= best:
            break
        best = tried
        if best.net_gain <= 0:
            break
    return best


def _by_record(
    trial: Trial,
    batches: list[PastBatch],
    usual: Basis,
    candidates: Mapping[Basis, Floats],
    own: Floats,
) -> tuple[Basis, Strength]:
    """`usual` is the basis that the kind of shift calls for. The other must clearly have helped."""
    tried = {
        basis: _best(_in_past(trial, batches, basis, power) for power in _POWERS_IN_PAST)
        for basis in candidates
        if not obstacle(candidates[basis], own, 0.0)
    }
    basis = max(tried, key=tried.__getitem__)
    basis = basis if tried[basis].is_clear else usual
    is_clear, _, power, gain, improved = tried[basis]
    reason = (
        f"In {counted(len(batches), 'past period')}, weights lowered the loss of {trial.name} in "
        f"{improved or 'none'}, and on average it {'fell' if gain >= 0 else 'rose'} by "
        f"{percent(abs(gain))}."
    )
    if not is_clear:
        power, reason = 0.0, f"{reason} That is no clear gain, so none are advised."
    elif basis == "covariate":
        # The past's weights came from a milder classifier. The batch's get no more uneven.
        mild = trial.quick_weights(-1, trial.rows) ** power
        kept = rows_kept(mild, trial.data.weights[trial.rows])
        power = min(power, strongest_keeping(kept, candidates[basis], own))
    record = WeightsRecord(len(batches), improved, gain)
    return basis, Strength(power, reason, is_clear if trial.model else None, record)


def _in_past(trial: Trial, batches: list[PastBatch], basis: Basis, power: float) -> _Tried:
    gains, kept = np.zeros((2, len(batches)))
    for place, (taught, full, scored, plain_loss) in enumerate(batches):
        weights = full[basis] ** power
        kept[place] = rows_kept(weights, trial.data.weights[taught])
        if np.ptp(weights):
            gains[place] = 1 - trial.mean_loss(taught, weights, scored) / plain_loss
    gain = float(gains.mean())
    error = gains.std(ddof=1) / np.sqrt(len(gains))
    net_gain = gain + _row_cost(trial) * np.log(kept).mean()
    is_sure = gain > special.stdtrit(len(gains) - 1, _CONFIDENCE) * error
    is_clear = is_sure and gains.min() > -_WORST_HARM and net_gain > _LEAST_NET_GAIN
    return _Tried(bool(is_clear), net_gain, power, gain, int((gains > 0).sum()))


def _is_unlike_past(trial: Trial, past: Hindsight, priors: Priors, basis: Basis) -> bool:
    if basis == "label":
        moves = np.abs(past.by_label.actual - past.by_label.before[:-1])
        return bool(priors.largest_change > _UNLIKE * moves.max())
    unevenness = [
        -np.log(rows_kept(trial.quick_weights(place, turn.spared), trial.data.weights[turn.spared]))
        for place, turn in enumerate(past.turns)
    ]
    return bool(unevenness[-1] > _UNLIKE * max(unevenness[:-1]))


def _by_cross_validation(
    trial: Trial, weights: Floats, like_batch: Floats, unsupported: float, lead: str
) -> Strength:
    """Both sets of weights are for the trial's rows: one to train with, and one to score by."""
    own, cluster_ids = trial.data.weights[trial.rows], trial.data.cluster_ids[trial.rows]
    scoring = normalised(own * like_batch)
    plain = trial.cross_validated()

    def tried(power: float) -> _Tried:
        saved = (plain - trial.cross_validated(weights**power)) / (scoring @ plain + 1e-300)
        gain = float(scoring @ saved)
        error = float(np.sqrt(variance(scoring * (saved - gain), cluster_ids)))
        # No weight helps the unsupported rows, but they too lose by the rows that are lost.
        kept = rows_kept(weights**power, own)
        net_gain = gain * (1 - unsupported) + _row_cost(trial) * np.log(kept)
        is_sure = gain > (_CLEAR_FOR_USERS_MODEL if trial.model else _CLEAR) * error
        return _Tried(bool(is_sure and net_gain > _LEAST_GAIN), net_gain, power, gain)

    best = _best(map(tried, _FEWER_POWERS if trial.model else _POWERS))
    lead += "In cross-validation on the reference,"
    helps_model = best.is_clear if trial.model else None
    if not best.is_clear:
        reason = (
            f"{lead} weights did not clearly help {trial.name} by enough to pay for the effective "
            "rows that they cost."
        )
        return Strength(0.0, reason, helps_model)
    reason = (
        f"{lead} these weights cut the loss of {trial.name} on rows like the batch by "
        f"{percent(best.gain)}, and keep {percent(rows_kept(weights**best.power, own))} of the "
        "rows effective."
    )
    if not trial.model:
        reason += " A flexible model gains less: give model= to set them for yours."
    return Strength(best.power, reason, helps_model)


def _row_cost(trial: Trial) -> float:
    if trial.model:
        return _ROW_COST_OF_USERS_MODEL
    rows = effective_rows(trial.data.weights[trial.rows])
    cost = float(np.interp(rows, list(_ROW_COSTS), list(_ROW_COSTS.values())))
    return cost if trial.past else cost * _COST_WITHOUT_DATES
