"""Labels that the reference lacks: its own under another spelling, or really new ones."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from shiftguard._checks.search.check import Check
from shiftguard._checks.search.learner import Family, Floats, Mask, of_shares
from shiftguard._checks.search.scene import Feature, Scene, history, kept_periods, once
from shiftguard._core.phrases import listed, percent
from shiftguard._core.results.evidence import Selector
from shiftguard._core.results.faults import Mark
from shiftguard._shift.explaining.respelling import find_respelling

#: The least rise, on the scale of `of_shares`: from none to 4% of the rows.
_LEAST_RISE = 0.2
#: No rule lists more values than this.
_LISTED = 200


def respelt(scene: Scene) -> Iterator[Mark]:
    """It needs no history."""
    for feature in _categories(scene):
        change = scene.changes.get(feature.name)
        if change and not (change.is_likely_fault or feature.part):
            continue  # The test for a shift has looked already.
        if feature.role == "feature" and (found := find_respelling(feature.column)):
            share = feature.shares[1][found.new].sum()
            rows = _holding(feature, feature.column.distinct[found.new])
            yield feature.mark(share, found.words, is_fault=True, rows=rows)


@once
def _families(scene: Scene) -> dict[Feature, Family]:
    """The share of each period's rows that hold values which no other period has."""
    families = {}
    for each in _categories(scene) if scene.past else ():
        if each.role == "feature" and each.counts.size:
            is_own = np.count_nonzero(each.counts[each.since :], axis=0) == 1
            counts = _all_and_commonest(each.counts * is_own)
            families[each] = of_shares(
                counts, scene.rows, _LEAST_RISE, direction=1, since=each.since
            )
    return families


def renewing_columns(scene: Scene) -> list[str]:
    """Those to which most periods bring new values, such as a customer or a product."""
    families = _families(scene).items()
    return [feature.name for feature, x in families if np.median(x.values[:-1, 0]) > 0]


def new_values(scene: Scene) -> Iterator[Mark]:
    families = _families(scene)
    found, batch_rows = scene.search(families), scene.table.is_incoming.sum()
    for feature in _categories(scene):
        column, is_new = feature.column, feature.column.reference_counts == 0
        if (finding := found.get(feature)) is not None and finding.broken.any():
            # What only a broken period held is still new.
            is_held = feature.counts[:-1][kept_periods(feature, finding)].any(axis=0)
            is_spoilt = feature.counts[:-1][finding.broken].any(axis=0) & ~is_held
            is_new = is_new | np.isin(column.distinct, feature.levels[0][is_spoilt])
        held = column.incoming_counts * is_new
        if (share := float(held.sum() / batch_rows)) == 0:
            continue
        is_fault, evidence = feature.role == "slow" and _has_another_form(feature, is_new), None
        if finding is not None:
            angles = np.arcsin(np.sqrt(_all_and_commonest(held / batch_rows).clip(max=1)))
            is_fault = bool((angles > finding.expected + finding.reach).any())
            shares = np.append(np.sin(families[feature].values[:-1, 0]) ** 2, share)
            evidence = history("rows with values that no other period holds", shares)
        values = column.distinct[np.argsort(-held, kind="stable")[: np.count_nonzero(held)]]
        examples = listed(map(feature.show, values), most=3)
        words = f"{percent(share)} of its rows hold values that the reference lacks: {examples}"
        rows, evidence = _holding(feature, values), evidence if is_fault else None
        yield feature.mark(share, words, is_fault=bool(is_fault), rows=rows, evidence=evidence)


def _all_and_commonest(counts: Floats) -> Floats:
    """Many rare values come and go as a matter of course. One common value does not."""
    return np.stack([counts.sum(axis=-1), counts.max(axis=-1)], axis=-1)


def _categories(scene: Scene) -> list[Feature]:
    return [each for each in scene.having("feature", "slow") if each.column.is_category]


def _holding(feature: Feature, values: np.ndarray) -> Selector | None:
    return feature.where("in", *values) if len(values) <= _LISTED else None


def _has_another_form(feature: Feature, is_new: Mask) -> bool:
    """A slow column takes a new value now and then: v4 may follow v3, but UNKNOWN does not."""

    def form(value: float) -> str:
        letters = re.sub("[A-Z]+", "A", re.sub("[a-z]+", "a", feature.show(value)))
        return re.sub(r"\d+(\.\d+)*", "9", letters)

    distinct = feature.column.distinct
    return not set(map(form, distinct[is_new])) <= set(map(form, distinct[~is_new]))


RESPELT = Check("respelt", "its values are spelt in another way", respelt)
NEW_VALUES = Check("new_values", "it holds values that the reference lacks", new_values)
