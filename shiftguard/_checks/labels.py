"""Labels that no longer belong to their rows, and a column that gives them away.

Labels that follow the features in a new way are concept shift, which is no fault.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from shiftguard._checks.search.check import Check
from shiftguard._checks.search.correlations import correlations
from shiftguard._checks.search.learner import Family, Floats
from shiftguard._checks.search.scene import Feature, Scene, history, once
from shiftguard._checks.search.terms import label_terms, ranks_of
from shiftguard._core.phrases import percent, quoted
from shiftguard._core.results.faults import Mark

MEND_LABELS = "Find out upstream how the labels were joined or filled. Do not train on them."

#: Labels have lost their relation where under this share of it is left. They have a new one where
#: that is this strong beside the old.
_TRACE = 0.3
#: Above this share, a relation's strength is taken on a logarithmic scale.
_FAINT = 0.2
#: A column gives the label away if it explains this share of its variance.
_GIVES_AWAY = 0.75
_BINS = 24


@dataclass(frozen=True, eq=False)
class _Relation:
    """Of the label with all features, in each period, as shares of its usual strength."""

    label: Feature
    kept: Floats
    #: Of any relation, the usual one or a new one.
    strength: Floats
    strength_error: float
    chance: Floats


@once
def _relation(scene: Scene) -> _Relation | None:
    usual, shown, strength = np.zeros((3, len(scene.rows)))
    label, terms = None, 0
    for block in correlations(scene):
        for own in block.holding("labels"):
            label, others = block.variables[own].feature, block.holding("values")
            others = others[
                [block.variables[x].since <= block.variables[own].since for x in others]
            ]
            terms += len(block.owners)
            sums = (each[:, own, others].sum(axis=1) for each in (*block.patterns, block.strength))
            usual, shown, strength = np.add([usual, shown, strength], list(sums))
    if label is None or usual[-1] == 0:
        return None
    usual[usual == 0] = np.nan
    kept, chance = shown / usual, 1 / (np.maximum(label.present, 1) * usual)
    error = np.sqrt(2 * terms) * chance[-1]
    return _Relation(label, kept, strength / usual, error, chance)


def lost_labels(scene: Scene, *, is_reversed: bool) -> Iterator[Mark]:
    if (relation := _relation(scene)) is None:
        return
    kept, label = relation.kept, relation.label
    # A relation may double or halve from period to period, and still be far from none.
    scaled, chance = np.arcsinh(kept / _FAINT), relation.chance / (kept**2 + _FAINT**2)
    family = Family(scaled[:, None], chance[:, None], 1, -1, label.since)
    finding = scene.search({label: family}).get(label)
    # What is left once the usual relation, or its reverse, is taken out is a new relation.
    new = relation.strength - kept**2
    usual = np.nanmedian(new[:-1]) if kept[-1] < -0.5 and np.isfinite(new[:-1]).any() else 0
    if new[-1] - 2 * relation.strength_error > _TRACE + 2 * usual:
        return
    is_fault = bool(finding and finding.is_unusual and kept[-1] < _TRACE)
    lost = 1 - kept[-1] - (0 if is_fault else 3 * np.sqrt(relation.chance[-1]))
    if lost > 0 and is_reversed == (is_fault and kept[-1] < -_TRACE):
        change = "reversed: are they inverted?" if lost > 1 + _TRACE else "gone: a broken join?"
        words = f"the labels' relation with the features is {change}"
        evidence = history("their relation with the features, beside the usual", kept)
        yield label.mark(lost, words, is_fault=is_fault, evidence=evidence if is_fault else None)


def leaks(scene: Scene) -> Iterator[Mark]:
    labels = [each for each in scene.having("target") if each.counts.size]
    if scene.past is None or not labels:
        return
    label, features = labels[0], [each for each in scene.having("feature") if each.counts.size]
    terms = label_terms(label)
    explained = partial(_explained, scene, terms, ~np.isnan(label.values))
    batch = scene.slices[-1:]
    # Only the batch is measured at first, since hardly any column comes near.
    suspects = [each for each in features if explained(each, batch)[0] > _GIVES_AWAY]
    if (relation := _relation(scene)) and relation.kept[-1] + 3 * relation.chance[-1] ** 0.5 < 0.5:
        return  # The labels left their old relations for this column: concept shift.
    chance = 1 / np.maximum(label.present[:, None], 1)
    families = {
        each: Family(explained(each, scene.slices)[:, None], chance, 0.25, 1, each.since)
        for each in suspects
    }
    for feature, finding in scene.search(families).items():
        if finding.is_unusual:
            shares = families[feature].values[:, 0]
            words = (
                f"it gives the label {quoted(label.name)} away: it explains {percent(shares[-1])} "
                f"of it, against a usual {percent(max(finding.expected[0], 0))}. A leak?"
            )
            evidence = history("the share of the label that it explains", shares)
            yield feature.mark(shares[-1], words, is_fault=True, evidence=evidence)


def _explained(
    scene: Scene, terms: np.ndarray, is_labelled: np.ndarray, feature: Feature, periods: list[slice]
) -> Floats:
    """The share of the label's variance that lies between the feature's cells, beyond chance."""
    cells = feature.levels[1]
    if feature.counts.shape[1] > _BINS and not feature.column.is_category:
        cells = (ranks_of(feature, within_periods=True) * _BINS).astype(np.intp)
        cells[np.isnan(feature.values)] = _BINS
    shares = np.full(len(periods), np.nan)
    for place, rows in enumerate(periods):
        known = is_labelled[rows]
        own, values = cells[rows][known], terms[:, rows][:, known].astype(float)
        sizes = np.bincount(own)
        if (free := len(own) - np.count_nonzero(sizes)) > len(own) / 2 and values.std(axis=1).any():
            between = sum(np.bincount(own, x) ** 2 @ (1 / np.maximum(sizes, 1)) for x in values)
            shares[place] = 1 - ((values**2).sum() - between) / free / values.var(axis=1).sum()
    return shares


REVERSED = Check(
    "labels_reversed",
    "its relation with the features is the reverse of every past period's",
    partial(lost_labels, is_reversed=True),
    MEND_LABELS,
)
LEAK = Check(
    "label_leak",
    "it suddenly gives the label away",
    leaks,
    "Find out upstream whether the column is now filled after the outcome. Do not train on it.",
)
