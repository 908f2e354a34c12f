"""A column that is out of line in one slice of rows, or in one stretch of the period.

Such a fault ties the column to that slice or that time, where the past shows no such tie.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from shiftguard._checks.distribution import has_shifted
from shiftguard._checks.search.check import Check
from shiftguard._checks.search.correlations import Correlations, Variable, correlations
from shiftguard._checks.search.learner import Family
from shiftguard._checks.search.scene import Scene, history
from shiftguard._checks.search.terms import flagged_levels
from shiftguard._core.phrases import quoted
from shiftguard._core.results.faults import Mark

#: The least rise in a correlation. A tenth of the rows, moved to one end of a column, give 0.4.
_LEAST_RISE = 0.3


def measure(scene: Scene) -> Iterator[Mark]:
    for block in correlations(scene) if scene.past else ():
        first, second = _pairs(block)
        owners = block.owners[first], block.owners[second]
        is_known = block.is_varied[:, first] * block.is_varied[:, second] > 0
        sizes = np.where(is_known, np.abs(block.of_terms[:, first, second]), np.nan)
        chance = 1 / block.rows[:, owners[0], owners[1]]
        since = np.array([each.since for each in block.variables])
        since = np.maximum(since[owners[0]], since[owners[1]])
        groups = {int(start): np.flatnonzero(since == start) for start in np.unique(since)}
        families = {
            start: Family(sizes[:, at], chance[:, at], _LEAST_RISE, 1, start)
            for start, at in groups.items()
        }
        for start, finding in scene.search(families).items():
            if finding.is_unusual:
                pair = groups[start][finding.place]
                linked = (block.variables[each[pair]].feature for each in owners)
                if not any(has_shifted(scene, each) for each in linked):
                    yield _mark(block, (first[pair], second[pair]), sizes[:, pair])


def _pairs(block: Correlations) -> tuple[np.ndarray, ...]:
    """Of terms. A new tie between the label and a column's values is only concept shift."""
    names = np.unique([each.name for each in block.variables], return_inverse=True)[1][block.owners]
    is_label, is_null = (np.isin(block.owners, block.holding(x)) for x in ("labels", "nulls"))
    is_concept = np.outer(is_label, ~is_null)
    is_outage = np.outer(is_null, ~is_label)  # The check for nulls judges these by their size.
    wanted = (names[:, None] != names) & ~(is_concept | is_concept.T | is_outage | is_outage.T)
    return np.nonzero(np.triu(wanted))


def _mark(block: Correlations, terms: tuple[int, int], sizes: np.ndarray) -> Mark:
    # Times, labels and categories say where a fault lies. It is the other column that broke.
    own, other = sorted(terms, key=lambda term: _says_where(block.variables[block.owners[term]]))
    broken, place = (block.variables[block.owners[term]] for term in (own, other))
    rows, words = (
        None,
        f"it now goes with {quoted(place.name)}, as it never did: a mixed-up column?",
    )
    if place.holds == "time":
        words = "its values change with the time in the period, as they never did before"
    elif place.holds == "labels":
        words = f"whether it is null now gives the label {quoted(place.name)} away: a leak?"
    elif place.feature is not None and place.feature.is_discrete:
        level = flagged_levels(place.feature)[other - block.starts[block.owners[other]]]
        value = place.feature.levels[0][level]
        rows = place.feature.where("in", value)
        words = (
            f"it is out of line where {quoted(place.name)} is {quoted(place.feature.show(value))}"
        )
    assert broken.feature is not None
    return broken.feature.mark(
        sizes[-1],
        words,
        is_fault=True,
        partner=place.name if place.holds == "values" else None,
        rows=rows,
        evidence=history(f"its correlation with {quoted(place.name)}", sizes, are_shares=False),
    )


def _says_where(variable: Variable) -> int:
    if variable.holds == "values" and variable.feature is not None:
        return variable.feature.is_discrete + variable.feature.column.is_category
    return 0 if variable.holds == "nulls" else 3


CHECK = Check(
    "new_link", "it is out of line in one slice or stretch of rows", measure, is_indirect=True
)
