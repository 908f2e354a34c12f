"""The one decision between a shift and a fault, made after the checks have given their signs.

A shift picks other rows, so a batch of taller people holds heavier ones. A fault changes one
column and leaves the others as they were.

- If the other columns followed, the sign is a shift. If they clearly stayed behind, it is a fault.
- Where no column can tell, it is a fault unless a change of population often looks like it.
- Picking other rows also changes how columns go together. So in a period that has shifted, a sign
  between columns is only doubtful, and one between the shifted columns is no sign at all.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from shiftguard._checks.feature import Feature
from shiftguard._checks.learner import Floats, Mask, without_rhythms
from shiftguard._checks.scene import Scene, once
from shiftguard._checks.terms import BLOCK, centred_terms
from shiftguard._checks.watch import Look, Sign
from shiftguard._core.linear import gram_of, solve_ridge

Seen = list[tuple[Look, Sign]]

#: Of the ridge, for each row. It keeps terms that repeat each other from growing large.
_PENALTY = 0.005
#: The others followed, or stayed behind, if that shows by this many standard errors.
_CLEAR = 3.0
#: One reference cannot show how loosely columns follow each other. There, those that explain less
#: than this share of the variance may stay behind in a real shift as well.
_CLOSE = 0.5
#: Ordinary shifts move relations a little too, so a sign between columns needs this score to block,
#: or else to show with several partners at once.
_SURE, _SEVERAL = 1.2, 3


def settle(seen: Seen) -> Seen:
    """One period's signs. Those that a shift explains are no longer faults."""
    signs = [_unless_followed(look, sign) for look, sign in seen]
    if any(sign.between and sign.mark.is_fault for sign in signs):
        moves = [(look, sign.leaning) for look, sign in seen if sign.mark.measure == "shift"]
        shifted = {look.feature for look, leaning in moves if others_follow(look, leaning)}
        signs = [
            _between_columns(look, sign, shifted)
            for (look, _), sign in zip(seen, signs, strict=True)
        ]
    return [(look, sign) for (look, _), sign in zip(seen, signs, strict=True)]


def _unless_followed(look: Look, sign: Sign) -> Sign:
    if sign.leaning is None or not sign.mark.is_fault or sign.mark.measure == "shift":
        return sign
    followed = others_follow(look, sign.leaning)
    is_shift = sign.is_natural if followed is None else followed
    return _changed(sign, is_fault=False, is_certain=False) if is_shift else sign


def _between_columns(look: Look, sign: Sign, shifted: set[Feature]) -> Sign:
    if not shifted.isdisjoint(sign.between):
        return _changed(sign, is_fault=False)
    scores = look.standing.scores if look.standing else np.zeros(1)
    is_slight = scores.max() < _SURE and (scores > 1 / _SURE).sum() < _SEVERAL
    is_doubtful = len(sign.between) > 1 and (is_slight or bool(shifted))
    return _changed(sign, is_harmless=True) if is_doubtful else sign


def _changed(sign: Sign, **flags: Any) -> Sign:
    return replace(sign, mark=replace(sign.mark, **flags))


def others_follow(look: Look, leaning: Any) -> bool | None:
    """Whether they moved by over half of what a shift in this column would give.

    A linear model learns from the baseline to foretell `leaning` from the other columns.
    """
    scene, period = look.scene, look.period
    is_known = np.isfinite(leaning)
    is_past = is_known & look.baseline[scene.periods]
    rows = is_past.sum()
    features = scene.having("feature")
    if not features or rows < 2 or not leaning[is_past].std():
        return None
    block = features.index(look.feature) // BLOCK if look.feature in features else 0
    terms, owners = centred_terms(scene, block)
    is_other = owners != look.feature.name
    centred = np.where(is_known, leaning - leaning[is_past].mean(), 0).astype(np.float32)
    slopes = np.zeros(len(terms), dtype=np.float32)
    covariance = _covariance(scene, block, look.baseline)[is_other][:, is_other]
    slopes[is_other] = solve_ridge(
        covariance, (terms @ (centred * is_past))[is_other] / rows, _PENALTY
    )
    foretold = (slopes @ terms) * is_known
    # If the period is the past with more such rows, the foretold value moves by this share of it.
    share = foretold[is_past] @ centred[is_past] / (centred[is_past] @ centred[is_past])
    share -= is_other.sum() / rows

    counts = np.bincount(scene.periods, is_known)
    means = np.stack([np.bincount(scene.periods, x) / counts for x in (centred, foretold)], axis=1)
    moves = _moves(scene, means, look.baseline)
    moved, followed = moves[period]
    variance = foretold[is_past].var() * (scene.rows_per_cluster / counts[period] + 1 / rows)
    unexplained = (moves[:, 1] - share * moves[:, 0])[look.baseline & (counts > 0)]
    error = np.sqrt(max(variance, np.mean(unexplained**2)))

    expected = share * abs(moved)
    followed = followed * np.sign(moved)
    if followed > expected / 2:
        return True if expected > 0 and followed > _CLEAR * error else None
    can_tell = scene.past is not None or share > _CLOSE
    return False if can_tell and expected - max(followed, 0) > _CLEAR * error else None


def _covariance(scene: Scene, block: int, baseline: Mask) -> Floats:
    grams, sums = _sums(scene, block)
    rows = scene.rows[baseline].sum()
    means = sums[baseline].sum(axis=0) / rows
    return grams[baseline].sum(axis=0) / rows - np.outer(means, means)


@once
def _sums(scene: Scene, block: int) -> tuple[Floats, Floats]:
    """For each period: each term times each term, and each term."""
    parts = [centred_terms(scene, block)[0][:, rows] for rows in scene.slices]
    return np.array(list(map(gram_of, parts))), np.array([x.sum(axis=1) for x in parts], float)


def _moves(scene: Scene, means: Floats, baseline: Mask) -> Floats:
    """Each period's means, less the baseline's. In a column with seasons, less the latest ones."""
    known = np.flatnonzero(baseline & np.isfinite(means[:, 0]))
    if scene.past is None:
        return means - means[known].mean(axis=0)
    means = without_rhythms(scene.past.calendar, means)
    latest = known[np.maximum(np.searchsorted(known, np.arange(len(means))) - 1, 0)]
    ways = means - means[known].mean(axis=0), means - means[latest]
    return min(ways, key=lambda moves: (moves[known[1:], 0] ** 2).sum())
