"""A column that is null more often than it was, or that has started to be filled."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtr

from shiftguard._checks.feature import Feature
from shiftguard._checks.learner import as_share, of_shares
from shiftguard._checks.scene import Scene
from shiftguard._checks.slices import all_where
from shiftguard._checks.watch import Look, Sign, Watch
from shiftguard._core.phrases import percent, quoted
from shiftguard._core.results.faults import FEWEST_PERIODS, Mark

#: The least change, on the scale of `of_shares`: from none to 4%, or from 50% to 69%.
_LEAST_CHANGE = 0.2


def watches(scene: Scene) -> Iterator[Watch]:
    for feature in scene.features:
        if feature.role != "target":
            nulls = scene.rows - feature.present
            rise, fall = (
                of_shares(nulls, scene.rows, _LEAST_CHANGE, direction=way, since=feature.since)
                for way in (1, -1)
            )
            has_nulls = feature.column.incoming_counts.sum() < len(scene.judged[scene.batch])
            yield Watch(
                describe_rise,
                feature,
                rise,
                also=[scene.batch] * bool(has_nulls and len(scene.judged) == 1),
            )
            if nulls.any():
                yield Watch(_describe_fall, feature, fall)


def reference_share(scene: Scene, feature: Feature) -> float:
    return float(1 - feature.column.reference_counts.sum() / scene.reference_rows)


def describe_rise(look: Look) -> Iterator[Sign]:
    """Its size is the rise over the reference, which `max_null_rise` bounds."""
    is_null = np.isnan(look.values)
    rows = look.feature.where("null")
    before = reference_share(look.scene, look.feature)
    if look.is_unusual:
        usual = float(as_share(look.expected))
        size = is_null.mean() - (before if look.period == look.scene.batch else usual)
        mark = _mark(look, "null_rise", max(size, 0), all_where(look, is_null), rows=rows)
        yield Sign(mark, np.isnan(look.feature.values).astype(float))
    elif is_null.mean() > before:
        words = f"nulls rose from {percent(before)} to {percent(is_null.mean())}"
        chance = _chance_of_rise(look, before, is_null.mean())
        yield Sign(
            look.mark("null_rise", is_null.mean() - before, words, rows=rows, p_value=chance)
        )


def _chance_of_rise(look: Look, before: float, now: float) -> float:
    """In any of the columns that have nulls."""
    scene = look.scene
    rows = np.array([scene.reference_rows, len(look.values)]) / scene.rows_per_cluster
    pooled = rows @ [before, now] / rows.sum()
    z = (now - before) / np.sqrt(pooled * (1 - pooled) * (1 / rows).sum())
    with_nulls = sum(each.present.sum() < len(each.values) for each in scene.features)
    return min(float(ndtr(-z)) * max(with_nulls, 1), 1.0)


def _describe_fall(look: Look) -> Iterator[Sign]:
    """The rows that are there look sound, so it is only a notice."""
    if look.period < FEWEST_PERIODS:
        return  # The oldest periods are held against later ones, where it is the nulls that rose.
    if look.feature.present[look.baseline].any():
        fall = as_share(look.expected) - np.isnan(look.values).mean()
        mark = _mark(look, "null_fall", float(fall), "", is_harmless=True)
        yield Sign(mark, np.isnan(look.feature.values).astype(float))
    else:
        yield Sign(new_column(look.feature.name))


def new_column(name: str) -> Mark:
    words = f"{quoted(name)} is new: the reference holds no value of it"
    return Mark("new_column", name, 1.0, words, is_fault=True, is_harmless=True)


def _mark(look: Look, code: str, size: float, where: str, **more: object) -> Mark:
    usual = round(float(as_share(look.expected)), 3)
    words = (
        f"it is null in {percent(np.isnan(look.values).mean())} of rows{where}, "
        f"against a usual {percent(usual)}"
    )
    evidence = look.history("rows that are null", 1 - look.feature.present / look.scene.rows)
    return look.mark(code, size, words, evidence=evidence, **more)
