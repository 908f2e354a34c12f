"""A column that is out of line in one slice of rows, or in one stretch of the period.

Such a fault ties the column to that slice or that time, where the past shows no such tie.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from shiftguard._checks.correlations import Correlations, Variable, correlations
from shiftguard._checks.learner import Family, Floats
from shiftguard._checks.scene import Scene
from shiftguard._checks.terms import flagged_levels
from shiftguard._checks.watch import Look, Sign, Watch
from shiftguard._core.phrases import quoted

#: The least rise in a correlation. A tenth of the rows, moved to one end of a column, give 0.4.
_LEAST_RISE = 0.3


def watches(scene: Scene) -> Iterator[Watch]:
    for block in correlations(scene) if scene.past else ():
        is_known = block.is_varied[:, :, None] * block.is_varied[:, None, :]
        sizes = np.abs(block.of_terms)
        # A pair of terms that the earlier periods hardly showed has no usual size.
        shown = np.tensordot(block.before, is_known, axes=1)
        rises = np.where(shown > 0.5, sizes - np.tensordot(block.before, sizes, axes=1) / shown, 0)
        largest = np.maximum.reduceat(rises, block.starts, axis=1)
        largest = np.maximum.reduceat(largest, block.starts, axis=2)
        for own, variable in enumerate(block.variables):
            others = [at for at, x in enumerate(block.variables) if _may_place(variable, x)]
            if others:
                chance = 1 / block.rows[:, own, others]
                since = max(variable.since, *(block.variables[at].since for at in others))
                family = Family(
                    largest[:, own, others], chance, _LEAST_RISE, 1, since, may_drift=True
                )
                yield Watch(partial(_describe, block, rises, own, others), variable.feature, family)


def _may_place(broken: Variable, place: Variable) -> bool:
    """Times, labels and categories say where a fault lies. It is the other column that broke."""
    if broken.holds == "nulls":  # The check for nulls judges an outage by its size.
        return place.holds == "labels"
    # A new tie between the label and a column's values is only concept shift.
    if broken.holds != "values" or place.holds not in ("values", "time"):
        return False
    return place.name != broken.name and _says_where(place) >= _says_where(broken)


def _says_where(variable: Variable) -> int:
    feature = variable.feature
    return 3 if feature is None else feature.is_discrete + feature.column.is_category


def _describe(
    block: Correlations, rises: Floats, own: int, others: list[int], look: Look
) -> Iterator[Sign]:
    other = others[look.place]
    place = block.variables[other]
    is_own = block.owners == own
    is_other = block.owners == other
    pairs = rises[look.period][is_own][:, is_other]
    own_term, other_term = np.unravel_index(pairs.argmax(), pairs.shape)
    sizes = np.abs(
        block.of_terms[:, block.starts[own] + own_term, block.starts[other] + other_term]
    )

    rows = None
    partner = place.feature and place.name
    words = f"it now goes with {quoted(place.name)}, as it never did: a mixed-up column?"
    if place.feature is None:
        words = "its values change with the time in the period, as they never did"
    elif place.holds == "labels":
        words = f"whether it is null now gives the label {quoted(place.name)} away: a leak?"
    elif place.feature.is_discrete:
        value = float(place.feature.levels[0][flagged_levels(place.feature)[other_term]])
        rows = place.feature.where("in", value)
        shown = quoted(place.feature.show(value))
        words = f"it is out of line where {quoted(place.name)} is {shown}"
    evidence = look.history(f"its correlation with {quoted(place.name)}", sizes, are_shares=False)
    mark = look.mark(
        "new_link", sizes[look.period], words, partner=partner, rows=rows, evidence=evidence
    )
    assert look.standing is not None
    # A column that broke has new ties with many others, and each of those has only this one.
    weight = float(look.standing.scores.clip(max=1).sum() + look.standing.score)
    yield Sign(mark, between=(look.feature, place.feature), weight=weight)
