"""Search for boxes, in one column or two, that hold incoming rows and next to no reference rows.

A box is accepted only if it is emptier than its surroundings make likely, after paying for the
search. That tells a hole from a stretch where the reference is merely thin.

Evidence is in nats. The constants were tuned on the `support` and `explanations` benchmarks.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import xlogy

from shiftguard._core.arrays import Floats, Mask, Places
from shiftguard._shift.classifier.design import Design
from shiftguard._shift.classifier.ranking import best_first
from shiftguard._shift.classifier.screening import screen
from shiftguard._shift.counting import middles, thinned
from shiftguard._shift.support.cuts import Candidate, Cut, ValueCounts
from shiftguard._shift.support.novel_texts import novel_texts
from shiftguard._table.kinds.base import Values
from shiftguard._table.kinds.category import UNSEEN
from shiftguard._table.kinds.column import BINS, NULL, count_values, counts_of
from shiftguard._table.kinds.nearness import cell_starts

#: A box grows past a reference row only if that gains this many times the batch's usual number of
#: incoming rows per reference row.
_EMPTY_RATIO = 30
#: This many reference rows can speak for a whole batch, however large the rest of the reference.
_ENOUGH_ROWS = 60
#: Surroundings this close to empty themselves no longer excuse an empty box.
_NEARLY_EMPTY = 2 / 3
#: Evidence required beyond the price of the search.
_MARGIN = 5.0
#: A box's evidence is seldom more than this multiple of what its gain alone would give.
_MOST_EVIDENCE_PER_GAIN = 3
#: Each cut scales a box's worth by this, so that the shorter of two like rules wins.
_BREVITY = 0.97
#: Added to the search for two columns, and for each tail among them. An edge trades off against
#: the other column's, so even a tail has many places to end.
_TWO_COLUMN_SEARCH = 1.0
_TAIL_SEARCH = 2.5
#: The price of searching for a typical two-column hole, beyond that of its columns and one edge,
#: and how much denser than the batch as a whole its surroundings look by chance.
_TYPICAL_SEARCH = 4
_TYPICAL_CROWDING = 1.3
#: Evidence that a label needs to join a box, beyond the search among its column's labels.
_LABEL_MARGIN = 1.5
#: Rare new labels must be this many times as common as in the reference, and fill this many rows.
_NEW_LABEL_RATIO = 5
_NEW_LABEL_ROWS = 3
#: They are tested against this multiple of the reference's rate, which is only an estimate.
_NEW_LABEL_SLACK = 2
#: A rule lists at most this many new labels.
_MAX_LISTED = 12

#: Limits on the work: boxes of columns, boxes of other kinds, and candidates tested for each.
_MAX_BOXES = 8
_MAX_OTHER_BOXES = 2
_MAX_CANDIDATES = 12
#: After the first box a tally needs a sort, so only this many of the likeliest columns get one.
_RETALLIED_COLUMNS = 48
#: Two-column boxes are first sought on a grid: its cells a side, its columns and its rows a side.
_GRID = 16
_GRID_COLUMNS = 16
_GRID_ROWS = 10_000
#: This many of the grid's rectangles are refined, if they gain this share of the smallest hole.
_REFINED_RECTANGLES = 4
_WORTH_REFINING = 0.22


@dataclass(frozen=True)
class Box:
    cuts: tuple[Cut, ...]
    #: How many of its incoming rows would be in it by chance.
    by_chance: float = 0.0
    #: Features whose null rows it leaves to their own boxes.
    filled: tuple[int, ...] = ()

    @property
    def is_of_nulls(self) -> bool:
        return any(cut.is_null for cut in self.cuts)

    def holds(self, values: list[Values]) -> Mask:
        masks = [cut.holds(values[cut.feature]) for cut in self.cuts]
        return np.logical_and.reduce(masks + [~np.isnan(values[j]) for j in self.filled])


class BoxSearch:
    """`values` ends with the classifier's score, for holes that no box of columns describes."""

    def __init__(self, design: Design, scores: Values, log_tests: float) -> None:
        self._margin = _MARGIN + log_tests
        table = design.table
        self.design, self.table = design, table
        self.values = [*table.values, scores]
        self.flagged = np.zeros(table.rows, dtype=bool)
        self._is_reference = ~table.is_incoming
        self._odds = table.incoming_rows / table.reference_rows
        #: The incoming rows that a box must gain for each reference row that it takes in.
        self._price = max(_EMPTY_RATIO * self._odds, table.incoming_rows / _ENOUGH_ROWS)
        self._nats_per_row = math.log1p(1 / self._odds)
        self._column_search = math.log(design.column_count)
        # The suspects are the columns, those that would help the classifier most first.
        share = table.incoming_rows / table.rows
        gradients = design.incoming_sizes - share * design.sizes
        promise = screen(gradients, design.sizes * share * (1 - share), design.ranks)
        suspects = (j for f in best_first(promise) for j in design.columns_of(f))
        self.suspects = list(dict.fromkeys(int(j) for j in suspects))
        #: Features with nulls that the reference lacks. Only their own boxes hold those.
        self._newly_null: list[int] = []
        #: Where the cells start, for the numbers of which some values share a cell.
        self._cell_edges: dict[int, Values] = {}
        for feature, column in enumerate(table.columns):
            if column.kind.is_number:
                numbers = column.kind.original(column.distinct)
                starts = cell_starts(numbers, column.reference_counts, column.incoming_counts)
                if len(starts) < len(numbers):
                    self._cell_edges[feature] = column.distinct[starts]

    @property
    def smallest_box(self) -> float:
        """About how many incoming rows a two-column hole needs to be found."""
        search = 2 * self._column_search + math.log(self.table.reference_rows) + _TYPICAL_SEARCH
        return (search + self._margin) / math.log1p(1 / (_TYPICAL_CROWDING * self._odds))

    def run(self) -> list[Box]:
        """Nulls are searched apart and come last, so that they hide no other region."""
        of_nulls = self._null_boxes()
        self.flagged[:] = False
        in_texts = novel_texts(self.design, self._margin)
        boxes = [Box((novel,), by_chance) for novel, by_chance in in_texts]
        for box in boxes:
            self._flag(box)
        while len(boxes) < _MAX_BOXES:
            found = self._next_boxes(_MAX_BOXES - len(boxes))
            if not found:
                break
            boxes += found
        most = _MAX_BOXES + _MAX_OTHER_BOXES
        for find in (self._new_labels, self._extreme_scores):
            while len(boxes) < most and not self._is_exhausted():
                other = find()
                if other is None:
                    break
                boxes.append(other)
                self._flag(other)
        for box in of_nulls:
            self._flag(box)
        return boxes + of_nulls

    def _flag(self, box: Box) -> None:
        self.flagged |= box.holds(self.values) & self.table.is_incoming

    def _null_boxes(self) -> list[Box]:
        sizes, incoming = self.design.sizes[:, NULL], self.design.incoming_sizes[:, NULL]
        gains = incoming - self._price * (sizes - incoming)
        self._newly_null = [j for j in self.suspects if gains[j] > 0]
        boxes = []
        for feature in self._newly_null:
            pick = self._tally(feature).best_null(self._price)
            if self._is_hole((pick,)):
                boxes.append(Box((pick.cut,)))
                self._flag(boxes[-1])
        return boxes

    def _next_boxes(self, most: int) -> list[Box]:
        """Flag the best hole, and lesser ones in other rows, to spare a search for each."""
        if self._is_exhausted():
            return []
        features = self.suspects[:_RETALLIED_COLUMNS] if self.flagged.any() else self.suspects
        singles = [(self._best(feature, None),) for feature in features]
        candidates = sorted([*singles, *self._two_column_boxes()], key=lambda c: -self._worth(c))
        boxes: list[Box] = []
        before = self.flagged.copy()
        for picks in candidates[:_MAX_CANDIDATES]:
            if len(boxes) < most and self._is_hole(picks):
                box = Box(tuple(pick.cut for pick in picks))
                overlaps = boxes and self.flagged[box.holds(self.values) & ~before].any()
                if not overlaps:
                    boxes.append(box)
                    self._flag(box)
        return boxes

    def _new_labels(self) -> Box | None:
        """Labels too rare to judge one by one, yet far more than the reference's own rate."""
        for feature in self.suspects:
            if not self.table.columns[feature].is_category:
                continue
            tally = self._tally(feature)
            is_new = (tally.reference == 0) & (tally.incoming > 0)
            # Good-Turing: a fresh row has a new label as often as a reference row has a unique one.
            unique = int((tally.reference == 1).sum())
            rows = int(tally.incoming[is_new].sum())
            if rows < max(_NEW_LABEL_RATIO * unique * self._odds, _NEW_LABEL_ROWS):
                continue
            members = tally.distinct[is_new].tolist()
            members += [UNSEEN] * (len(members) > _MAX_LISTED)
            box = Box((Cut(feature, members=tuple(members)),), unique * self._odds)
            evidence = self._evidence(box, rows, unique, _NEW_LABEL_SLACK * self._odds)
            if evidence > self._column_search + self._margin:
                return box
        return None

    def _extreme_scores(self) -> Box | None:
        filled = tuple(self._newly_null)
        score = len(self.values) - 1
        within = Box((Cut(score),), filled=filled).holds(self.values)
        pick = self._tally(score, within).best_interval(self._price)
        is_tail = pick.cut.below is None and not pick.cut.members
        is_hole = is_tail and self._is_hole((pick,), filled)
        return Box((pick.cut,), filled=filled) if is_hole else None

    def _is_exhausted(self) -> bool:
        return (self.table.incoming_rows - self.flagged.sum()) * self._nats_per_row < self._margin

    def _worth(self, picks: tuple[Candidate, ...]) -> float:
        """Gain, less the rows that it takes to pay for the search."""
        return picks[-1].gain * _BREVITY ** len(picks) - self._search(picks) / self._nats_per_row

    def _search(self, picks: tuple[Candidate, ...]) -> float:
        search = sum(pick.search + self._column_search for pick in picks)
        if len(picks) == 1:
            return search
        tails = sum(pick.cut.edges == 1 for pick in picks)
        return search + _TWO_COLUMN_SEARCH + _TAIL_SEARCH * tails

    def _is_hole(self, picks: tuple[Candidate, ...], filled: tuple[int, ...] = ()) -> bool:
        needed = self._search(picks) + self._margin
        if _MOST_EVIDENCE_PER_GAIN * picks[-1].gain * self._nats_per_row < needed:
            return False
        box = Box(tuple(pick.cut for pick in picks), filled=filled)
        inside = box.holds(self.values) & ~self.flagged
        reference = int((inside & self._is_reference).sum())
        nearby = max(self._odds, *(pick.odds_nearby for pick in picks))
        odds = min(nearby, _NEARLY_EMPTY * self._price)
        return self._evidence(box, int(inside.sum()) - reference, reference, odds) > needed

    def _evidence(self, box: Box, incoming: int, reference: int, odds: float) -> float:
        """The log likelihood ratio of a box's counts against the given odds of an incoming row."""
        if incoming <= odds * reference:
            return 0.0
        counts = np.array([incoming, reference])
        expected = counts.sum() * np.array([odds, 1]) / (1 + odds)
        effect = self.design.clusters.design_effect(box.holds(self.values))
        return float(xlogy(counts, counts / expected).sum() / effect)

    def _best(self, feature: int, within: Mask | None) -> Candidate:
        tally = self._tally(feature, within)
        if self.table.columns[feature].is_category:
            least = (math.log(len(tally.distinct) + 1) + _LABEL_MARGIN) / self._nats_per_row
            pick = tally.best_labels(self._price, least)
        else:
            pick = tally.best_interval(self._price)
        if feature in self._newly_null:
            return pick
        return max(tally.best_null(self._price), pick, key=lambda pick: pick.gain)

    def _tally(self, feature: int, within: Mask | None = None) -> ValueCounts:
        """Of the rows that are not flagged yet. A whole column has been counted already."""
        table, values = self.table, self.values[feature]
        rows = ~self.flagged if within is None else within & ~self.flagged
        if within is None:
            column = table.columns[feature]
            distinct, reference = column.distinct, column.reference_counts
            incoming = column.incoming_counts - counts_of(values.compress(self.flagged), distinct)
        else:
            distinct, counts = count_values(values.compress(rows))
            reference = counts_of(values.compress(rows & self._is_reference), distinct)
            incoming = counts - reference
        reference_nulls = np.count_nonzero(rows & self._is_reference) - reference.sum()
        incoming_nulls = np.count_nonzero(rows & table.is_incoming) - incoming.sum()
        cuts = self._cuts(feature, distinct)
        return ValueCounts(
            feature, distinct, reference, incoming, reference_nulls, incoming_nulls, cuts
        )

    def _cuts(self, feature: int, distinct: Values) -> Places | None:
        """No interval may part a value of the reference from the values just beside it."""
        edges = self._cell_edges.get(feature)
        if edges is None:
            return None
        return np.unique(np.append(np.searchsorted(distinct, edges), len(distinct)))

    def _two_column_boxes(self) -> list[tuple[Candidate, ...]]:
        """Find the best rectangles on a coarse grid, then move their edges to the exact values."""
        features = self.suspects[:_GRID_COLUMNS]
        pairs = list(combinations(features, 2))
        if not pairs:
            return []
        reference, incoming = (
            np.flatnonzero(thinned(side, _GRID_ROWS))
            for side in (self._is_reference, self.table.is_incoming)
        )
        price = self._price / self._odds * len(incoming) / len(reference)
        rows = np.concatenate([reference, incoming[~self.flagged[incoming]]])
        side = (np.arange(len(rows)) >= len(reference)) * _GRID**2
        grids = {j: self._grid_cells(j) for j in features}
        cells = {j: grids[j].take(self.table.codes[j, rows]) for j in features}
        scaled = {j: cells[j] * _GRID + side for j in features}
        counts = np.array(
            [np.bincount(scaled[a] + cells[b], minlength=2 * _GRID**2) for a, b in pairs]
        ).reshape(-1, 2, _GRID, _GRID)
        # The last cell holds the nulls.
        is_newly_null = np.isin(pairs, self._newly_null)
        counts[is_newly_null[:, 0], :, -1, :] = counts[is_newly_null[:, 1], :, :, -1] = 0
        gains, bands = _best_rectangles(counts[:, 1] - price * counts[:, 0])
        gains *= self.table.incoming_rows / len(incoming)
        boxes = []
        for at in best_first(gains)[:_REFINED_RECTANGLES]:
            if gains[at] > _WORTH_REFINING * self.smallest_box:
                first, second = pairs[at]
                in_band = (grids[first] >= bands[at, 0]) & (grids[first] < bands[at, 1])
                boxes += self._refine(first, second, in_band.take(self.table.codes[first]))
        return boxes

    def _grid_cells(self, feature: int) -> Places:
        """Each bin's cell. Categories are lined up by how much they grew."""
        sizes = self.design.sizes[feature, :NULL]
        order = np.flatnonzero(sizes)
        if not self.design.is_ordered[feature]:
            growth = self.design.incoming_sizes[feature, order] / sizes[order]
            order = order[np.argsort(growth, kind="stable")]
        cells = np.full(BINS, _GRID - 1)
        ranks = middles(sizes[order])
        cells[order] = np.arange(len(order)) if len(order) < _GRID else ranks * (_GRID - 1)
        return cells

    def _refine(self, first: int, second: int, within: Mask) -> list[tuple[Candidate, ...]]:
        """From a band of the first column, cut each column in turn within the other's cut."""
        picks = []
        for feature in (second, first, second):
            pick = self._best(feature, within)
            if pick.gain <= 0:
                return []
            picks.append(pick)
            within = pick.cut.holds(self.values[feature])
        return [tuple(picks[1:])]


def _best_rectangles(gains: Floats) -> tuple[Floats, Places]:
    """For each grid, the greatest sum over a rectangle, and the rectangle's span of rows."""
    sums = np.pad(gains.astype(np.float32).cumsum(1).cumsum(2), ((0, 0), (1, 0), (1, 0)))
    starts, stops = np.triu_indices(_GRID + 1, 1)
    lowest, best = np.zeros((2, len(gains), len(starts)), dtype=np.float32)
    for column in sums.transpose(2, 0, 1):
        running = column[:, stops] - column[:, starts]
        np.minimum(lowest, running, out=lowest)
        np.maximum(best, running - lowest, out=best)
    band = best.argmax(axis=1)
    return best.max(axis=1).astype(np.float64), np.column_stack([starts[band], stops[band]])
