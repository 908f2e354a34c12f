"""The weight function: p/q for any rows. `sample_weight` is its value on the reference.

It holds fitted models and no rows, so it can be saved, or sent to Spark's executors.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from shiftguard._core.arrays import Array, Floats
from shiftguard._core.errors import InputError
from shiftguard._core.options import Options
from shiftguard._core.phrases import listed
from shiftguard._shift.classifier.domain import Domain
from shiftguard._shift.classifier.scorer import Scorer
from shiftguard._shift.weights.carried import own_weights
from shiftguard._shift.weights.reading import read_like_reference
from shiftguard._shift.weights.weights import ratio_from_log
from shiftguard._sources.opening import opened
from shiftguard._table.values.spellings import Reading


@dataclass(frozen=True, eq=False)
class FeatureRatio:
    """p(x)/q(x), from the row's features."""

    scorer: Scorer

    @classmethod
    def fitted(
        cls, sample: pd.DataFrame, domain: Domain, options: Options
    ) -> tuple[FeatureRatio, Floats]:
        """The ratio, and its values on the reference's sample."""
        scorer = Scorer.of(domain, options)
        table = domain.design.table
        rows = table.in_input_order(np.arange(table.rows))[: table.reference_rows]
        if options.classifier is not None:
            # Rows that share all their bins were spread over the folds, so the scorer may hand one
            # to a model that learned from it. The default model is too sparse to recall it.
            return cls(scorer), ratio_from_log(domain.log_ratio[rows])
        values, codes = table.values.take(rows, axis=1), table.codes.take(rows, axis=1)
        return cls(scorer), ratio_from_log(scorer.log_ratio_of_encoded(sample, values, codes))

    @property
    def columns(self) -> list[str]:
        return list(self.scorer.encoder.features)

    def __call__(self, rows: pd.DataFrame) -> Floats:
        return ratio_from_log(self.scorer.log_ratio(rows))


@dataclass(frozen=True, eq=False)
class LabelRatio:
    """p(y)/q(y), from the row's label."""

    target: str
    weigher: Callable[[pd.Series], Array]

    @property
    def columns(self) -> list[str]:
        return [self.target]

    def __call__(self, rows: pd.DataFrame) -> Floats:
        return self.weigher(rows[self.target])


class Totals(NamedTuple):
    """Sums over the reference's rows. A row's whole weight is its own times its clipped ratio."""

    own: float
    whole: float
    whole_squared: float
    training: float
    clipped_rows: float

    @property
    def effective_rows(self) -> float:
        return self.whole**2 / self.whole_squared

    @staticmethod
    def means(sums: Floats) -> dict[str, float]:
        """Dividing by these leaves the total of the weights that the rows carry as it was."""
        own, whole, _, training, _ = map(float, sums)
        return {"sample_weight": whole / own, "training_weight": training / own}


@dataclass(frozen=True, eq=False)
class WeightFunction:
    ratio: FeatureRatio | LabelRatio
    clip: float
    #: The power that turns the ratio into a training weight.
    strength: float
    #: The column of weights that rows already carry.
    carried: str | None
    #: {"sample_weight" or "training_weight": what it is divided by, to have mean 1}
    means: dict[str, float]
    #: How the reference's columns were read.
    readings: dict[str, Reading]

    def unscaled(self, ratios: Floats, own: Floats) -> dict[str, Floats]:
        """Both weights, from the rows' ratios and the weights that they carry."""
        clipped = np.minimum(ratios, self.clip)
        return {"sample_weight": clipped, "training_weight": own * clipped**self.strength}

    def with_totals(self, ratios: Floats, own: Floats) -> tuple[dict[str, Floats], Floats]:
        """Both weights, and their `Totals` as an array that adds up over chunks."""
        columns = self.unscaled(ratios, own)
        whole = own * columns["sample_weight"]
        training = columns["training_weight"]
        clipped_rows = np.count_nonzero(ratios > self.clip)
        return columns, np.array(
            [own.sum(), whole.sum(), whole @ whole, training.sum(), clipped_rows]
        )

    def weigh_chunk(self, chunk: pd.DataFrame) -> tuple[dict[str, Floats], Floats]:
        return self.with_totals(self.ratio(chunk), own_weights(chunk, self.carried))

    def for_rows(self, table: Any, column: str) -> Any:
        carried = self.carried if column == "training_weight" else None
        needed = self.ratio.columns + ([carried] if carried else [])
        optional = []
        kinds = {}
        if isinstance(self.ratio, FeatureRatio):
            scorer = self.ratio.scorer
            optional = [scorer.group] if scorer.group else []
            kinds = {name: kind for name, (kind, _) in scorer.encoder.features.items()}

        def weigh(rows: pd.DataFrame) -> Floats:
            both = self.unscaled(self.ratio(rows), own_weights(rows, carried))
            return both[column] / self.means[column]

        with opened(table) as source:
            side = read_like_reference(source, needed + optional, self.readings, kinds)
            missing = [name for name in needed if name not in side.columns]
            if missing:
                basis = "labels" if isinstance(self.ratio, LabelRatio) else "features"
                raise InputError(
                    f"The table lacks {listed(missing)}. These weights are a function of the "
                    f"{basis}, and need {listed(needed)}."
                )
            return side.apply(column, weigh)
