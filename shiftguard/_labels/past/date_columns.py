"""Find columns that climb or fall with the date, and bring a model no news by doing so.

Such a column is tried with its values swapped for earlier ones. A season that the model needs
makes the forecasts worse when it is swapped. One that only follows the date does not.
"""

from __future__ import annotations

import numpy as np
from scipy.stats import rankdata

from shiftguard._core.arrays import Floats
from shiftguard._labels.inference import sum_by
from shiftguard._labels.labelled import LabelledRows
from shiftguard._labels.past.forward import Turn
from shiftguard._shift.classifier.ranking import best_first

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


def date_columns(data: LabelledRows, turns: list[Turn]) -> list[int]:
    moves, found = _trends(data), []
    loss, level = np.transpose([_errors(data, turn, turn.scores) for turn in turns])
    for column in best_first(moves)[:_MOST_TRIED].tolist():
        if moves[column] < _MOVED:
            break
        swapped = [_errors(data, turn, turn.predict(turn.rows, swapped=column)) for turn in turns]
        swapped_loss, swapped_level = np.transpose(swapped)
        rises = (swapped_loss - loss) / (loss.mean() + 1e-12)
        rise = rises.mean()
        doubt = 2 * rises.std(ddof=1) / np.sqrt(len(rises))
        misleads = rise < doubt and swapped_level.mean() < _MISLEADS * level.mean()
        is_idle = moves[column] >= _MOSTLY_DATE and rise + doubt < _IDLE
        if misleads or is_idle:
            found.append(column)
    return sorted(found)


def _trends(data: LabelledRows) -> Floats:
    """How far each column's mean rank moved, or 0 where it did not move steadily."""
    # Rows of no period are counted first, and left out.
    places = data.periods + 1
    sums = sum_by(places, data.features.ranks_by_row)[1:]
    sizes = np.bincount(places)[1:]
    means = sums[sizes > 0] / sizes[sizes > 0, None]
    time = np.arange(len(means)) - (len(means) - 1) / 2
    third = len(means) // 3
    correlation = time @ rankdata(means.round(9), axis=0) / (time @ time)
    moves = np.abs(means[-third:].mean(axis=0) - means[:third].mean(axis=0))
    is_steady = (np.abs(correlation) >= _STEADY) & (len(means) >= _LEAST_PERIODS)
    return moves * is_steady


def _errors(data: LabelledRows, turn: Turn, scores: Floats) -> tuple[float, float]:
    """The mean squared error of the rows, and the squared error of their mean."""
    errors = scores[:, data.classes :] - data.truth[turn.rows]
    return (errors**2).mean(), (errors.mean(axis=0) ** 2).mean()
