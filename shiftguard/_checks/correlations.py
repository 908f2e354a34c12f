"""How the columns go together in each period: with each other, the label and the time."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from shiftguard._checks.feature import FEW_DRAWS, SPARSE, Feature
from shiftguard._checks.learner import Floats
from shiftguard._checks.scene import Scene, once
from shiftguard._checks.terms import Terms, in_blocks, label_terms, terms_of, waves
from shiftguard._core.durations import DAY
from shiftguard._table.time.past import Places

#: A term that varies less than a flag set in this many rows shows no relation.
_LEAST_ROWS = 5


@dataclass(frozen=True, eq=False)
class Variable:
    """A feature's values, whether it is null, or the rows' time."""

    name: str
    holds: Literal["values", "labels", "nulls", "time"]
    feature: Feature | None
    terms: Terms

    @property
    def since(self) -> int:
        return self.feature.since if self.feature else 0


@dataclass(frozen=True, eq=False)
class Correlations:
    """Arrays run over periods first, with the batch last."""

    variables: list[Variable]
    #: Periods by terms by terms. 0 where either does not vary.
    of_terms: Floats
    is_varied: Floats
    #: Each term's variable, and each variable's first term.
    owners: Places
    starts: Places
    #: Periods by variables by variables: the independent rows on which both are known.
    rows: Floats
    #: Periods by periods: the weights of those before each one.
    before: Floats

    @classmethod
    def of(cls, scene: Scene, variables: list[Variable]) -> Correlations:
        owners = np.repeat(np.arange(len(variables)), [len(each.terms) for each in variables])
        terms = np.vstack([each.terms for each in variables])
        present = _presence(variables)
        found, rows, varied = [], [], []
        for period in scene.slices:
            known = present[:, period]
            rows.append(np.maximum(known @ known.T, 1))
            counts = rows[-1].diagonal()[owners]
            known = known[owners]
            centred = terms[:, period] * known
            centred = (centred - (centred.sum(axis=1) / counts)[:, None]) * known
            products = (centred @ centred.T) / rows[-1][owners][:, owners]
            varied.append(products.diagonal() * counts > _LEAST_ROWS - 0.5)
            scale = varied[-1] / np.sqrt(np.maximum(products.diagonal(), 1e-9))
            found.append(np.clip(products * np.outer(scale, scale), -1, 1))
        starts = np.searchsorted(owners, np.arange(len(variables)))
        shared = np.array([each.feature.rows_per_draw if each.feature else 1 for each in variables])
        by_group = 1 if scene.groups is None else scene.rows_per_cluster
        # Shared values cost a pair only where both columns have them, or one is worth few draws.
        few = shared * (shared * FEW_DRAWS > np.median(scene.rows))
        # Broken labels are independent of a column however few draws it is worth.
        is_feature = np.array([each.holds != "labels" for each in variables])
        by_few = np.maximum.outer(few, few) * np.outer(is_feature, is_feature)
        cost = np.maximum(np.minimum.outer(shared, shared), by_few)
        worth = np.array(rows, float) / cost.clip(min=by_group)
        found_terms, is_varied = np.array(found, float), np.array(varied, float)
        return cls(variables, found_terms, is_varied, owners, starts, worth, scene.before)

    def summed(self, cells: Floats) -> Floats:
        """From terms to their variables."""
        return np.add.reduceat(np.add.reduceat(cells, self.starts, axis=-1), self.starts, axis=-2)

    @cached_property
    def patterns(self) -> tuple[Floats, Floats]:
        """The strength of the earlier periods' pattern, and how much of it each period shows."""
        expected = np.tensordot(self.before, self.of_terms, axes=1)
        expected *= self.is_varied[:, :, None] * self.is_varied[:, None, :]
        return self.summed(expected**2), self.summed(expected * self.of_terms)

    @cached_property
    def noise(self) -> Floats:
        """How much of the earlier periods' pattern chance alone would give."""
        return np.tensordot(self.before**2, self._by_chance, axes=1)

    @cached_property
    def _by_chance(self) -> Floats:
        varied = np.add.reduceat(self.is_varied, self.starts, axis=1)
        return varied[:, :, None] * varied[:, None, :] / self.rows

    @cached_property
    def strength(self) -> Floats:
        """The sum of squared correlations, less what chance gives. Any relation counts."""
        return self.summed(self.of_terms**2) - self._by_chance

    def holding(self, *kinds: str) -> Places:
        return np.flatnonzero([each.holds in kinds for each in self.variables])


@once
def correlations(scene: Scene) -> list[Correlations]:
    """One for each block of columns. The label and the time are in every block."""
    if not (scene.past or scene.limited or scene.standing_out or scene.having("target")):
        return []  # Without a past, a lost relation is only noted, and here there is none to note.
    features = [
        each for each in scene.having("feature") if each.present.sum() > SPARSE * scene.rows.sum()
    ]
    shared = [Variable(x.name, "labels", x, label_terms(x)) for x in scene.having("target")]
    if scene.times is not None:
        shared.append(Variable(str(scene.options.time), "time", None, _time_terms(scene)))
    found = []
    for block in in_blocks(features):
        variables = [Variable(x.name, "values", x, terms_of(x, within_periods=True)) for x in block]
        for each in block if scene.past else ():
            nulls = np.isnan(each.values)
            if nulls.sum() >= _LEAST_ROWS:
                variables.append(Variable(each.name, "nulls", each, nulls[None].astype(np.float32)))
        found.append(Correlations.of(scene, [*variables, *shared]))
    return found


def _presence(variables: list[Variable]) -> Terms:
    present = np.ones((len(variables), variables[0].terms.shape[1]), dtype=np.float32)
    for row, each in zip(present, variables, strict=True):
        if each.feature is not None and each.holds != "nulls":
            row[np.isnan(each.feature.values)] = 0
    return present


def _time_terms(scene: Scene) -> Terms:
    """How far into its period a row lies, and its time of day."""
    assert scene.times is not None and scene.past is not None
    terms = [waves(scene.progress)]
    if scene.past.calendar.are_timestamps and scene.past.calendar.length > DAY:
        angle = 2 * np.pi * (np.nan_to_num(scene.times) % DAY) / DAY
        terms.append(np.stack([np.cos(angle), np.sin(angle)]).astype(np.float32))
    return np.vstack(terms)
