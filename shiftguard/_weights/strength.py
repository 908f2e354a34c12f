"""How much of the correction to train with: the power that flattens p/q (Shimodaira 2000).

Full weights aim a model at the batch, but leave it fewer effective rows to learn from. A model
that is too simple for the data gains more than it pays, and a flexible one only pays.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shiftguard._core.phrases import percent
from shiftguard._weights.weights import Floats, effective_rows

#: Weights of mean 1 with a smaller variance than this are too even to change a model.
_EVEN = 0.005
#: With more of the batch unsupported, the weights pick out rows that merely lie nearest to it.
#: On the tuning streams, models lost more often than they gained beyond this share.
_MOST_UNSUPPORTED = 0.25
#: The share of rows kept effective where no model can be tried. It keeps about 90% of the gain
#: on planted shifts, and stays mild on real streams, whose full weights are far more uneven.
_ROWS_KEPT = 0.5
#: The share of its loss that a model is taken to lose when its effective rows fall by a factor of
#: e, by the number of rows that it has. From boosted trees on the tuning streams.
_ROW_COSTS = {1_500: 0.08, 3_000: 0.055, 10_000: 0.03}
#: The user's own model shows that loss in its trial, but not what errors in the weights add.
_ROW_COST_OF_TRIED_MODEL = 0.01
#: A smaller cut in the loss of the user's model is less than wrong weights can add to it.
_LEAST_GAIN_OF_TRIED_MODEL = 0.02
#: Weakening the weights by less than this would change no model.
_SURE = 0.95
_STRENGTHS = (0.15, 0.3, 0.45, 0.6, 0.8, 1.0)
#: Fewer for the user's model, since each costs a fit per fold.
_FEWER_STRENGTHS: tuple[float, ...] = (0.3, 0.65, 1.0)
#: A gain counts once it is this many standard errors above 0. The linear model's must be clearer,
#: since it speaks for a model that is not known.
_CLEAR, _CLEAR_FOR_TRIED_MODEL = 3.0, 2.0


@dataclass(frozen=True)
class Strength:
    power: float
    reason: str
    #: Whether weights helped the user's model. None where there is no such model.
    helps_model: bool | None = None


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """A model that can be cross-validated on the reference's labelled rows."""

    #: The positions of those rows, and a dense id for each that rows of one group share.
    rows: NDArray[np.intp]
    units: NDArray[np.intp]
    #: Each row's held-out loss when the model is trained with these weights, or with none. The
    #: weights that the rows carry are always multiplied in.
    losses: Callable[[Floats | None], Floats]
    is_users: bool = False
    takes_weights: bool = True


def choose_strength(
    weights: Floats,
    own: Floats,
    unsupported: float,
    trial: CrossValidation | None,
    *,
    sureness: float = 1.0,
    rival: Floats | None = None,
) -> Strength:
    """`weights` is p/q, of mean 1, and `own` is what the rows carry.

    `sureness`, from 0 to 1, is how sound p/q is. `rival` is another p/q that fits the batch as
    well. A model is then judged on both alike, so that the weights must help whichever is true.
    """
    no_help = False if trial and trial.is_users else None
    if np.average((weights - 1) ** 2, weights=own) < _EVEN:
        return Strength(0.0, "There is next to no shift for weights to correct.", no_help)
    if unsupported > _MOST_UNSUPPORTED:
        return Strength(0.0, "Too much of the batch has no reference rows like it to weight.")
    if trial is None:
        strength = _by_rows_kept(weights, own)
    elif not trial.takes_weights:
        return Strength(0.0, "Your model takes no weights.", no_help)
    else:
        rows, like_batch = trial.rows, weights if rival is None else (weights + rival) / 2
        strength = _by_trial(weights[rows], own[rows], like_batch[rows], unsupported, trial)
    if sureness < _SURE and strength.power > 0:
        doubt = " They are weaker than that would allow, since the new class shares are in doubt."
        power = round(strength.power * sureness, 2)
        return Strength(power, strength.reason + doubt, strength.helps_model)
    return strength


def _rows_kept(weights: Floats, own: Floats) -> float:
    """The effective rows with the weights, as a share of those without.

    Weights that even out those which the rows carry lose none.
    """
    return min(effective_rows(own * weights) / effective_rows(own), 1.0)


def _by_rows_kept(weights: Floats, own: Floats) -> Strength:
    powers = (step / 20 for step in range(20, 0, -1))
    power = next((p for p in powers if _rows_kept(weights**p, own) >= _ROWS_KEPT), 0.0)
    return Strength(
        power,
        f"This is the most that keeps {percent(_ROWS_KEPT)} of the rows effective. No model was "
        "tried: give target= and model= to set it for yours.",
    )


def _by_trial(
    weights: Floats, own: Floats, like_batch: Floats, unsupported: float, trial: CrossValidation
) -> Strength:
    """The power with the most held-out gain left after paying for the rows that it loses."""
    if trial.is_users:
        who, powers = "your model", _FEWER_STRENGTHS
        cost, clear = _ROW_COST_OF_TRIED_MODEL, _CLEAR_FOR_TRIED_MODEL
    else:
        who, powers, clear = "a linear model", _STRENGTHS, _CLEAR
        cost = float(np.interp(effective_rows(own), list(_ROW_COSTS), list(_ROW_COSTS.values())))
    scoring = own * like_batch / (float(own @ like_batch) or 1.0)
    plain = trial.losses(None)
    best = (0.0, 0.0, 0.0, 0.0)
    for power in powers if scoring @ plain > 0 else ():
        saved = (plain - trial.losses(weights**power)) / (scoring @ plain)
        gain = float(scoring @ saved)
        error = float(np.linalg.norm(np.bincount(trial.units, scoring * (saved - gain))))
        # No weight helps the unsupported rows, but they too lose by the rows that are lost.
        net = gain * (1 - unsupported) + cost * np.log(_rows_kept(weights**power, own))
        if not net > best[0]:
            break
        best = (net, power, gain, error)
    _, power, gain, error = best
    if gain <= max(clear * error, _LEAST_GAIN_OF_TRIED_MODEL if trial.is_users else 0):
        reason = (
            f"In cross-validation on the reference, weights did not clearly help {who} by enough "
            "to pay for the effective rows that they cost."
        )
        return Strength(0.0, reason, False if trial.is_users else None)
    reason = (
        f"In cross-validation on the reference, these weights cut the loss of {who} on rows like "
        f"the batch by {percent(gain)}, and keep {percent(_rows_kept(weights**power, own))} of the "
        "rows effective."
    )
    if not trial.is_users:
        reason += " A flexible model gains less: give model= to set them for yours."
    return Strength(power, reason, True if trial.is_users else None)
