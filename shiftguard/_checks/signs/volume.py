"""How many rows a period has, against periods like it."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from shiftguard._checks.learner import Family, Floats, without_rhythms
from shiftguard._checks.scene import Scene, once
from shiftguard._checks.watch import Look, Sign, Watch
from shiftguard._core.phrases import number
from shiftguard._core.results.faults import Mark

#: The least factors, down and up, that are a fault. A busy week is likelier than a second load.
LEAST_SHORTFALL, _LEAST_SURPLUS = 1.6, 2.0


def watches(scene: Scene) -> Iterator[Watch]:
    if scene.past is None:
        return
    # Many more periods were counted than the scene holds, which shows a monthly rhythm too.
    logs = np.log(np.append(scene.past.sizes, scene.batch_rows / scene.past.periods.covered))
    plain = without_rhythms(scene.past.sizes_calendar, logs[:, None])[_places(scene)]
    since = scene.timing.first_period(str(scene.options.time))
    chance = 1 / sizes(scene)[:, None]
    family = Family(plain, chance, np.log(LEAST_SHORTFALL), since=since, may_drift=True)
    yield Watch(describe, family=family, also=[scene.batch])


@once
def sizes(scene: Scene) -> Floats:
    """The true number of rows in each of the scene's periods."""
    assert scene.past is not None
    return np.append(scene.past.sizes, scene.batch_rows)[_places(scene)]


def describe(look: Look) -> Iterator[Sign]:
    """A shortfall only sets its period aside. The policy's `min_rows` reports it."""
    scene, family = look.scene, look.watch.family
    assert family is not None
    factor = float(np.exp(family.values[look.period, 0] - look.expected))
    if factor <= 1:
        yield Sign(Mark("too_few_rows", "", 1 / factor, "", look.is_unusual))
    else:
        words = f"The batch has {number(factor, 2)} times the rows of periods like it"
        is_fault = look.is_unusual and factor > _LEAST_SURPLUS
        evidence = look.history("rows", sizes(scene), are_shares=False)
        name = str(scene.options.time)
        yield Sign(Mark("surplus", name, factor, words, is_fault, evidence=evidence))


def _places(scene: Scene) -> np.ndarray:
    """Of the scene's periods, among all that were counted."""
    assert scene.past is not None
    counted = scene.past.sizes_calendar.starts[:-1]
    places = np.searchsorted(counted, scene.past.periods.starts).clip(max=len(counted) - 1)
    return np.append(places, -1)
