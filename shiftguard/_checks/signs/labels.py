"""Labels that no longer belong to their rows, and a column that gives them away.

Labels that follow the features in a new way are concept shift, which is no fault.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from shiftguard._checks.correlations import Correlations, correlations
from shiftguard._checks.feature import Feature
from shiftguard._checks.learner import CONTEXT, Family, Floats, as_share, of_shares
from shiftguard._checks.scene import Scene
from shiftguard._checks.signs.distribution import cells_of
from shiftguard._checks.signs.relation import BEYOND_CHANCE
from shiftguard._checks.terms import Terms, centred_terms, label_terms, ranks_of
from shiftguard._checks.watch import Look, Sign, Watch
from shiftguard._core.phrases import percent, quoted

#: Labels have lost their relation where under this share of it is left. They have a new one where
#: that is this strong beside the old.
_TRACE = 0.3
#: Above this share, a relation's strength is taken on a logarithmic scale.
_FAINT = 0.2
#: A column gives the label away if it explains this share of its variance. Classes have changed
#: places if putting them back gains this share of their relation.
_MOST, _NEARLY_ALL = 0.75, 0.9
_BINS = 24
#: Any column may give away a class that has fewer rows than this.
_FEWEST_OF_A_CLASS = 8
#: Late labels leave a class short in this last share of a period, by at least this much on the
#: scale of `of_shares`: from 30% to 17%.
_LAST, _LEAST_FALL = 1 / 3, 0.15
#: Without past periods, a relation must have fallen short of a trace by this many standard errors.
_CLEAR = 4
#: Shares have changed places if they moved this far, on the scale of `of_shares`: from 35% to 65%.
_LEAST_MOVE = 0.3
_REVERSED = "its classes have changed places: are the labels inverted, or coded anew?"
#: So many of the commonest classes are followed.
_CLASSES = 100


def watches(scene: Scene) -> Iterator[Watch]:
    for label in scene.having("target"):
        relation = _Relation.of(scene)
        if relation is not None:
            yield Watch(relation.describe, label, relation.family(label), also=[scene.batch])
        if scene.past is not None:
            yield from _leaks(scene, label, relation)
            if label.is_discrete:
                yield _late_labels(scene, label)
                yield _class_shares(scene, label, relation)


@dataclass(frozen=True, eq=False)
class _Relation:
    """Of the label with all features, in each period, as shares of its usual strength."""

    kept: Floats
    chance: Floats
    #: What is left once the usual relation, or its reverse, is taken out, and its error.
    new: Floats
    new_error: Floats

    @classmethod
    def of(cls, scene: Scene) -> _Relation | None:
        sums = np.zeros((4, len(scene.rows)))
        terms = 0
        label = scene.having("target")[0]
        for block in map(_without_inverted, correlations(scene)):
            (own,) = block.holding("labels")
            others = [
                at for at in block.holding("values") if block.variables[at].since <= label.since
            ]
            measures = (*block.patterns, block.noise, block.strength)
            sums += [each[:, own, others].sum(axis=1) for each in measures]
            terms += len(block.owners)
        usual, shown, noise, strength = sums
        # Labels that never had a relation cannot lose one.
        real = np.where(usual > BEYOND_CHANCE / 2 * noise, usual - noise, np.nan)
        if np.isnan(real).all():
            return None
        kept = shown / real
        chance = 1 / (np.maximum(label.present, 1) * real)
        return cls(kept, chance, strength / real - kept**2, np.sqrt(2 * terms) * chance)

    def family(self, label: Feature) -> Family:
        # A relation may double or halve from period to period, and still be far from none.
        scaled = np.arcsinh(self.kept / _FAINT)
        # A fall to nothing is measured by that scale's mean slope on the way, not its steepest.
        chance = self.chance / (np.maximum(self.kept, 2 * _FAINT) ** 2 + _FAINT**2)
        return Family(
            scaled[:, None], chance[:, None], 1, -1, label.since, may_drift=True, is_certain=True
        )

    def describe(self, look: Look) -> Iterator[Sign]:
        period, kept = look.period, self.kept[look.period]
        evidence = look.history("their relation with the features, beside the usual", self.kept)
        error = np.sqrt(self.chance[period])
        # A dated table that is still too young to teach a limit must not learn from such labels.
        is_young = look.standing is None and look.scene.options.time is not None
        is_unusual = look.is_unusual or (is_young and kept + _CLEAR * error < _TRACE)
        is_lost = is_unusual and kept < _TRACE
        is_reversed = is_lost and kept < -_TRACE
        usually_new = np.median(np.fmax(self.new[look.baseline], 0)) if is_reversed else 0
        has_new = self.new[period] - 2 * self.new_error[period] > _TRACE + 2 * usually_new
        if (is_reversed and not has_new) or (is_unusual and _are_exchanged(look)):
            mark = look.mark(
                "labels_reversed", 1 - kept, _REVERSED, is_fault=True, evidence=evidence
            )
            yield Sign(mark)
            return
        lost = 1 - kept - (0 if is_lost else 3 * error)
        if lost > 0 and not has_new:
            words = "the labels' relation with the features is gone: a broken join?"
            yield Sign(look.mark("relation", lost, words, is_fault=is_lost, evidence=evidence))


def _without_inverted(block: Correlations) -> Correlations:
    """Periods with inverted labels must not cancel the pattern that the others are held to."""
    is_label, is_value = (np.isin(block.owners, block.holding(x)) for x in ("labels", "values"))
    ties = block.of_terms[:, is_label][:, :, is_value].reshape(len(block.before), -1)
    oldest = np.median(ties[:-1][:CONTEXT], axis=0)
    before = block.before * (ties @ oldest > -_TRACE * oldest @ oldest)
    if (before == block.before).all():
        return block
    return replace(block, before=before / np.maximum(before.sum(axis=1, keepdims=True), 1e-9))


def _are_exchanged(look: Look) -> bool:
    """Whether each class now has the rows that another one had."""
    from scipy.optimize import linear_sum_assignment

    scene, label = look.scene, look.feature
    if not label.is_discrete or len(label.totals) < 3:
        return False
    terms = centred_terms(scene, 0)[0]
    is_class = label.levels[1] == label.commonest(_CLASSES)[:, None]

    def class_means(rows: np.ndarray) -> tuple[Floats, Floats]:
        own = terms[:, rows]
        counts = is_class[:, rows].sum(axis=1)
        sums = is_class[:, rows] @ (own - own.mean(axis=1, keepdims=True)).T
        return sums / np.maximum(counts, 1)[:, None], counts

    before, _ = class_means(look.baseline[scene.periods])
    now, counts = class_means(scene.periods == look.period)
    # For each class now and each class before: how much of the one's profile the other explains.
    explained = counts[:, None] * (2 * now @ before.T - (before**2).sum(axis=1))
    classes, matches = linear_sum_assignment(explained, maximize=True)
    usual = counts @ (before[matches] ** 2).sum(axis=1)
    restored = explained[classes, matches].sum() / usual
    as_it_is = explained.trace() / usual
    return bool(restored > _TRACE and restored - as_it_is > _MOST)


def _class_shares(scene: Scene, label: Feature, relation: _Relation | None) -> Watch:
    """Where the features say little, inverted labels show only in their shares."""
    counts = cells_of(scene, label)[1]
    family = label.family_of(counts, _LEAST_MOVE, may_drift=True, is_certain=True)
    return Watch(partial(_describe_shares, relation), label, family)


def _describe_shares(relation: _Relation | None, look: Look) -> Iterator[Sign]:
    assert look.standing is not None and look.watch.family is not None
    shares = as_share(look.watch.family.values)
    usual = as_share(look.standing.expected)
    moved = np.abs(shares[look.period] - usual).sum()
    left_once_sorted = np.abs(np.sort(shares[look.period]) - np.sort(usual)).sum()
    # Under label shift, each class keeps its own kind of rows.
    is_kept = relation is not None and relation.kept[look.period] > _TRACE
    if left_once_sorted < moved / 4 and not is_kept:
        evidence = look.history("the share of the commonest class", shares[:, 0])
        yield Sign(look.mark("labels_reversed", 2, _REVERSED, evidence=evidence))


def _late_labels(scene: Scene, label: Feature) -> Watch:
    """An outcome that takes days to arrive reads as "no" until then, most in the last rows."""
    classes = label.commonest(_CLASSES)[1:]
    is_late = scene.progress > 1 - _LAST
    counts = [np.bincount(scene.periods, is_late & (label.levels[1] == x)) for x in classes]
    labelled = np.bincount(scene.periods, is_late & ~np.isnan(label.values))
    family = of_shares(
        np.sum(counts, axis=0) + 0 * labelled,
        labelled,
        _LEAST_FALL,
        direction=-1,
        since=label.since,
        may_drift=True,
    )
    return Watch(partial(_describe_late, classes), label, family)


def _describe_late(classes: np.ndarray, look: Look) -> Iterator[Sign]:
    label, family, rows = look.feature, look.watch.family, look.scene.slices[look.period]
    assert family is not None
    is_known = ~np.isnan(label.values[rows])
    has_outcome = np.isin(label.levels[1][rows], classes)[is_known]
    age = np.log(1 - look.scene.progress[rows][is_known])
    # Under label shift the class is rarer all through the period, and not only towards its end.
    is_late = age < np.log(_LAST)
    early = has_outcome[~is_late].mean()
    late = has_outcome[is_late].mean()
    if not (np.corrcoef(has_outcome, age)[0, 1] * np.sqrt(len(age)) > 2.5 and late < early / 1.5):
        return
    usual = float(as_share(look.expected))
    default = label.show(label.levels[0][label.commonest(1)[0]])
    words = (
        f"labels other than {quoted(default)} thin out towards the end of the period, to "
        f"{percent(late)} of rows against a usual {percent(usual)}. If outcomes take time to "
        "arrive, set `label_delay`"
    )
    evidence = look.history("such labels in the period's last rows", as_share(family.values[:, 0]))
    yield Sign(look.mark("labels_stopped", 1 - late / usual, words, evidence=evidence))


def _leaks(scene: Scene, label: Feature, relation: _Relation | None) -> Iterator[Watch]:
    terms = label_terms(label)
    for feature in scene.having("feature"):
        shares = _explained(scene, terms, label, feature)
        if (shares > _MOST).any():
            chance = 1 / label.present[:, None]
            since = max(feature.since, label.since)
            # A leak begins on one day. A column that comes to explain the label slowly is none.
            family = Family(
                shares[:, None], chance, 1 - _MOST, 1, since, may_drift=True, is_certain=True
            )
            yield Watch(partial(_describe_leak, label, relation, shares), feature, family)


def _describe_leak(
    label: Feature, relation: _Relation | None, shares: Floats, look: Look
) -> Iterator[Sign]:
    period = look.period
    # A measurement can follow a quantity closely for a season, but hardly gives a class away.
    if shares[period] <= (_MOST if label.is_discrete else _NEARLY_ALL):
        return
    # Labels that left their old relations for this column are concept shift, but a copy is not.
    has_left = relation and relation.kept[period] + 3 * np.sqrt(relation.chance[period]) < 0.5
    if has_left and not _is_copy(label, look):
        return
    words = (
        f"it gives the label {quoted(label.name)} away: it explains {percent(shares[period])} of "
        f"it, against a usual {percent(max(look.expected, 0))}. A leak?"
    )
    evidence = look.history("the share of the label that it explains", shares)
    more = {"partner": label.name, "is_certain": True, "evidence": evidence}
    yield Sign(look.mark("label_leak", shares[period], words, **more))


def _is_copy(label: Feature, look: Look) -> bool:
    """Whether each value of the column goes with one label, and each label with one value."""
    rows = look.scene.slices[look.period]
    pairs = pd.DataFrame({0: look.feature.values[rows], 1: label.values[rows]}).dropna()
    return len(pairs.drop_duplicates()) == pairs.nunique().min()


def _explained(scene: Scene, terms: Terms, label: Feature, feature: Feature) -> Floats:
    """Each period's share of the label's variance between the feature's cells, less chance."""
    width = len(feature.totals) + 1
    cells = feature.levels[1]
    if width > _BINS and not feature.column.is_category:
        ranks = ranks_of(feature, within_periods=True)
        width = _BINS + 1
        cells = np.where(np.isnan(feature.values), _BINS, ranks * _BINS).astype(int)
    is_labelled = ~np.isnan(label.values)
    keys = (scene.periods * width + cells)[is_labelled]

    def by_cell(weights: Floats | None) -> np.ndarray:
        return np.bincount(keys, weights, len(scene.rows) * width).reshape(-1, width)

    sizes, within, total = by_cell(None), 0.0, 0.0
    for term in terms[:, is_labelled]:
        sums = by_cell(term)
        squares = by_cell(term**2).sum(axis=1)
        within += squares - (sums**2 / np.maximum(sizes, 1)).sum(axis=1)
        total += squares - sums.sum(axis=1) ** 2 / label.present
    free = label.present - np.count_nonzero(sizes, axis=1)
    can_tell = (free > label.present / 2) & (total > _FEWEST_OF_A_CLASS)
    return np.where(can_tell, 1 - within / free / (total / label.present), np.nan)
