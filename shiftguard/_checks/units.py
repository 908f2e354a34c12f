"""Numbers in other units: a whole column, or some of its rows."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from shiftguard._checks.distribution import is_followed, shares_findings
from shiftguard._checks.extremes import tail_findings
from shiftguard._checks.search.check import Check
from shiftguard._checks.search.learner import Family, Finding, Floats
from shiftguard._checks.search.scene import Feature, Scene, history, once
from shiftguard._checks.search.slices import slice_holding
from shiftguard._core.phrases import number, percent
from shiftguard._core.results.evidence import Condition
from shiftguard._core.results.faults import Mark
from shiftguard._table.columns.selectors import has_more_decimals

#: The least factor that is a fault where related columns stayed behind, and where none can tell.
_UNFOLLOWED, _ALONE = 1.3, 5.0
#: The least factor that a user's limit is held against in a sparse column.
_IN_BURSTS = 20
#: Part of a column is converted above this share of its rows.
LEAST_CONVERTED = 0.02
#: Fewer rows than this show no typical size.
_LEAST_ROWS = 10
#: Decimals beyond this many digits are float32's noise.
_SIGNIFICANT = 5e5
_DECILES = (0.1, 0.3, 0.5, 0.7, 0.9)


def conversions(scene: Scene) -> Iterator[Mark]:
    """A factor or an offset that maps the column back onto the reference. It needs no history."""
    for feature in scene.having("feature"):
        change = scene.changes.get(feature.name)
        if change and change.is_likely_fault and change.kind != "respelt" and not feature.part:
            # A season can look like an offset, but it does not take values off their grid.
            searches = (shares_findings, tail_findings, _size_findings)
            is_unusual = any(x.is_unusual for f in searches if (x := f(scene).get(feature)))
            is_off_grid = change.is_exact_conversion or _share_off_grid(feature) > 0.5
            is_fault = is_off_grid or (
                (is_unusual or scene.past is None) and not is_followed(scene, feature)
            )
            yield feature.mark(1.0, change.description, is_fault=is_fault)


@once
def _size_findings(scene: Scene) -> dict[Feature, Finding]:
    families = {}
    for feature in _quantities(scene) if scene.past else ():
        if feature.counts.size:
            rows = feature.counts @ (feature.levels[0] != 0)
            sizes = np.where(rows >= _LEAST_ROWS, _log_sizes(feature)[:, 0], np.nan)
            least = np.log(_ALONE if feature.role != "feature" else _UNFOLLOWED)
            chance = 1 / np.maximum(rows[:, None], 1)
            families[feature] = Family(sizes[:, None], chance, least, since=feature.since)
    return scene.search(families)


def scales(scene: Scene) -> Iterator[Mark]:
    """Its value is the factor by which both the size and the spread of the values changed."""
    for feature in _quantities(scene):
        if (finding := _size_findings(scene).get(feature)) is not None and finding.is_unusual:
            sizes = np.exp(_log_sizes(feature)[:, 0])
            factor = sizes[-1] / np.exp(finding.expected[0])
            followed = None if feature.role == "slow" else is_followed(scene, feature)
            if feature.role == "target":  # Labels that move alone are concept shift.
                followed = followed or None
            if followed is False or (not followed and max(factor, 1 / factor) > _ALONE):
                evidence = history("the size of its values", sizes, are_shares=False)
                yield _scale_mark(feature, factor, is_fault=True, evidence=evidence)
                continue
        if scene.stands_out(feature) and feature.counts.size:
            counts = np.stack([feature.counts[:-1].sum(axis=0), feature.counts[-1]])
            size, spread = np.nan_to_num(np.diff(_log_sizes(feature, counts), axis=0)[0])
            # Other units change both alike, and a season mostly one. Bursts differ widely in both.
            change = min(size, spread, key=abs)
            if size * spread > 0 and abs(change) > feature.is_sparse * np.log(_IN_BURSTS):
                yield _scale_mark(feature, np.exp(change))


def _scale_mark(feature: Feature, factor: float, **more: object) -> Mark:
    power = 10.0 ** round(np.log10(factor))
    shown = power if power != 1 and abs(np.log(factor / power)) < np.log(_UNFOLLOWED) else factor
    words = f"its values are about {number(shown, 2)} times as large as usual: other units?"
    return feature.mark(max(factor, 1 / factor), words, **more)


def partly_converted(scene: Scene) -> Iterator[Mark]:
    """Rows that have more decimals than the reference's, and another size too.

    More decimals alone are a finer instrument. Together they are a conversion of units.
    """
    for feature in _quantities(scene):
        column = feature.column
        if (decimals := _usual_decimals(feature)) is None:
            continue
        values = column.kind.original(column.distinct)
        is_off, counts = has_more_decimals(values, decimals), column.incoming_counts
        off, on = counts * is_off, counts * ~is_off * (values != 0)
        if off.sum() < _LEAST_ROWS or np.count_nonzero(off) < 2 or on.sum() < 2 * _LEAST_ROWS:
            continue
        sizes = [
            np.abs(values[np.searchsorted(x.cumsum(), x.sum() * np.array(_DECILES))]).mean()
            for x in (off, on)
        ]
        share = off.sum() / counts.sum() - feature.shares[0] @ is_off
        least = np.log(_UNFOLLOWED) + 0.7 / np.sqrt(off.sum())
        # A batch that rounds back to the reference's shares only kept more of its digits.
        if (
            share > 0
            and abs(np.log(sizes[0] / sizes[1])) > least
            and not _rounds_back(feature, decimals, share)
        ):
            is_fault = bool(share > LEAST_CONVERTED + 3 * feature.shares[0] @ is_off)
            where = slice_holding(scene, has_more_decimals(scene.in_batch(feature), decimals))
            words = (
                f"{percent(share)} of its values{where.words + ',' if where else ''} are about "
                f"{number(sizes[0] / sizes[1], 2)} times as large as the others, and have more "
                "decimals: other units?"
            )
            rows = (Condition(feature.name, "more decimals", (decimals,)),)
            rows = where.feature.where("in", where.value) if where else rows  # type: ignore[assignment]
            yield feature.mark(share, words, is_fault=is_fault, rows=None if feature.part else rows)


def _rounds_back(feature: Feature, decimals: int, share: float) -> bool:
    """Whether rounding leaves the distributions far closer than converting `share` would."""
    values = feature.column.kind.original(feature.column.distinct).round(decimals)
    gaps = np.cumsum(feature.shares[1] - feature.shares[0])[:-1][np.diff(values) > 0]
    return bool(np.abs(gaps).max(initial=0) < share / 10)


def _share_off_grid(feature: Feature) -> float:
    if (decimals := _usual_decimals(feature)) is None:
        return 0.0
    values = feature.column.kind.original(feature.column.distinct)
    return float(feature.shares[1] @ has_more_decimals(values, decimals))


def _usual_decimals(feature: Feature) -> int | None:
    """The fewest decimals that hold nine tenths of the reference. None for unrounded values."""
    column = feature.column
    seen = np.flatnonzero(column.reference_counts * np.isfinite(column.distinct))
    if len(seen) == 0 or not column.incoming_counts[column.reference_counts == 0].any():
        return None
    seen = seen[:: len(seen) // 300 + 1]
    values, counts = column.kind.original(column.distinct[seen]), column.reference_counts[seen]
    scaled = np.abs(values).max() * 10.0 ** np.arange(7)
    usual = None
    for decimals in np.flatnonzero(scaled < _SIGNIFICANT)[::-1].tolist():
        if counts @ has_more_decimals(values, decimals) >= 0.1 * counts.sum():
            break
        usual = decimals
    return usual


def _quantities(scene: Scene) -> list[Feature]:
    features = scene.having("feature", "target", "slow")
    return [
        x for x in features if x.column.kind.is_number and (not x.is_discrete or x.role == "slow")
    ]


@np.errstate(all="ignore")
def _log_sizes(feature: Feature, counts: Floats | None = None) -> Floats:
    """Periods by two: the size and the spread. Zero is the same in any unit, so it sits out."""
    counts, levels = feature.counts if counts is None else counts, feature.levels[0]
    deciles = feature.quantiles(_DECILES, counts * ((levels != 0) & np.isfinite(levels)))
    found = np.log([np.abs(deciles).mean(axis=1), deciles[:, -1] - deciles[:, 0]]).T
    return np.where(np.isfinite(found), found, np.nan)


OTHER_UNITS = Check("other_units", "its values look to be in other units", conversions)
CONVERTED = Check("converted", "some of its values look to be in other units", partly_converted)
SCALE = Check("scale", "its values have another size", scales)
