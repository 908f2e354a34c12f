"""The default domain classifier: a sparse logistic model of curves and their products.

Terms enter as in boosting, each only if its evidence outweighs the search that found it, and
are then refitted against each other. With no shift no term enters, and the model is exactly 0.

Evidence and prices are in nats. The constants were tuned on the `weights` and `power` benchmarks.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, reduce
from math import log, prod

import numpy as np

from shiftguard._core.arrays import Floats
from shiftguard._shift.classifier.design import Design
from shiftguard._shift.classifier.histograms import RowBlocks
from shiftguard._shift.classifier.logits import Logits, PerRow
from shiftguard._shift.classifier.ranking import best_first
from shiftguard._shift.classifier.screening import screen
from shiftguard._table.kinds.column import BINS, Codes

#: A product of curves, as {feature: its value in each bin}.
Term = dict[int, PerRow]

#: A round scans every feature once, and adds at most `_SHORTLIST` terms.
_ROUNDS = 8
_SHORTLIST = 8
_MAX_TERMS = 48
#: In a round, this many earlier terms are each tried as a factor of a new product.
_PARENTS = 3
_MAX_FACTORS = 3
#: A pair's surprise mimics many shifts roughly, so plain curves get the first rounds.
_FIRST_ROUND_WITH_PAIRS = 2
#: Newton steps overshoot where one side is rare, so steps in a curve are capped.
_MAX_STEP = 2.5
#: Added to a term's price. A false first term does no harm, since calibration removes it.
_FIRST_TERM_PRICE = -1.5
_FURTHER_TERM_PRICE = 1.0
_PRODUCT_PRICE = 1.0
#: With more columns than this, the correlations of all pairs would take too long.
_MAX_CORRELATED_COLUMNS = 200
#: A slope on every column needs this many columns, and this much evidence.
_DIFFUSE_COLUMNS = 4
_DIFFUSE_EVIDENCE = 3.5
#: A curve's size is at least its peak over this, so that a spike on a rare bin is not blown up.
_MAX_PEAK = 3


@dataclass(frozen=True, eq=False)
class TermModel:
    offset: float = 0.0
    terms: tuple[Term, ...] = ()

    def log_ratio(self, values: PerRow, codes: Codes) -> PerRow:
        total = np.full(codes.shape[1], self.offset, dtype=np.float32)
        for term in self.terms:
            total += _product(curve.take(codes[j], mode="clip") for j, curve in term.items())
        return total


def fit_terms(design: Design, rows: RowBlocks, weights: PerRow | None = None) -> TermModel:
    """`weights` has one value per row of the table."""
    weights = None if weights is None else weights[rows.positions]
    sides = np.bincount(design.table.is_incoming[rows.positions], weights, minlength=2)
    return _Fit(design, rows, weights).run() if sides.all() else TermModel()


@dataclass(eq=False)
class _TermInTraining:
    #: The newest factor comes first, then the one that has waited longest for a refit.
    curves: Term
    evidence: float
    was_parent: bool = False


class _Fit:
    def __init__(self, design: Design, rows: RowBlocks, weights: PerRow | None) -> None:
        self.design, self.rows = design, rows
        self.logits = Logits(design.table.is_incoming[rows.positions], weights)
        # One discount for clustered rows keeps the contest between features fair; only a feature
        # that clusters far more than the rest gets its own.
        self.effects = np.maximum(np.median(design.design_effects), design.design_effects / 2)
        self.terms: list[_TermInTraining] = []
        self.diffuse: list[Term] = []
        self._bins_of = cache(lambda j: design.codes[j][rows.positions].astype(np.intp))

    def run(self) -> TermModel:
        for round_number in range(_ROUNDS):
            # A new term is a parent times a curve. The empty parent stands for a curve alone.
            parents = [{}, *(self._next_parents() if round_number else self._hidden_parent())]
            scales = map(self._on_rows, parents[1:])
            derivatives = [d for scale in (None, *scales) for d in self.logits.derivatives(scale)]
            sums = self.rows.histograms(derivatives) / self.effects[:, None]
            picks = self._shortlist(parents, sums)
            if round_number < _FIRST_ROUND_WITH_PAIRS:
                picks = [pick for pick in picks if pick[1] < self.design.column_count] or picks
            added = [self._add(parents[p], j) for p, j in picks]
            is_full = len(self.terms) >= _MAX_TERMS
            is_diffuse = (is_full or not any(added)) and self._add_diffuse(sums[0], sums[1])
            if any(added) or is_diffuse:
                self._refit(self.terms[-_SHORTLIST:])
            elif all(term.was_parent for term in self.terms):
                break
            if is_full or self.logits.are_separated():
                break
        self._refit(self.terms)
        terms = (*(term.curves for term in self.terms), *self.diffuse)
        return TermModel(self.logits.offset, terms) if terms else TermModel()

    def _next_parents(self) -> list[Term]:
        """Terms to try every feature against: the strongest that have not been tried."""
        fresh = [term for term in self.terms if not term.was_parent]
        parents = []
        for at in best_first([term.evidence for term in fresh])[:_PARENTS]:
            fresh[at].was_parent = True
            if len(fresh[at].curves) < _MAX_FACTORS:
                parents.append(self._of_unit_size(fresh[at].curves)[0])
        return parents

    def _hidden_parent(self) -> list[Term]:
        """One of the two columns whose rank correlation changed most, if it clearly did.

        Their product may have shifted though neither has alone, so that no term leads to it.
        """
        count = self.design.column_count
        if not 2 <= count <= _MAX_CORRELATED_COLUMNS:
            return []
        ranks = self.design.standard_ranks.take(self.rows.positions, axis=1)
        gradient, curvature = self.logits.derivatives()
        change = np.triu((ranks * gradient) @ ranks.T, 1) ** 2 / curvature.sum()
        # The greatest of k chi-squares is about 2 log k by chance, and k is about count squared.
        if change.max() < 4 * log(count) + 2:
            return []
        # The first of the near-equal, since a float32 matrix product is good to only a few digits.
        column = int((change >= 0.999 * change.max()).argmax()) // count
        return [self._of_unit_size({column: self.design.ranks[column].astype("f4")})[0]]

    def _of_unit_size(self, curves: Term) -> tuple[Term, float]:
        """Each curve scaled to size 1, and the factor by which that divided their product."""
        scaled, factor = {}, 1.0
        for j, curve in curves.items():
            mean_square = self.design.sizes[j] @ curve**2 / self.design.table.rows
            size = np.float32(max(np.sqrt(mean_square), np.abs(curve).max() / _MAX_PEAK, 1e-6))
            scaled[j] = curve / size
            factor = factor * float(size)
        return scaled, factor

    def _shortlist(self, parents: list[Term], sums: Floats) -> list[tuple[int, int]]:
        """(parent, feature) for the most promising new terms, best first."""
        prices = np.array([self._prices(parent) for parent in parents])
        promise = screen(sums[0::2], sums[1::2], self.design.ranks) - prices
        best = best_first(promise.ravel())[:_SHORTLIST].tolist()
        return [divmod(at, promise.shape[1]) for at in best if promise.flat[at] > 0]

    def _prices(self, parent: Term) -> Floats:
        """The price in nats of the search. It falls as more features prove to have shifted."""
        used = list({j for term in self.terms for j in term.curves})
        prices = np.full(len(self.design.codes), log(len(self.design.codes) / (1 + len(used))))
        prices[used] = np.minimum(prices[used], log(1 + len(used)))
        if parent:
            prices += _PRODUCT_PRICE + log(len(self.terms) or self.design.column_count / 2)
            prices[list(parent)] = np.inf
            prices[self.design.column_count :] = np.inf
        return prices + (_FURTHER_TERM_PRICE if self.terms else _FIRST_TERM_PRICE)

    def _add(self, parent: Term, feature: int) -> bool:
        term = _TermInTraining({feature: np.zeros(BINS, dtype=np.float32), **parent}, 0.0)
        is_worth_it = self._fit_curve(term, feature, needed=self._prices(parent)[feature])
        if is_worth_it:
            self.terms.append(term)
        return is_worth_it

    def _refit(self, terms: list[_TermInTraining]) -> None:
        """Refit two curves of each term, and drop the terms that no longer have evidence."""
        for term in terms:
            newest, *older = term.curves
            for feature in (*older[:1], newest):
                self._fit_curve(term, feature)
            # The older curves take turns, so each refit swaps them.
            term.curves = {j: term.curves[j] for j in (newest, *older[::-1])}
        for term in [term for term in self.terms if term.evidence < 0]:
            self.terms.remove(term)
            self.logits.move(-self._on_rows(term.curves))

    def _fit_curve(self, term: _TermInTraining, feature: int, needed: float = -np.inf) -> bool:
        """A Newton step on one of a term's curves, taken if it shows the evidence `needed`."""
        # Only a product's overall size matters, and a curve's prior assumes that it holds it.
        others, size = self._of_unit_size({j: c for j, c in term.curves.items() if j != feature})
        before = term.curves[feature] * size
        bins = self._bins_of(feature)
        scale = self._on_rows(others) if others else None
        gradient, curvature = (
            np.bincount(bins, each, BINS) / self.effects[feature]
            for each in self.logits.derivatives(scale)
        )
        curve, evidence = self.design.shapes(feature).fit(gradient + curvature * before, curvature)
        if evidence < needed:
            return False
        # The other curves multiply the step, so it is the shorter where they are large.
        peak = prod(float(np.abs(other).max()) for other in others.values())
        limit = _MAX_STEP / max(1.0, peak / 2)
        change = (curve - before).clip(-limit, limit).astype(np.float32)
        term.curves |= others | {feature: before + change}
        term.evidence = evidence
        on_rows = change.take(bins, mode="clip")
        self.logits.move(on_rows if scale is None else on_rows * scale)
        return True

    def _add_diffuse(self, gradients: Floats, curvatures: Floats) -> bool:
        """A small slope on every column, for a shift that is too thin in each to be picked."""
        count = self.design.column_count
        ranks = self.design.ranks[:count]
        pulls = (gradients[:count] * ranks).sum(axis=1)
        slopes = pulls / np.maximum((curvatures[:count] * ranks**2).sum(axis=1), 1e-9)
        explained = float(slopes @ pulls)
        # By chance `explained` is a chi-square of `count` degrees; ask for two deviations more.
        if count < _DIFFUSE_COLUMNS or explained < count + 2 * np.sqrt(2 * count):
            return False
        curves = (slopes[:, None] * ranks).astype(np.float32)
        on_rows = (curves[j].take(self.design.codes[j]) for j in range(count))
        direction = sum(on_rows, np.zeros(self.design.table.rows, np.float32))[self.rows.positions]
        pull, curvature = (float(d.sum()) for d in self.logits.derivatives(direction))
        # Correlated columns count as fewer; the curvature along the direction says how many.
        freedom = count * min(1.0, pull / max(curvature, 1e-9))
        excess = explained / count
        if freedom / 2 * (excess - 1 - log(excess)) < _DIFFUSE_EVIDENCE:
            return False
        step = np.float32((1 - 1 / excess) * min(1.0, pull / curvature))
        self.diffuse += [{j: curves[j] * step} for j in range(count)]
        self.logits.move(direction * step)
        return True

    def _on_rows(self, curves: Term) -> PerRow:
        return _product(curve.take(self._bins_of(j), mode="clip") for j, curve in curves.items())


def _product(factors: Iterable[PerRow]) -> PerRow:
    return reduce(np.multiply, factors)
