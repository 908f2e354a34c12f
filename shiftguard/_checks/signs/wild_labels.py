"""Values of a continuous target that lie far outside anything in the reference."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from shiftguard._checks.scene import Scene
from shiftguard._checks.watch import Look, Sign, Watch
from shiftguard._core.arrays import Floats, Places
from shiftguard._core.phrases import counted
from shiftguard._core.results.evidence import Condition

#: So many labels at least this many of the reference's ranges beyond it are a fault. Even a tail
#: as heavy as Pareto's gives three labels ten ranges out in under 1 of 1,000 batches of like size.
_LEAST_LABELS, _RANGES = np.array([3, 1]), np.array([10.0, 1000.0])


@np.errstate(over="ignore")
def wild_bounds(labels: ArrayLike) -> Floats:
    """A lower and an upper row of bounds. None is wild where the reference has infinite labels."""
    values = _numbers(labels)
    finite = values[np.isfinite(values)]
    width = np.ptp(finite) or abs(finite[0]) or 1.0
    bounds = np.array([finite.min() - _RANGES * width, finite.max() + _RANGES * width])
    return bounds + np.inf * np.array([[-1], [1]]) if np.isinf(values).any() else bounds


def count_wild(bounds: Floats, labels: ArrayLike) -> Places:
    """How many labels lie beyond each bound. Counts add up over chunks."""
    values = _numbers(labels)[:, None]
    return np.array([(values < bounds[0]).sum(axis=0), (values > bounds[1]).sum(axis=0)])


def watches(scene: Scene) -> Iterator[Watch]:
    if scene.census is not None and scene.census.wild_labels is not None:
        for label in scene.numbers("target"):
            yield Watch(_describe, label, also=scene.judged)


def _describe(look: Look) -> Iterator[Sign]:
    scene, label = look.scene, look.feature
    assert scene.census is not None and scene.census.wild_labels is not None
    bounds, counts = scene.census.wild_labels
    if len(scene.judged) > 1:  # The reference holds the other periods that are being judged.
        before = label.values[look.baseline[scene.periods]]
        if not np.isfinite(before).any():
            return
        bounds = wild_bounds(label.column.kind.original(before))
        counts = count_wild(bounds, label.column.kind.original(look.values))
    total = counts[:, 0].sum()
    words = (
        f"it has {counted(total, 'label')} far outside anything in the reference: infinite, or "
        f"over {_RANGES[0]:g} times its range beyond it"
    )
    for side in np.flatnonzero(counts[:, 0] * (counts.sum(axis=0) >= _LEAST_LABELS).any()):
        rows = (Condition(label.name, ">" if side else "<", (float(f"{bounds[side, 0]:.6g}"),)),)
        yield Sign(look.mark("wild_labels", total, words, is_fault=True, rows=rows))


def _numbers(labels: ArrayLike) -> Floats:
    return pd.to_numeric(pd.Series(labels), errors="coerce").to_numpy(np.float64, na_value=np.nan)
