"""Priors and the expected metric on real streams, where neither assumption quite holds."""

from __future__ import annotations

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.model_selection import KFold, cross_val_predict

import shiftguard as sg
from benchmarks.markdown import met, section, table
from benchmarks.stream_tables import Stream, streams

#: The streams whose class shares move with the season.
SEASONAL = ("hotel_bookings", "beijing_air", "bike_hourly", "noaa_weather")
METHOD = """
    Each case is one period of a stream, compared with the periods before it, with `time=` and
    with its labels hidden. Boosted trees learn from the reference and give the `proba` or
    `prediction` columns, out of fold on the reference. The metric is accuracy, or MAE. The classes
    of a continuous target are its five ranges, for which the model gives no probability. Errors
    are mean absolute points per class, against the shares in the batch. "Ratio" is an error as a
    multiple of assuming no change, and "width" an interval's as a multiple of its mean error.
"""


def scored(
    stream: Stream, reference: pd.DataFrame, batch: pd.DataFrame
) -> tuple[list[pd.DataFrame], dict[str, object]]:
    """Both sides with the model's outputs, and the option that names them."""
    rows = pd.concat([reference, batch]).drop(columns=[stream.time, stream.target])
    texts = rows.select_dtypes(exclude=["number", "bool"])
    rows = rows.assign(**{name: pd.factorize(texts[name], sort=True)[0] for name in texts})
    before, after = np.split(rows.to_numpy(dtype=float, copy=True), [len(reference)])
    # The trees refuse a column that is null in every row of a fold.
    before[:, np.isnan(before).mean(axis=0) > 0.99] = 0
    is_regression = stream.task == "regression"
    build = HistGradientBoostingRegressor if is_regression else HistGradientBoostingClassifier
    model = build(max_iter=50, learning_rate=0.15, early_stopping=False, random_state=0)
    method, labels = "predict" if is_regression else "predict_proba", reference[stream.target]
    folds = KFold(3, shuffle=True, random_state=0)
    outputs = [
        cross_val_predict(model, before, labels, cv=folds, method=method),
        getattr(model.fit(before, labels), method)(after),
    ]
    names = ["model"] if is_regression else [f"model {label}" for label in model.classes_]
    sides = [
        side.join(pd.DataFrame(output, side.index, names))
        for side, output in zip((reference, batch), outputs, strict=True)
    ]
    if is_regression:
        return sides, {"prediction": "model"}
    return sides, {"proba": dict(zip(model.classes_, names, strict=True))}


def measure(stream: Stream, reference: pd.DataFrame, batch: pd.DataFrame) -> dict[str, object]:
    (reference, batch), model = scored(stream, reference, batch)
    report = sg.compare(
        reference, batch.drop(columns=stream.target), **stream.options, **model, n_jobs=1
    )
    if report.priors is None:
        return {"stream": stream.name}
    labels, outputs = batch[stream.target], batch.filter(regex="^model").to_numpy()
    if stream.task == "regression":
        edges = np.quantile(reference[stream.target], [0.2, 0.4, 0.6, 0.8], method="lower")
        codes = np.searchsorted(np.unique(edges[edges < reference[stream.target].max()]), labels)
        metric = np.abs(outputs[:, 0] - labels).mean()
    else:
        codes = pd.Index(report.priors.reference).get_indexer(labels)
        metric = np.mean(outputs.argmax(axis=1) == codes)
    value, low, high = np.array(
        [(e.value, e.low, e.high) for e in report.priors.incoming.values()]
    ).T
    truth = np.bincount(codes[codes >= 0], minlength=len(value)) / len(codes)
    guesses = {"ours": value, "no change": [*report.priors.reference.values()]}
    expected = report.performance.expected
    return {
        "stream": stream.name,
        **{name: 100 * np.abs(truth - guess).mean() for name, guess in guesses.items()},
        "covers": ((low <= truth) & (truth <= high)).mean(),
        "width": 100 * (high - low).mean(),
        "metric ours": abs(expected.value - metric),
        "metric no change": abs(report.performance.reference - metric),
        "metric covers": float(expected.low <= metric <= expected.high),
        "metric width": expected.high - expected.low,
    }


def summary(heading: str, cases: pd.DataFrame) -> str:
    by_stream = cases.groupby("stream", sort=False)
    means = by_stream.mean()
    prefixes = {"priors": "", "metric": "metric "}
    for prefix in prefixes.values():
        means[f"{prefix}width"] /= means[f"{prefix}ours"]
        means[f"{prefix}ratio"] = means[f"{prefix}ours"] / means[f"{prefix}no change"]
    rows = [
        [
            f"`{name}`",
            by_stream["ours"].count()[name],
            f"{row['ours']:.1f}",
            *(
                f"{row[k + 'ratio']:.2f}, {row[k + 'covers']:.0%}, {row[k + 'width']:.1f}"
                for k in prefixes.values()
            ),
        ]
        for name, row in means.iterrows()
    ]
    header = [heading, "periods", "error of the priors"]
    header += [f"{what}: ratio, cover, width" for what in prefixes]
    sentences = []
    for what, prefix in prefixes.items():
        worst, (covers, width) = (
            means[f"{prefix}ratio"].max(),
            means[[f"{prefix}covers", f"{prefix}width"]].mean(),
        )
        sentences.append(
            f"For the {what}, the worst ratio is {worst:.2f} (target 1.1: {met(worst <= 1.1)}), "
            f"and intervals cover {covers:.0%} (target 90%: {met(covers >= 0.9)}) at a width of "
            f"{width:.1f} (target 6: {met(width <= 6)})."
        )
    if len(seasonal := means[means.index.isin(SEASONAL)]):
        ratio = seasonal["ratio"].mean()
        sentences.append(
            f"On the {len(seasonal)} streams with seasons the priors' mean ratio is {ratio:.2f} "
            f"(target 0.55: {met(ratio <= 0.55)})."
        )
    if unchecked := int(cases["ours"].isna().sum()):
        sentences.append(f"{unchecked} more periods could not be compared, and have no estimate.")
    return f"{table(header, rows)}\n\n{' '.join(sentences)}"


def run(quick: bool) -> str:
    parts = []
    for heading, is_held_out in (("tuning", False), ("held out", True)):
        cases = [
            measure(stream, *pair)
            for stream in streams()
            if stream.is_held_out == is_held_out
            for pair in stream.pairs(4 if quick else 12)
        ]
        if cases:
            parts.append(summary(heading, pd.DataFrame(cases)))
    return section("Priors and the metric on real streams", METHOD, *parts)
