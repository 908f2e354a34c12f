"""Incoming class shares from a model's scores, beside QuaPy."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import OneHotEncoder, scale

import shiftguard as sg
from benchmarks.markdown import met, section, table
from benchmarks.priors_peers import ask
from benchmarks.scope import SCOPE
from benchmarks.shifts import generator
from benchmarks.tables import TABLES, groups, load

REFERENCE_ROWS, INCOMING_ROWS, TRAINING_ROWS = 2000, 1000, 2000
PEERS = ("ACC", "PACC", "EMQ with BCTS", "KDEy")
#: Tables with a continuous target lend another column as the class, less what would give it away.
OTHER_CLASSES = {
    "bike_hourly": ("hr", ()),
    "nyc_flights": ("dest", ("distance",)),
    "california_housing": ("ocean_proximity", ("longitude",)),
    "wine_quality": ("quality", ()),
}
MODELS = {
    "forest": lambda: RandomForestClassifier(40, min_samples_leaf=2, random_state=0),
    "logistic": lambda: LogisticRegression(max_iter=500),
    "naive Bayes": lambda: GaussianNB(var_smoothing=1e-3),
}
METHOD = """
    A forest, a logistic regression and naive Bayes (badly calibrated) each learn from 2,000 rows
    of a table and score the rest. Each case takes 2,000 of those as the reference and draws 1,000
    incoming rows from the others. Its class shares come from a flat Dirichlet ("any") or from the
    reference's, each multiplied by a log-normal factor of spread 0.5 ("near"). Every method gets
    the same scores. Errors are mean absolute points per class against the shares in the batch.
    Tables with a continuous target lend another column as the class.
"""


@dataclass(frozen=True, eq=False)
class Case:
    table: str
    model: str
    draw: str
    arrays: dict[str, np.ndarray]
    truth: np.ndarray


def encoded(frame: pd.DataFrame) -> np.ndarray:
    """Standardised numbers and one-hot categories, for scikit-learn's models."""
    numbers, text = frame.select_dtypes("number"), frame.select_dtypes(exclude="number")
    parts = [np.nan_to_num(scale(numbers.astype(float)))]
    if text.shape[1]:
        encoder = OneHotEncoder(min_frequency=0.02, sparse_output=False)
        parts.append(encoder.fit_transform(text.astype(str).fillna("")))
    return np.hstack(parts)


