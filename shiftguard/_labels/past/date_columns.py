"""Find columns that climb or fall with the date, and bring a model no news by doing so.

Such a column is tried with its values swapped for earlier ones. A season that the model needs
makes the forecasts worse when it is swapped. One that only follows the date does not.
"""

from __future__ import annotations

import numpy as np
from scipy.stats import rankdata

from shiftguard._labels.inference import Floats, sum_by
from shiftguard._labels.labelled import LabelledRows
from shiftguard._labels.past.forward import Turn

#: A trend: the rank correlation of a column's mean with the period, over at least so many periods.
_STEADY, _LEAST_PERIODS = 0.9, 6
#: Moves of the mean rank, from the first third of the periods to the last. A perfect clock makes
#: 0.67. A column must make the first to be tried, and the second to be named though harmless.
_MOVED, _MOSTLY_DATE = 0.1, 0.4
#: A column misleads if swapping it leaves this share of the squared error in a period's level.
#: On the tuning streams it is about 0.2 for a spurious age, and from 0.45 up for temperatures.
_MISLEADS = 1 / 3
#: A column is idle if swapping it clearly costs less than this share of the loss.
_IDLE = 0.03
#: Only the largest moves are tried, which bounds the time.
_MOST_TRIED = 5


def date_columns(data: LabelledRows, turns: list[Turn], truth: Floats) -> list[int]:
    """`truth` holds the labels as the last of the turns' targets."""
    moves, found = _trends(data), []
    for column in np.argsort(-moves, kind="stable")[:_MOST_TRIED].tolist():
        if moves[column] < _MOVED:
            break
        (loss, level), (swapped_loss, swapped_level) = (
            np.array([_errors(turn, truth, swapped) for turn in turns]).T
            for swapped in (None, column)
        )
        rises = (swapped_loss - loss) / (loss.mean() + 1e-12)
        rise, doubt = rises.mean(), 2 * rises.std(ddof=1) / np.sqrt(len(rises))
        misleads = rise < doubt and swapped_level.mean() < _MISLEADS * level.mean()
        if misleads or (moves[column] >= _MOSTLY_DATE and rise + doubt < _IDLE):
            found.append(column)
    return sorted(found)


def _trends(data: LabelledRows) -> Floats:
    """How far each column's mean rank moved, or 0 where it did not move steadily."""
    assert data.periods is not None
    ranks, rows = data.features.ranks, np.flatnonzero(data.periods >= 0)
    present, places = np.unique(data.periods[rows], return_inverse=True)
    if len(present) < _LEAST_PERIODS:
        return np.zeros(len(ranks))
    means = sum_by(places, ranks.T[rows]) / np.bincount(places)[:, None]
    order = rankdata(means.round(9), axis=0) - (len(present) + 1) / 2
    time = np.arange(len(present)) - (len(present) - 1) / 2
    third = len(present) // 3
    moves = np.abs(means[-third:].mean(axis=0) - means[:third].mean(axis=0))
    return moves * (np.abs(time @ order) >= _STEADY * (time @ time))


def _errors(turn: Turn, truth: Floats, swapped: int | None) -> tuple[float, float]:
    """The mean squared error of the rows, and the squared error of their mean."""
    errors = turn.predict(turn.rows, swapped=swapped)[:, -truth.shape[1] :] - truth[turn.rows]
    return float((errors**2).mean()), float((errors.mean(axis=0) ** 2).mean())
