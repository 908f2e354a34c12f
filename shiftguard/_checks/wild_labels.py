"""Values of a continuous target that lie far outside anything in the reference."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from shiftguard._checks.labels import MEND_LABELS
from shiftguard._checks.search.check import Check
from shiftguard._checks.search.scene import Scene
from shiftguard._core.phrases import counted
from shiftguard._core.results.evidence import Condition
from shiftguard._core.results.faults import Mark

#: So many labels at least this many of the reference's ranges beyond it are a fault. Even a tail
#: as heavy as Pareto's gives three labels ten ranges out in under 1 of 1,000 batches of like size.
_LEAST_LABELS, _RANGES = np.array([3, 1]), np.array([10.0, 1000.0])


@np.errstate(over="ignore")
def wild_bounds(labels: pd.Series) -> NDArray[np.float64]:
    """A lower and an upper row of bounds. None is wild where the reference has infinite labels."""
    values = _numbers(labels)
    finite = values[np.isfinite(values)]
    width = np.ptp(finite) or abs(finite[0]) or 1.0
    bounds = np.array([finite.min() - _RANGES * width, finite.max() + _RANGES * width])
    return bounds + np.inf * np.array([[-1], [1]]) if np.isinf(values).any() else bounds


def count_wild(bounds: NDArray[np.float64], labels: pd.Series) -> NDArray[np.intp]:
    """How many labels lie beyond each bound. Counts add up over chunks."""
    values = _numbers(labels)[:, None]
    return np.array([(values < bounds[0]).sum(axis=0), (values > bounds[1]).sum(axis=0)])


def measure(scene: Scene) -> Iterator[Mark]:
    if scene.census.wild_labels is None:
        return
    (bounds, counts), name = scene.census.wild_labels, str(scene.options.target)
    for side, test in enumerate("<>") if (counts.sum(axis=0) >= _LEAST_LABELS).any() else ():
        if counts[side, 0]:
            words = (
                f"it has {counted(counts[:, 0].sum(), 'label')} far outside anything in the "
                f"reference: infinite, or over {_RANGES[0]:g} times its range beyond it"
            )
            rows = (Condition(name, test, (float(f"{bounds[side, 0]:.6g}"),)),)  # type: ignore[arg-type]
            yield Mark("", name, int(counts[:, 0].sum()), words, is_fault=True, rows=rows)


def _numbers(labels: pd.Series) -> NDArray[np.float64]:
    return pd.to_numeric(labels, errors="coerce").to_numpy(np.float64, na_value=np.nan)


CHECK = Check("wild_labels", "some labels lie far outside the reference's", measure, MEND_LABELS)
