"""Whether the shift gets the right name, and concept shift is kept apart from the rest."""

from __future__ import annotations

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.stats import norm
from sklearn.ensemble import HistGradientBoostingRegressor

import shiftguard as sg
from benchmarks.markdown import met, section, table
from benchmarks.shifts import generator, graded_columns
from benchmarks.tables import TABLES, features, groups, load

ROWS = 2000
KINDS = ("none", "covariate", "label", "mixed", "concept")
METHOD = """
    2,000 rows a side. Covariate shift draws incoming rows in proportion to exp(0.7 z), where z is
    the normal score of a random column. Label shift multiplies the odds of a random half of the
    classes by 4 (the rarer, of two), or tilts a continuous target in the same way as a column.
    Mixed does both. Concept shift changes the labels of the 30% of rows at one end of a column,
    of 25% of rows at random, or (continuous targets) adds half a standard deviation to all; every
    other case has a covariate shift too. Cases marked "unlabelled" hide the incoming labels.
"""


def labelled(name: str) -> pd.DataFrame:
    """Up to 60,000 rows of features and target."""
    target = TABLES[name].target
    frame = features(name).assign(**{target: load(name)[target]}).dropna(subset=target)
    return frame.sample(min(len(frame), 60_000), random_state=0, ignore_index=True)


def normal_score(column: pd.Series, rng: Generator) -> np.ndarray:
    """Clipped at 2, and of random sign."""
    scores = np.clip(norm.ppf(column.rank(pct=True).fillna(0.5)), -2, 2)
    return rng.choice([-1, 1]) * scores


def label_odds(target: pd.Series, task: str, rng: Generator) -> np.ndarray:
    if task == "regression":
        return np.exp(0.7 * normal_score(target, rng))
    by_size = target.value_counts().index
    raised = by_size[1:] if len(by_size) == 2 else rng.permutation(by_size)[: len(by_size) // 2]
    return np.where(target.isin(raised), 4.0, 1.0)


def draw(frame: pd.DataFrame, chance: np.ndarray, rng: Generator) -> list[pd.DataFrame]:
    """A reference, and incoming rows from the others: with repeats only if they run out."""
    reference, pool = np.split(rng.permutation(len(frame)), [ROWS])
    incoming = pool[rng.random(len(pool)) * chance.max() < chance[pool]][:ROWS]
    if len(incoming) < ROWS:
        incoming = rng.choice(pool, ROWS, p=chance[pool] / chance[pool].sum())
    return [frame.iloc[side].reset_index(drop=True) for side in (reference, incoming)]


def changed_labels(name: str, incoming: pd.DataFrame, how: int, rng: Generator) -> pd.Series:
    layout = TABLES[name]
    labels, by = incoming[layout.target], normal_score(incoming[_column(name, rng)], rng)
    if layout.task == "regression" and how == 2:
        return labels + labels.std() / 2
    chosen = rng.random(ROWS) < 0.25 if how == 1 else by >= np.quantile(by, 0.7)
    if layout.task == "regression":
        mirrored = np.quantile(labels, 1 - labels.rank(pct=True), method="nearest")
        return labels.mask(chosen, mirrored)
    classes = sorted(labels.unique())
    return labels.mask(chosen, labels.map(dict(zip(classes, np.roll(classes, 1), strict=True))))


def plant(name: str, frame: pd.DataFrame, kind: str, repeat: int) -> list[pd.DataFrame]:
    layout, rng, chance = TABLES[name], generator("kinds", name, kind, repeat), np.ones(len(frame))
    if kind in ("covariate", "mixed") or (kind == "concept" and repeat % 2):
        chance *= np.exp(0.7 * normal_score(frame[_column(name, rng)], rng))
    if kind in ("label", "mixed"):
        chance *= label_odds(frame[layout.target], layout.task, rng)
    reference, incoming = draw(frame, chance, rng)
    if kind == "concept":
        incoming[layout.target] = changed_labels(name, incoming, repeat % 3, rng)
    return [reference, incoming]


def _column(name: str, rng: Generator) -> str:
    return str(rng.choice(graded_columns(name)))


def measure(tables: tuple[str, ...], repeats: int) -> pd.DataFrame:
    records = []
    for name in tables:
        layout, frame = TABLES[name], labelled(name)
        for kind, repeat in ((kind, repeat) for kind in KINDS for repeat in range(repeats)):
            reference, incoming = plant(name, frame, kind, repeat)
            batches = {kind: incoming}
            if kind in ("covariate", "label") and repeat % 2:
                batches[f"{kind}, unlabelled"] = incoming.drop(columns=layout.target)
            for case, batch in batches.items():
                report = sg.compare(reference, batch, target=layout.target, task=layout.task)
                updates = report.verdict.action == "update"
                records.append((name, case, kind, report.kind, kind == report.kind, updates))
    return pd.DataFrame(records, columns=["table", "case", "truth", "named", "right", "updates"])


def summary(heading: str, results: pd.DataFrame) -> str:
    parts = [part for by in ("case", "table") for part in results.groupby(by, sort=False)]
    rows = [
        [name, *((part.named == kind).sum() for kind in KINDS), f"{part.right.mean():.0%}"]
        for name, part in parts
    ]
    is_concept, right = results.truth == "concept", results.right.mean()
    false = (results.named[~is_concept] == "concept").mean()
    needed, needless = (results.updates[cases].mean() for cases in (is_concept, ~is_concept))
    return table([f"{heading}: named as", *KINDS, "right"], rows) + (
        f"\n\nThe kind is right in {right:.1%} of {len(results)} cases (target 90%: "
        f"{met(right >= 0.9)}), and is `concept` in {false:.1%} of those without it (target 5%: "
        f"{met(false <= 0.05)}). The action is `update` in {needed:.0%} of the cases with concept "
        f"shift, and in {needless:.1%} of the rest."
    )


def bike_hourly() -> str:
    """2011 against 2012, then 2012 a month at a time."""
    frame, inputs = load("bike_hourly"), list(features("bike_hourly"))
    first, second = (year for _, year in frame.groupby("yr"))
    ignore = [name for name in TABLES["bike_hourly"].ignore if name != "dteday"]
    report = sg.compare(first, second, target="cnt", group="dteday", ignore=ignore)
    frozen = updated = HistGradientBoostingRegressor(random_state=0).fit(first[inputs], first.cnt)
    errors, accepted = [], 0
    for _, month in second.groupby("mnth"):
        errors.append([(m.predict(month[inputs]) - month.cnt).abs() for m in (frozen, updated)])
        update = sg.update_model(updated, month[inputs], month.cnt, groups=month.dteday)
        updated, accepted = update.model, accepted + update.accepted
    before, after = (pd.concat(model).mean() for model in zip(*errors, strict=True))
    action, concept = report.verdict.action, report.concept
    return (
        f'`bike_hourly`, 2011 against 2012 with `group="dteday"`: `{action}` (target `update`: '
        f"{met(action == 'update')}), with p = {concept.p_value:.0e} and a size of "
        f"{concept.size:.2f}. Boosted trees fitted on 2011 then predict each month of 2012 before "
        f"`update_model` sees it. Frozen, their MAE is {before:.1f} rentals; updated ({accepted} "
        f"of 12 updates accepted), {after:.1f} ({met(after < before)})."
    )


def run(quick: bool) -> str:
    repeats = 2 if quick else 6
    parts = [summary(heading, measure(tables, repeats)) for heading, tables in groups().items()]
    return section("The kind of shift", METHOD, *parts, bike_hourly())
