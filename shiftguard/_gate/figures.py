"""Notice a column that was rewritten in every period, by a few figures of the whole window.

Such a column looks alike in all periods, so no comparison of them can find it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from shiftguard._core.arrays import Floats
from shiftguard._core.phrases import percent, quoted
from shiftguard._core.results.verdict import Reason
from shiftguard._gate.findings import short_hash
from shiftguard._gate.memory import Figures

#: A share of so many rows is known to within a point, and a correlation to within 0.02.
SAMPLE_ROWS = 4_000

#: Relations are looked for with this many features, so that the work grows with the columns alone.
_PARTNERS = 200
_COMMON_VALUES = 5
#: A value is far out beyond this many times the middle half's width, as a sentinel is.
_FAR = 20
#: The least rises that count: well above the sample's noise. `max_null_rise` has the same default.
_SHARE_RISE, _FAR_RISE = 0.05, 0.01
#: A relation counts from this size and so many standard errors. It is lost below this part.
_LEAST_RELATION, _ERRORS, _KEPT = 0.15, 6, 0.4

Features = dict[str, Floats]


def figures_of(sample: pd.DataFrame, columns: Sequence[str]) -> dict[str, Figures]:
    """For each of the columns that has a value. Relations with the first ones are looked at."""
    own = {name: _features(name, sample[name]) for name in columns if sample[name].notna().any()}
    owners = np.array([name for name in own for _ in own[name]])
    features = {name: values for each in own.values() for name, values in each.items()}
    names = list(features)
    matrix = np.reshape(list(features.values()), (-1, len(sample)))
    correlations = matrix @ matrix[:_PARTNERS].T
    figures = {}
    for name in own:
        (rows,) = np.nonzero(owners == name)
        with_others = correlations[rows] * (owners[:_PARTNERS] != name)
        relation: tuple[float, tuple[str, ...]] = (0.0, ())
        if with_others.any():
            row, partner = np.unravel_index(np.abs(with_others).argmax(), with_others.shape)
            relation = (
                round(float(with_others[row, partner]), 3),
                (names[rows[row]], names[partner]),
            )
        figures[name] = Figures(*_shares(sample[name]), *relation)
    return figures


def rewritten(
    before: Mapping[str, Figures], sample: pd.DataFrame, suspects: Sequence[str], periods: int
) -> Iterator[Reason]:
    """A reason for each suspect that has lost what it had. The sample spans so many periods."""
    features = {n: x for name in sample for n, x in _features(str(name), sample[name]).items()}
    # Since the figures were taken, one period has left the window and another has come.
    rise = _SHARE_RISE + 1 / periods
    for name in suspects:
        was = before[name]
        nulls, commonest, far = _shares(sample[name])
        is_clear = abs(was.relation) > max(_LEAST_RELATION, _ERRORS / len(sample) ** 0.5)
        relation = was.relation
        if is_clear and set(was.pair) <= features.keys():
            relation = float(features[was.pair[0]] @ features[was.pair[1]])
        if nulls > was.nulls + rise or nulls == 1 > was.nulls:
            size = nulls
            what = f"{percent(nulls)} of it is null, up from {percent(was.nulls)}"
        elif commonest > was.commonest + rise or commonest == 1 > was.commonest + _FAR_RISE:
            size = commonest
            what = f"{percent(size)} of it is one value, up from {percent(was.commonest)}"
        elif far > 2 * was.far + _FAR_RISE:
            size = far
            what = f"{percent(far)} of it lies far out, up from {percent(was.far)}"
        elif relation * was.relation < _KEPT * was.relation**2:
            size = 1 - relation / was.relation
            what = f"its strongest correlation went from {was.relation:.2f} to {relation:.2f}"
        else:
            continue
        message = f"{quoted(name)} was rewritten in most of the window: {what}."
        yield Reason("rewritten_column", message, size, columns=(name,))


def faulty_shares(sample: pd.DataFrame) -> tuple[float, float]:
    """The largest share of a column that is null, and that lies far out."""
    nulls, far = 0.0, 0.0
    for _, cells in sample.items():
        nulls = max(nulls, cells.isna().mean())
        if cells.dtype.kind in "iuf" and cells.notna().any():
            values = cells.dropna().to_numpy(float)
            # Medians keep their measure until half of the rows are far out.
            middle = np.quantile(values, 0.5, method="nearest")
            distances = np.abs(values[values != middle] - middle)
            width = 2 * np.median(distances) if len(distances) else 0
            far = max(far, np.sum(distances > _FAR * width) / len(cells))
    return round(float(nulls), 4), round(float(far), 4)


def _shares(cells: pd.Series) -> tuple[float, float, float]:
    filled, far = cells.dropna(), 0.0
    if cells.dtype.kind in "iuf" and len(filled):
        values = filled.to_numpy(float)
        low, middle, high = np.quantile(values, [0.25, 0.5, 0.75], method="nearest")
        far = float(np.mean(np.abs(values - middle) > _FAR * (high - low))) if high > low else 0
    commonest = _counts(filled).to_numpy().max(initial=0) / max(len(filled), 1)
    return round(1 - len(filled) / len(cells), 4), round(float(commonest), 4), round(far, 4)


def _features(name: str, cells: pd.Series) -> Features:
    """Ranks of numbers, or a flag for each common value, so that a dot product is a correlation."""
    if cells.dtype.kind in "biuf":
        raw = {name: cells.astype(float).rank()}
    else:
        text = cells.astype(str).where(cells.notna())
        common = _counts(cells.dropna()).index
        raw = {f"{name}={short_hash(x)}": text.eq(x) for x in common[:_COMMON_VALUES]}
    features = {}
    for key, values in raw.items():
        centred = (values - values.mean()).to_numpy(float, na_value=0)
        features[key] = centred / (np.linalg.norm(centred) or 1)
    return features


def _counts(filled: pd.Series) -> pd.Series:
    return (filled if filled.dtype.kind in "biuf" else filled.astype(str)).value_counts()
