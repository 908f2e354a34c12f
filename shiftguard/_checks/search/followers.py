"""Tell a shift from a fault by whether the other columns moved too.

A shift picks other rows, so a batch of taller people holds heavier ones. A fault changes one
column and leaves the others as they were. Where no column goes with this one, nothing can tell.
"""

from __future__ import annotations

import numpy as np

from shiftguard._checks.search.learner import Floats, Mask, residuals
from shiftguard._checks.search.scene import Feature, Scene
from shiftguard._checks.search.terms import BLOCK, terms_of
from shiftguard._core.linear import gram_of, solve_ridge

#: Of the ridge, for each row. It keeps terms that repeat each other from growing large.
_PENALTY = 0.005
#: The others followed, or stayed behind, if that shows by this many standard errors.
_CLEAR = 3.0


def others_follow(
    scene: Scene,
    feature: Feature,
    sign: Floats | Mask,
    kept: Mask | None = None,
    *,
    share_needed: float = 0.5,
) -> bool | None:
    """Whether they moved by more than `share_needed` of what a shift in this column would give.

    `sign` is larger in the scene's rows that the batch has more of, and NaN where unknown. `kept`
    picks the ordinary past periods.
    """
    others = [each for each in scene.having("feature") if each.name != feature.name]
    near = max(sum(each.name < feature.name for each in others) - BLOCK // 2, 0)
    kept = np.ones(len(scene.rows) - 1, dtype=bool) if kept is None else kept
    is_known = np.isfinite(sign := np.asarray(sign, dtype=float))
    is_past = is_known & np.append(kept, False)[scene.periods]
    if not others or is_past.sum() < 2 or not sign[is_past].std():
        return None
    terms = np.vstack([terms_of(each) for each in others[near : near + BLOCK]])
    centred, rows = np.where(is_known, sign - sign[is_past].mean(), 0), is_past.sum()
    terms -= terms[:, is_past].mean(axis=1, keepdims=True)
    learned = terms[:, is_past]
    slopes = solve_ridge(gram_of(learned), learned @ centred[is_past], _PENALTY * rows)
    foretold = (slopes @ terms) * is_known
    # If the batch is the past with more such rows, the foretold sign moves by this share of it.
    share = foretold[is_past] @ centred[is_past] / (centred[is_past] @ centred[is_past])
    share -= len(terms) / rows

    counts = np.maximum(np.bincount(scene.periods, is_known), 1)
    means = np.stack([np.bincount(scene.periods, x) / counts for x in (centred, foretold)], axis=1)
    variance = foretold[is_past].var() * (scene.rows_per_cluster / counts[-1] + 1 / rows)
    if scene.past is None:
        moved, followed = means[-1] - means[0]
    else:
        moves = residuals(scene.past.calendar, means, kept)
        moved, followed = moves[-1]
        variance = max(variance, np.mean((moves[:-1, 1] - share * moves[:-1, 0])[kept] ** 2))
    expected, followed = share * abs(moved), followed * np.sign(moved)
    if followed > share_needed * expected:
        return True if expected > 0 and followed > _CLEAR * np.sqrt(variance) else None
    return False if expected - max(followed, 0) > _CLEAR * np.sqrt(variance) else None
