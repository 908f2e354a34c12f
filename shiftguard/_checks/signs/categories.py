"""Labels that the reference lacks: its own under another spelling, or really new ones."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from shiftguard._checks.feature import Feature, shares_of
from shiftguard._checks.learner import Floats, Mask, of_shares
from shiftguard._checks.scene import Scene
from shiftguard._checks.signs.respelling import find_respelling
from shiftguard._checks.watch import Look, Sign, Watch
from shiftguard._core.phrases import listed, percent
from shiftguard._core.results.evidence import Selector
from shiftguard._core.results.faults import FEW_UNSUPPORTED, FEWEST_PERIODS

#: The least rise, on the scale of `of_shares`: from none to 2% of the rows.
_LEAST_RISE = 0.14
#: No rule lists more values than this.
_LISTED = 200


def watches(scene: Scene) -> Iterator[Watch]:
    # In a comparison, new classes are rows without support. An audit does not search for those.
    labels = scene.having("target") if len(scene.judged) > 1 else []
    for feature in [*scene.having("feature", "slow"), *labels]:
        if feature.column.is_category:
            family = None
            if scene.past is not None and feature.role != "slow":
                counts = new_rows(feature)
                counts[: FEWEST_PERIODS // 2] = np.nan  # Most of what these hold is new.
                family = of_shares(
                    counts, scene.rows, _LEAST_RISE, direction=1, since=feature.since
                )
            yield Watch(_describe, feature, family, also=scene.judged)


def new_rows(feature: Feature) -> Floats:
    """Each period's rows with values that no earlier one has: all of them, and the commonest one.

    Many rare values come and go as a matter of course. One common value does not.
    """
    periods, levels, rows = feature.cells
    _, firsts = np.unique(levels, return_index=True)
    counts = np.zeros((len(feature.present), 2))
    np.add.at(counts[:, 0], periods[firsts], rows[firsts])
    np.maximum.at(counts[:, 1], periods[firsts], rows[firsts])
    return counts


def _describe(look: Look) -> Iterator[Sign]:
    feature, column = look.feature, look.column
    is_new = column.reference_counts == 0
    held = column.incoming_counts * is_new
    if not held.any() or is_new.all():
        return
    share = held.sum() / len(look.values)
    is_harmless = share <= FEW_UNSUPPORTED
    is_renewed = False
    is_fault = feature.role == "slow" and _has_another_form(look, is_new)
    if look.standing is not None:
        # Counted anew: the whole reference knows more values, and those of a fault stay new.
        found = np.arcsin(np.sqrt([share, held.max() / len(look.values)]))
        are_many, is_one_common = found > look.standing.expected + look.standing.reach
        is_fault = are_many or is_one_common
        # Where new values come with every period, more of them are only a busy time.
        is_renewed = look.standing.expected[0] > _LEAST_RISE
        is_harmless |= is_renewed and not is_one_common and share < 1 / 2

    respelling = find_respelling(column) if feature.role == "feature" else None
    # Where a column has long held two spellings, each label takes the second in its own time.
    if respelling is not None and (is_fault or look.standing is None or not respelling.is_habit):
        size = shares_of(column)[1][respelling.new].sum()
        new = column.distinct[respelling.new]
        more = {
            "is_fault": True,
            "is_certain": not respelling.is_habit,
            "rows": _holding(feature, new),
        }
        yield Sign(look.mark("respelt", size, respelling.words, **more), kind="respelt")

    values = column.distinct[np.argsort(-held, kind="stable")[: np.count_nonzero(held)]]
    shown = tuple(map(feature.show, values[:3]))
    examples = listed(map(feature.show, values), most=3)
    words = f"{percent(share)} of its rows hold values that the reference lacks: {examples}"
    title = "rows with values that no earlier period holds"
    yield Sign(
        look.mark(
            "new_values",
            share,
            words,
            is_fault=bool(is_fault),
            is_harmless=is_harmless,
            is_certain=is_fault and not is_renewed and share > 1 / 2,  # The column was coded anew.
            rows=_holding(feature, values),
            values=shown,
            evidence=look.history(
                title, np.append(0, (new_rows(feature)[:, 0] / look.scene.rows)[1:])
            ),
        )
    )


def _holding(feature: Feature, values: np.ndarray) -> Selector | None:
    return feature.where("in", *values) if len(values) <= _LISTED else None


def _has_another_form(look: Look, is_new: Mask) -> bool:
    """A slow column takes a new value now and then: v4 may follow v3, but UNKNOWN does not."""

    def form(value: float) -> str:
        letters = re.sub("[A-Z]+", "A", re.sub("[a-z]+", "a", look.feature.show(value)))
        return re.sub(r"\d+(\.\d+)*", "9", letters)

    column = look.column
    new = column.distinct[is_new & (column.incoming_counts > 0)]
    known = column.distinct[~is_new]
    return not set(map(form, new)) <= set(map(form, known))
