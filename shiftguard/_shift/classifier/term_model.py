"""The default domain classifier: a sparse logistic model of curves and their products.

Terms enter as in boosting, each only if its evidence outweighs the search that found it, and
are then refitted against each other. With no shift no term enters, and the model is exactly 0.

Evidence and prices are in nats. The constants were tuned on the `weights` and `power` benchmarks.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from math import log
from typing import Any

import numpy as np

from shiftguard._core.arrays import Floats, Places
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
#: Newton steps overshoot where one side is rare, so steps in a curve and the intercept are capped.
_MAX_STEP = 2.5
_MAX_INTERCEPT_STEP = 1.0
#: Added to a term's price. A false first term does no harm, since calibration removes it.
_FIRST_TERM_PRICE = -1.5
_FURTHER_TERM_PRICE = 1.0
_PRODUCT_PRICE = 1.0
#: With more columns than this, the correlations of all pairs would take too long.
_MAX_CORRELATED_COLUMNS = 200
#: A column that entered early is compared again with this many others.
_RIVALS = 3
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
            total += _product(
                [curve.take(codes[feature], mode="clip") for feature, curve in term.items()]
            )
        return total


def fit_terms(design: Design, rows: RowBlocks, weights: PerRow | None = None) -> TermModel:
    """`weights` has one value per row of the table."""
    weights = None if weights is None else weights[rows.positions]
    sides = np.bincount(design.table.is_incoming[rows.positions], weights, minlength=2)
    return _Fit(design, rows, weights).run() if sides.all() else TermModel()


@dataclass(eq=False)
class _TermInTraining:
    #: The newest factor comes first, then the one that has waited longest for a refit.
    curves: Term = field(default_factory=dict)
    evidence: float = 0.0
    was_parent: bool = False


class _Fit:
    def __init__(self, design: Design, rows: RowBlocks, weights: PerRow | None) -> None:
        self.design, self.rows = design, rows
        self.logits = Logits(design.table.is_incoming[rows.positions], weights)
        # One discount for clustered rows keeps the contest between features fair; only a feature
        # that clusters far more than the rest gets its own.
        self.effects = np.maximum(np.median(design.design_effects), design.design_effects / 2)
        self.offset = 0.0
        self.terms: list[_TermInTraining] = []
        self.diffuse: list[Term] = []
        self._bins: dict[int, Places] = {}

    def run(self) -> TermModel:
        for round_number in range(_ROUNDS):
            parents = [_TermInTraining(), *self._next_parents(round_number)]
            scales = [self._on_rows(p.curves) if p.curves else None for p in parents]
            sums = self._histograms([d for scale in scales for d in self.logits.derivatives(scale)])
            picks = self._shortlist(parents, sums)
            if round_number < _FIRST_ROUND_WITH_PAIRS:
                picks = [pick for pick in picks if pick[1] < self.design.column_count] or picks
            added = [self._add(parents[p], j) for p, j in picks]
            if not any(added) and not self._add_diffuse(sums[0], sums[1]):
                if all(term.was_parent for term in self.terms):
                    break
                continue
            self._refit(self.terms[-_SHORTLIST:])
            if self.logits.are_separated():
                break
            if len(self.terms) >= _MAX_TERMS:
                self._add_diffuse(*self._histograms([*self.logits.derivatives()]))
                break
        if 2 <= len(self.terms) <= _SHORTLIST:
            self._replace_proxies()
        self._refit(self.terms)
        terms = (*(term.curves for term in self.terms), *self.diffuse)
        return TermModel(self.offset, terms) if terms else TermModel()

    def _next_parents(self, round_number: int) -> list[_TermInTraining]:
        """Terms to try every feature against: the strongest that have not been tried."""
        if round_number == 0:
            return self._product_without_margins()
        fresh = [term for term in self.terms if not term.was_parent]
        parents = []
        for at in best_first([term.evidence for term in fresh])[:_PARENTS]:
            term = fresh[at]
            term.was_parent = True
            if len(term.curves) < _MAX_FACTORS:
                parents.append(self._copy_with_unit_factors(term.curves))
        return parents

    def _product_without_margins(self) -> list[_TermInTraining]:
        """One of the two columns whose rank correlation changed most, if it clearly did."""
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
        return [self._copy_with_unit_factors({column: self.design.ranks[column].astype("f4")})]

    def _copy_with_unit_factors(self, curves: Term) -> _TermInTraining:
        return _TermInTraining({j: curve / self._size(j, curve) for j, curve in curves.items()})

    def _shortlist(self, parents: list[_TermInTraining], sums: Floats) -> list[tuple[int, int]]:
        """(parent, feature) for the most promising new terms, best first."""
        gradients, curvatures = sums[0::2], sums[1::2]
        prices = np.array([self._prices(parent) for parent in parents])
        promise = screen(gradients, curvatures, self.design.ranks) - prices
        gains = {}
        for flat in best_first(promise.ravel())[:_SHORTLIST]:
            p, j = divmod(int(flat), promise.shape[1])
            if promise[p, j] > 0:
                evidence = self.design.shapes(j).evidence(gradients[p, j], curvatures[p, j])
                gains[p, j] = np.float32(evidence - prices[p, j])
        return sorted((pick for pick in gains if gains[pick] > 0), key=lambda pick: -gains[pick])

    def _prices(self, parent: _TermInTraining) -> Floats:
        """The price in nats of the search. It falls as more features prove to have shifted."""
        used = list({j for term in self.terms for j in term.curves})
        prices = np.full(len(self.design.codes), log(len(self.design.codes) / (1 + len(used))))
        prices[used] = np.minimum(prices[used], log(1 + len(used)))
        if parent.curves:
            prices += _PRODUCT_PRICE + log(len(self.terms) or self.design.column_count / 2)
            prices[list(parent.curves)] = np.inf
            prices[self.design.column_count :] = np.inf
        return prices + (_FURTHER_TERM_PRICE if self.terms else _FIRST_TERM_PRICE)

    def _add(self, parent: _TermInTraining, feature: int) -> bool:
        term = _TermInTraining({feature: np.zeros(BINS, dtype=np.float32), **parent.curves})
        if not self._fit_term(term, needed=self._prices(parent)[feature]):
            return False
        self.terms.append(term)
        return True

    def _replace_proxies(self) -> None:
        """A column picked early may only stand in for a correlated one that now fits better."""
        for term in [term for term in self.terms if len(term.curves) == 1]:
            if term not in self.terms:
                continue
            (feature,), values = term.curves, self._on_rows(term.curves)
            gradient, curvature = self.logits.derivatives()
            sums = self._histograms([gradient + curvature * values, curvature])
            promise = screen(sums[0], sums[1], self.design.ranks)[: self.design.column_count]
            rivals = [feature, *best_first(promise)[:_RIVALS].tolist()]
            fits = {j: self.design.shapes(j).fit(*sums[:, j]) for j in dict.fromkeys(rivals)}
            if (best := max(fits, key=lambda j: np.float32(fits[j][1]))) != feature:
                term.curves = {best: fits[best][0].astype(np.float32)}
                self._step(self._on_rows(term.curves) - values)
                self._refit(self.terms[:])

    def _refit(self, terms: list[_TermInTraining]) -> None:
        for term in terms:
            self._fit_term(term)
        for term in [term for term in self.terms if term.evidence < 0]:
            self.terms.remove(term)
            self._step(-self._on_rows(term.curves))

    def _fit_term(self, term: _TermInTraining, needed: float | None = None) -> bool:
        """A Newton step on a term's first two curves. A new term must show the evidence `needed`.

        The rows are summed once, into a table with a cell for each pair of bins. The curves are
        then fitted on that table in turn.
        """
        fitted, others = list(term.curves)[:2], list(term.curves)[2:]
        curves, fixed = [term.curves[j] for j in fitted], {}
        # Only a product's overall size matters, and a curve's prior assumes that it holds it.
        for j in others:
            size = self._size(j, term.curves[j])
            fixed[j], curves[0] = term.curves[j] / size, curves[0] * size
        cells, scale = self._bins_of(fitted[0]), self._on_rows(fixed) if fixed else None
        if len(fitted) == 2:
            cells = cells * BINS + self._bins_of(fitted[1])
        before = _table_of(curves)
        gradient, curvature = (
            np.bincount(cells, d, before.size).reshape(before.shape)
            for d in self.logits.derivatives(scale)
        )
        pull = gradient + curvature * before
        peak = max((float(np.abs(curve).max()) for curve in fixed.values()), default=1.0)
        # A new curve is 0, so it must go first. In a refit it goes last, and has the last word.
        for at in range(len(fitted))[:: -1 if needed is None else 1]:
            sums: tuple[Any, Any] = pull, curvature
            reach = peak
            if len(fitted) == 2:
                size = self._size(fitted[1 - at], curves[1 - at])
                other = curves[1 - at] = curves[1 - at] / size
                curves[at] = curves[at] * size
                pulls, weights = (pull.T, curvature.T) if at else sums
                sums = pulls.dot(other), weights.dot(other**2)
                reach *= float(np.abs(other).max())
            curves[at], evidence = self._fit_curve(fitted[at], curves[at], *sums, reach)
            if at == 0:
                if needed is not None and evidence < needed:
                    return False
                term.evidence = evidence
        term.curves = {fitted[0]: curves[0]} | fixed | dict(zip(fitted, curves, strict=True))
        changes = (_table_of(curves) - before).ravel()
        if scale is None:
            left = gradient.sum() - curvature.ravel().dot(changes)
            self.logits.move(changes + self._drift(left, curvature.sum()), cells)
        else:
            self._step(changes.take(cells, mode="clip") * scale)
        return True

    def _fit_curve(
        self, feature: int, before: PerRow, pull: Floats, curvature: Floats, peak: float
    ) -> tuple[PerRow, float]:
        """The new curve and its evidence. The other factors multiply its step by up to `peak`."""
        effect = self.effects[feature]
        curve, evidence = self.design.shapes(feature).fit(pull / effect, curvature / effect)
        limit = _MAX_STEP / max(1.0, peak / 2)
        change = np.minimum(np.maximum(curve - before, -limit), limit)
        return before + change.astype(np.float32), evidence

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
        freedom, excess = count * min(1.0, pull / max(curvature, 1e-9)), explained / count
        if freedom / 2 * (excess - 1 - log(excess)) < _DIFFUSE_EVIDENCE:
            return False
        step = np.float32((1 - 1 / excess) * min(1.0, pull / curvature))
        self.diffuse += [{j: curves[j] * step} for j in range(count)]
        self._step(direction * step)
        return True

    def _size(self, feature: int, curve: PerRow) -> np.float32:
        mean_square = self.design.sizes[feature] @ curve**2 / self.design.table.rows
        return np.float32(max(np.sqrt(mean_square), np.abs(curve).max() / _MAX_PEAK, 1e-6))

    def _step(self, change: PerRow) -> None:
        """Move the logit, and the intercept with it as far as a Newton step would."""
        gradient, curvature = self.logits.derivatives()
        self.logits.move(
            change + self._drift((gradient - curvature * change).sum(), curvature.sum())
        )

    def _drift(self, gradient: float, curvature: float) -> np.float32:
        drift = min(
            max(float(gradient / (curvature + 1)), -_MAX_INTERCEPT_STEP), _MAX_INTERCEPT_STEP
        )
        self.offset += float(np.float32(drift))
        return np.float32(drift)

    def _on_rows(self, curves: Term) -> PerRow:
        return _product([curve.take(self._bins_of(j), mode="clip") for j, curve in curves.items()])

    def _histograms(self, values: list[PerRow]) -> Floats:
        return self.rows.histograms(values) / self.effects[:, None]

    def _bins_of(self, feature: int) -> Places:
        if feature not in self._bins:
            self._bins[feature] = self.design.codes[feature][self.rows.positions].astype(np.intp)
        return self._bins[feature]


def _table_of(curves: list[PerRow]) -> PerRow:
    """A product of one or two curves, in every bin or pair of bins."""
    return curves[0] if len(curves) == 1 else curves[0][:, None] * curves[1]


def _product(factors: list[PerRow]) -> PerRow:
    product = factors[0]
    for factor in factors[1:]:
        product = product * factor
    return product
