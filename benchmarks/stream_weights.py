"""Whether a model is better for training with the advised weights."""

from __future__ import annotations

from collections.abc import Iterator
from inspect import cleandoc
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, mean_absolute_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

import shiftguard as sg
from benchmarks.markdown import met, section, table
from benchmarks.shifts import _PLANS, generator
from benchmarks.stream_tables import Stream, streams
from benchmarks.tables import TABLES, features, groups, load

PERIODS = 8
PLANTED = ("tilt", "tilt_of_three", "bump", "interaction", "labels")
CLEAR_GAIN = 0.03

METHOD = """
    Loss is log loss or MAE on a batch's real labels. The models are a regularised linear one and
    small histogram-boosted trees. The constants that set the strength of the training weights were
    chosen on the tuning streams and tables, but the limit on unsupported rows after all had been
    seen. The trees are unstable on the rare classes of `hospital_billing`, where even mild weights
    move their loss far either way.
    """
WEIGHTS_METHOD = """
    **Real periods.** For {periods} periods spread over each stream, the reference is compared
    with the batch, with `time=` and `target=` but without the batch's labels or `model=`. Figures
    are changes in loss against no weights, so below 0 is better.
    """
PLANTED_METHOD = """
    **Planted shifts.** 3,000 reference rows and 2,000 incoming rows, tilted as in the section on
    weights, or twice as steeply, or drawn with new class shares. Full weights clearly help where
    they cut the linear model's loss by 3% on 8,000 further rows.
    """


def run(quick: bool) -> str:
    parts = _training_weights(quick), _planted_shifts(quick)
    return section(
        "Training weights on real streams", METHOD, *(text for part in parts for text in part)
    )


def model_of(kind: str, task: str) -> Any:
    numbers = make_column_selector(dtype_include=["number", "bool"])
    labels = make_column_selector(dtype_exclude=["number", "bool", "datetime", "datetimetz"])
    if kind == "linear":
        scale = make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler())
        encode = OneHotEncoder(handle_unknown="ignore", max_categories=20, sparse_output=False)
        last = LogisticRegression(max_iter=300) if task == "classification" else Ridge()
    else:
        scale = SimpleImputer(keep_empty_features=True, add_indicator=True)
        encode = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
        is_regression = task == "regression"
        trees = HistGradientBoostingRegressor if is_regression else HistGradientBoostingClassifier
        # Few bins, since finding weighted ones takes longer than growing the trees.
        size = {"max_iter": 30, "max_leaf_nodes": 15, "max_bins": 32}
        last = trees(**size, learning_rate=0.2, early_stopping=False, random_state=0)
    return make_pipeline(make_column_transformer((scale, numbers), (encode, labels)), last)


def changes_in_loss(
    estimator: Any, reference: pd.DataFrame, later: pd.DataFrame, target: str, *tried: pd.Series
) -> list[float]:
    """The change in loss on the later rows that each set of weights brings."""
    if is_classifier(estimator):
        later = later[later[target].isin(reference[target])]
    X, y, X_later = reference.drop(columns=target), reference[target], later.drop(columns=target)

    def loss(weights: pd.Series | None) -> float:
        model = sg.fit_weighted(estimator, X, y, weights)
        if is_classifier(model):
            return log_loss(later[target], model.predict_proba(X_later), labels=model.classes_)
        return mean_absolute_error(later[target], model.predict(X_later))

    are_even = [bool((weights == 1).all()) for weights in tried]
    plain = None if all(are_even) else loss(None)
    return [0.0 if even else loss(w) / plain - 1 for w, even in zip(tried, are_even, strict=True)]