def draw_by_class(codes: np.ndarray, counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Positions of so many rows of each class, with repeats only where a class runs out."""
    pools = [np.flatnonzero(codes == code) for code in range(len(counts))]
    drawn = [rng.choice(p, n, replace=n > len(p)) for p, n in zip(pools, counts, strict=True)]
    return rng.permutation(np.concatenate(drawn))


@cache
def _scored(name: str) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    target, leaks = OTHER_CLASSES.get(name, (TABLES[name].target, ()))
    frame = load(name).drop(columns=[*TABLES[name].ignore, *leaks])
    shares = frame[target].value_counts(normalize=True)
    frame = frame[frame[target].isin(shares.index[shares > 0.012])]
    frame = frame.sample(min(len(frame), 30_000), random_state=0)
    codes, rows = pd.factorize(frame[target], sort=True)[0], encoded(frame.drop(columns=target))
    taught, rest = slice(TRAINING_ROWS), slice(TRAINING_ROWS, None)
    return codes[rest], {
        model: build().fit(rows[taught], codes[taught]).predict_proba(rows[rest])
        for model, build in MODELS.items()
    }


def cases(tables: tuple[str, ...], repeats: int) -> Iterator[Case]:
    for name in tables:
        codes, scores = _scored(name)
        for model, repeat in ((model, repeat) for model in MODELS for repeat in range(repeats)):
            rng, draw = generator("priors", name, model, repeat), "any" if repeat % 3 else "near"
            reference, pool = np.split(rng.permutation(len(codes)), [REFERENCE_ROWS])
            shares = np.bincount(codes) * rng.lognormal(0, 0.5, codes.max() + 1)
            if draw == "any":
                shares = rng.dirichlet(np.ones(len(shares)))
            counts = rng.multinomial(INCOMING_ROWS, shares / shares.sum())
            incoming = pool[draw_by_class(codes[pool], counts, rng)]
            arrays = {
                "labels": codes[reference],
                "reference": scores[model][reference],
                "incoming": scores[model][incoming],
            }
            yield Case(name, model, draw, arrays, counts / INCOMING_ROWS)


def measure(tables: tuple[str, ...], repeats: int) -> pd.DataFrame:
    every = list(cases(tables, repeats))
    answers = ask("quapy", [case.arrays for case in every]) if SCOPE.peers else [{}] * len(every)
    records = []
    for case, answer in zip(every, answers, strict=True):
        record = {"table": f"{case.table}, {len(case.truth)} classes"}
        record |= {"model": case.model, "draw": case.draw}
        for method in ("em", "bbse"):
            priors = sg.estimate_priors(*case.arrays.values(), method=method)
            value, low, high = np.array(
                [(e.value, e.low, e.high) for e in priors.incoming.values()]
            ).T
            answer = answer | {method: value}
            record[f"{method} covers"] = ((low <= case.truth) & (case.truth <= high)).mean()
        errors = {name: 100 * np.abs(shares - case.truth).mean() for name, shares in answer.items()}
        records.append(record | errors)
    return pd.DataFrame(records)


def summary(heading: str, results: pd.DataFrame) -> str:
    peers = [peer for peer in PEERS if peer in results]
    parts = [part for by in ("table", "model", "draw") for part in results.groupby(by)]
    rows = [
        [name, *(f"{part[method].mean():.2f}" for method in ("em", "bbse", *peers))]
        + [f"{part[f'{method} covers'].mean():.1%}" for method in ("em", "bbse")]
        for name, part in [*parts, ("**all**", results)]
    ]
    coverage = results["em covers"].mean()
    verdict = f"Intervals cover {coverage:.1%} (target 92%: {met(coverage >= 0.92)})."
    if peers:
        best = results[peers].mean().idxmin()
        ratio = results["em"].mean() / results[best].mean()
        verdict += f" The error is {ratio:.2f} of {best}'s (target 0.8: {met(ratio <= 0.8)})."
    header = [f"{heading}, {len(results)} cases", "ours, em", "ours, bbse", *peers]
    return table([*header, "em covers", "bbse covers"], rows) + f"\n\n{verdict}"


def dry_bean(repeats: int) -> str:
    """The whole comparison, with no model given and no incoming labels."""
    frame, errors = load("dry_bean"), []
    codes = pd.factorize(frame["class"], sort=True)[0]
    for repeat in range(repeats):
        rng = generator("dry_bean", repeat)
        reference, pool = np.split(rng.permutation(len(frame)), [REFERENCE_ROWS])
        counts = rng.multinomial(INCOMING_ROWS, rng.dirichlet(np.ones(codes.max() + 1)))
        incoming = frame.iloc[pool[draw_by_class(codes[pool], counts, rng)]].drop(columns="class")
        priors = sg.compare(frame.iloc[reference], incoming, target="class").priors
        shares = [share.value for share in priors.incoming.values()]
        errors.append(100 * np.abs(shares - counts / INCOMING_ROWS).mean())
    return (
        f"`compare` on `dry_bean` with no model and no incoming labels errs by "
        f"{np.mean(errors):.2f} points per class over {repeats} draws, and by {max(errors):.2f} "
        f"in the worst (target 1.5: {met(np.mean(errors) <= 1.5)})."
    )


def run(quick: bool) -> str:
    repeats = 3 if quick else 12
    parts = [summary(heading, measure(tables, repeats)) for heading, tables in groups().items()]
    return section("Class priors", METHOD, *parts, dry_bean(repeats))
