"""The model's metric on a batch without labels, beside NannyML's CBPE and assuming no change."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

import shiftguard as sg
from benchmarks.kinds import ROWS, draw, label_odds, labelled, normal_score
from benchmarks.markdown import met, section, table
from benchmarks.priors import encoded
from benchmarks.priors_peers import ask
from benchmarks.scope import SCOPE
from benchmarks.shifts import generator, graded_columns
from benchmarks.tables import TABLES, groups

METRICS = {
    "classification": ("accuracy", "accuracy", "roc_auc", "log_loss"),
    "regression": ("mae", "rmse"),
}
METHOD = """
    A forest learns from 2,000 rows of a table and scores the rest, from which 2,000 rows a side
    are drawn with the covariate and label shifts of the benchmark on kinds, the former a little
    stronger (exp(z)). A shift is kept if it moves the metric over the whole table by at least 1.5
    standard errors of a batch. No method sees the incoming labels or is told the kind of shift.
    Errors are against the metric on the batch, in those standard errors. CBPE estimates accuracy
    and ROC AUC only, so the figure beside it is ours on the same cases. The held-out tables are
    not blind for one part: they showed the need for the intervals' allowance for quantile bins.
"""


@dataclass(frozen=True, eq=False)
class Case:
    table: str
    shift: str
    metric: str
    reference: pd.DataFrame
    incoming: pd.DataFrame
    standard_error: float


def scored(name: str) -> pd.DataFrame:
    """Features, `truth`, and a forest's outputs as `model 0`, `model 1`, ..."""
    frame, layout = labelled(name).head(30_000), TABLES[name]
    truth, frame = frame[layout.target], frame.drop(columns=layout.target)
    rows, settings = encoded(frame), {"n_estimators": 40, "min_samples_leaf": 2, "random_state": 0}
    if layout.task == "regression":
        model = RandomForestRegressor(max_features=0.5, **settings).fit(rows[:ROWS], truth[:ROWS])
        outputs = model.predict(rows)[:, None]
    else:
        truth = pd.factorize(truth, sort=True)[0]
        model = RandomForestClassifier(**settings).fit(rows[:ROWS], truth[:ROWS])
        outputs = 0.99 * model.predict_proba(rows) + 0.01 / model.n_classes_
    outputs = pd.DataFrame(outputs).add_prefix("model ")
    return frame.assign(truth=truth).join(outputs).iloc[ROWS:].reset_index(drop=True)


def score(frame: pd.DataFrame, metric: str, weights: np.ndarray | None = None) -> float:
    outputs = _outputs(frame)
    if metric == "roc_auc":
        is_class = np.eye(outputs.shape[1])[frame.truth]
        return metrics.roc_auc_score(is_class, outputs, sample_weight=weights)
    function, predicted = {
        "accuracy": (metrics.accuracy_score, outputs.argmax(axis=1)),
        "log_loss": (metrics.log_loss, outputs),
        "mae": (metrics.mean_absolute_error, outputs),
        "rmse": (metrics.root_mean_squared_error, outputs),
    }[metric]
    return function(frame.truth, predicted, sample_weight=weights)


def cases(name: str, repeats: int) -> Iterator[Case]:
    frame, task = scored(name), TABLES[name].task
    batches = [frame.sample(ROWS, replace=True, random_state=seed) for seed in range(25)]
    errors = {m: np.std([score(batch, m) for batch in batches]) for m in set(METRICS[task])}
    unshifted = {metric: score(frame, metric) for metric in errors}
    for shift, repeat in ((s, repeat) for s in ("covariate", "label") for repeat in range(repeats)):
        rng = generator("performance", name, shift, repeat)
        metric = METRICS[task][repeat % len(METRICS[task])]
        for _ in range(6):
            if shift == "label":
                chance = label_odds(frame.truth, task, rng)
            else:
                chance = np.exp(normal_score(frame[rng.choice(graded_columns(name))], rng))
            if abs(score(frame, metric, chance) - unshifted[metric]) >= 1.5 * errors[metric]:
                yield Case(name, shift, metric, *draw(frame, chance, rng), errors[metric])
                break


def _outputs(frame: pd.DataFrame) -> np.ndarray:
    return frame.filter(like="model ").to_numpy()


def _estimate(case: Case) -> sg.Estimate:
    columns = list(case.reference.filter(like="model "))
    model = {"prediction": columns[0]} if len(columns) == 1 else {"proba": dict(enumerate(columns))}
    hidden = case.incoming.drop(columns="truth")
    report = sg.compare(case.reference, hidden, target="truth", metric=case.metric, **model)
    return report.performance.expected


def measure(tables: tuple[str, ...], repeats: int) -> pd.DataFrame:
    every = [case for name in tables for case in cases(name, repeats)]
    shared = [case for case in every if SCOPE.peers and case.metric in ("accuracy", "roc_auc")]
    arrays = [
        {
            "labels": case.reference.truth.to_numpy(),
            "reference": _outputs(case.reference),
            "incoming": _outputs(case.incoming),
        }
        for case in shared
    ]
    answers, records = dict(zip(shared, ask("nannyml", arrays), strict=True)), []
    for case in every:
        truth, ours = score(case.incoming, case.metric), _estimate(case)
        guesses = {"ours": ours.value, "unchanged": score(case.reference, case.metric)}
        guesses["cbpe"] = answers[case][case.metric] if case in answers else np.nan
        records.append(
            {"table": case.table, "shift_kind": f"{case.shift} shift", "metric": case.metric}
            | {name: abs(guess - truth) / case.standard_error for name, guess in guesses.items()}
            | {"covers": ours.low <= truth <= ours.high}
        )
    return pd.DataFrame(records)


def summary(heading: str, results: pd.DataFrame) -> str:
    parts = [part for by in ("shift_kind", "metric", "table") for part in results.groupby(by)]
    rows = []
    for name, part in [*parts, ("**all**", results)]:
        both = part.dropna()
        beside = f"{both.cbpe.mean():.2f} ({both.ours.mean():.2f})" if len(both) else ""
        errors = f"{part.ours.mean():.2f}", f"{part.unchanged.mean():.2f}"
        rows.append([name, len(part), *errors, beside, f"{part.covers.mean():.0%}"])
    ratio, covers = results.ours.mean() / results.unchanged.mean(), results.covers.mean()
    verdict = (
        f"The error is {ratio:.2f} of assuming no change (target 0.5: {met(ratio <= 0.5)}), and "
        f"intervals cover {covers:.1%} (target 90%: {met(covers >= 0.9)})."
    )
    if len(both):
        ratio = both.ours.mean() / both.cbpe.mean()
        verdict += f" It is {ratio:.2f} of CBPE's (target 1: {met(ratio <= 1)})."
    header = [heading, "cases", "ours", "no change", "CBPE (ours)", "covers"]
    return f"{table(header, rows)}\n\n{verdict}"


def run(quick: bool) -> str:
    repeats = 4 if quick else 12
    parts = [summary(heading, measure(tables, repeats)) for heading, tables in groups().items()]
    return section("The expected metric", METHOD, *parts)
