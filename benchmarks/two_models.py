"""Whether `compare_models` keeps its promise, and picks the right model without new labels."""

from __future__ import annotations

from copy import copy

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import shiftguard as sg
from benchmarks.kinds import labelled, normal_score
from benchmarks.markdown import met, section, table
from benchmarks.priors import encoded
from benchmarks.shifts import generator, graded_columns
from benchmarks.tables import TABLES, groups

ROWS = 1000
METHOD = f"""
    The champion is a small tree fitted on {ROWS:,} rows of a table, and the challenger one
    fitted on as many rows that are tilted along a random column, towards the batch or away from it.
    They are compared on {ROWS:,} further rows, plainly and with the weights of an unlabelled batch
    tilted by exp(z). The truth is their accuracy or MAE on all remaining rows, under that tilt. For
    equally good models, each of those further rows gets the two trees in a random order.
    """


def run(quick: bool) -> str:
    rows = []
    for group, names in groups().items():
        cases = pd.DataFrame(case for name in names for case in _cases(name, 2 if quick else 12))
        equal, plain, weighted = cases.mean()
        cells = f"{equal:.1%}: {met(equal <= 0.05)}", f"{plain:.0%}", f"{weighted:.0%}"
        rows.append([group, len(cases), *cells[:2], f"{cells[2]}: {met(weighted > plain)}"])
    header = ["tables", "cases", "equal: `helps` (target 5%)", "right pick, plain", "weighted"]
    return section("Two models", METHOD, table(header, rows))


def _cases(name: str, repeats: int) -> list[list[float]]:
    layout, frame = TABLES[name], labelled(name).head(12_000)
    y, features = frame[layout.target].to_numpy(), frame.drop(columns=layout.target)
    X, cases = encoded(features), []
    kind = DecisionTreeRegressor if layout.task == "regression" else DecisionTreeClassifier
    for repeat in range(repeats):
        rng = generator("two models", name, repeat)
        tilt = np.exp(normal_score(frame[rng.choice(graded_columns(name))], rng))
        taught, scored, rest = np.split(rng.permutation(len(y)), [3 * ROWS, 4 * ROWS])

        def drawn(
            pool: np.ndarray, chance: np.ndarray, rng: np.random.Generator = rng
        ) -> np.ndarray:
            return rng.choice(pool, ROWS, p=chance[pool] / chance[pool].sum())

        samples = taught[:ROWS], drawn(taught, tilt if repeat % 2 else 1 / tilt)
        models = [kind(max_leaf_nodes=12, random_state=0).fit(X[k], y[k]) for k in samples]
        found = sg.estimate_weights(features.iloc[taught], features.iloc[drawn(rest, tilt)])
        weights = found.for_rows(features.iloc[scored]).to_numpy()
        truth, plain, weighted = (
            sg.compare_models(*models, X[k], y[k], each).improvement.value > 0
            for k, each in ((rest, tilt[rest]), (scored, None), (scored, weights))
        )
        equal = [_helps_by_chance(models, X[scored], y[scored], weights, rng) for _ in range(10)]
        cases.append([np.mean(equal), plain == truth, weighted == truth])
    return cases


def _helps_by_chance(
    models: list, X: np.ndarray, y: np.ndarray, weights: np.ndarray, rng: np.random.Generator
) -> bool:
    outputs, is_swapped = [model.predict(X) for model in models], rng.random(len(y)) < 0.5
    twins = []
    for model, order in zip(models, (outputs, outputs[::-1]), strict=True):
        twin = copy(model)
        twin.predict = lambda _, order=order: np.where(is_swapped, *order)
        twins.append(twin)
    return sg.compare_models(*twins, X, y, weights).helps