def _by_group(results: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    held_out = results.index.isin([stream.name for stream in streams() if stream.is_held_out])
    for name, chosen in (("tuning", ~held_out), ("held out", held_out)):
        if chosen.any():
            yield name, results[chosen]


def _rows_with_means(results: pd.DataFrame, cells: Any) -> Iterator[list[str]]:
    for group, part in _by_group(results):
        yield from ([f"`{name}`", *cells(row)] for name, row in part.iterrows())
        whole = part.mean().where(part.columns != "worst period", part.max())
        yield [f"**all, {group}**", *cells(whole)]


def _training_weights(quick: bool) -> list[str]:
    periods = 1 if quick else PERIODS
    results = pd.DataFrame({stream.name: _stream(stream, periods) for stream in streams()}).T

    def cells(row: pd.Series) -> list[str]:
        return [f"{row['advised']:.0%}", *(f"{value:+.1%}" for value in row.iloc[1:])]

    models, gain = ["trees", "linear"], -results.loc["beijing_air", "linear"]
    worst, period = results[models].max(axis=None), results["worst period"].max()
    sentences = [
        f"The worst stream is at {worst:+.1%} (target +0.5%: {met(worst <= 0.005)}), and the worst "
        f"period at {period:+.1%} (target +15%: {met(period <= 0.15)}). The linear model gains "
        f"{gain:.1%} on `beijing_air` (target 5%: {met(gain >= 0.05)})."
    ]
    if (held_out := dict(_by_group(results)).get("held out")) is not None:
        mean = held_out[models].mean().max()
        sentences.append(
            f"Held out, the worse model is at {mean:+.2%} (target +0.1%: {met(mean <= 0.001)})."
        )
    return [
        cleandoc(WEIGHTS_METHOD).format(periods=periods),
        table(["stream", *results.columns], _rows_with_means(results, cells)),
        " ".join(sentences),
    ]


def _stream(stream: Stream, periods: int) -> dict[str, float]:
    cases = pd.DataFrame(_weigh(stream, *pair) for pair in stream.pairs(periods))
    return {**cases.mean(), "worst period": cases[["trees", "linear"]].max(axis=None)}


def _weigh(stream: Stream, reference: pd.DataFrame, batch: pd.DataFrame) -> dict[str, float]:
    unlabelled = batch.drop(columns=stream.target)
    weights = sg.compare(reference, unlabelled, **stream.options, n_jobs=1).weights
    if weights is None:  # The batch could not be compared, so there is no advice to take.
        return dict.fromkeys(("advised", "trees", "linear"), 0.0)
    rows = reference.drop(columns=stream.time), batch.drop(columns=stream.time), stream.target
    changes = {
        kind: changes_in_loss(model_of(kind, stream.task), *rows, weights.training_weight)[0]
        for kind in ("trees", "linear")
    }
    return {"advised": float(weights.training_strength > 0), **changes}


def _planted_shifts(quick: bool) -> list[str]:
    rows = []
    for group, names in groups().items():
        changes = pd.DataFrame(
            [
                _plant(name, kind, steepness)
                for name in names[: 1 if quick else None]
                for kind in PLANTED
                for steepness in (1, 2)
                if kind != "labels" or TABLES[name].task == "classification"
            ],
            columns=["training", "full"],
        )
        helped = changes[changes["full"] <= -CLEAR_GAIN]
        kept = (helped["training"] / helped["full"]).mean()
        counts = f"{len(helped)} of {len(changes)}"
        rows.append(
            [group, counts, f"{-helped['full'].mean():.0%}", f"{kept:.0%}", met(kept >= 0.8)]
        )
    header = ["tables", "clearly helped", "mean gain", "mean share kept", "target 80%"]
    return [cleandoc(PLANTED_METHOD), table(header, rows)]


def _plant(name: str, kind: str, steepness: int) -> list[float]:
    rng, layout = generator("advice", name, kind, steepness), TABLES[name]
    labels = load(name)[layout.target]
    rows = features(name).assign(**{layout.target: labels})
    if kind == "labels":
        before = labels.value_counts(normalize=True)
        after = rng.dirichlet(np.full(len(before), 2))
        ratio = labels.map(after / before).to_numpy(dtype=float)
    else:
        ratio = np.asarray(_PLANS[kind](name, rng).incoming) ** steepness
    first, rest = np.split(rng.permutation(np.flatnonzero(labels.notna())), [3000])
    second, third = np.array_split(rest, 2)
    reference, incoming, later = (
        rows.iloc[first],
        *(
            rows.iloc[rng.choice(pool, count, p=ratio[pool] / ratio[pool].sum())]
            for pool, count in ((second, 2000), (third, 8000))
        ),
    )
    options = {"target": layout.target, "task": layout.task, "n_jobs": 1}
    weights = sg.compare(reference, incoming.drop(columns=layout.target), **options).weights
    tried = weights.training_weight, weights.sample_weight
    return changes_in_loss(model_of("linear", layout.task), reference, later, layout.target, *tried)
