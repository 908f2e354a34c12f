"""How soon a model that has become worse is found, where one period has too few labels to tell."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.model_selection import KFold, cross_val_predict

import shiftguard as sg
from benchmarks.markdown import met, section, table
from benchmarks.shifts import generator
from benchmarks.stream_tables import STREAMS
from benchmarks.stream_weights import model_of

ROWS, WINDOW, WITHIN = 150, 56, 7
METHOD = f"""
    Each day is compared with the {WINDOW} before it, with `time=`, `target=` and the model's
    `prediction=`. In the simulation a day has about {ROWS} rows, and the model an accuracy of about
    0.8 that varies by a point from day to day. From one day on, enough of its right answers turn
    wrong to cost it ten points. On `hotel_bookings`, boosted trees score the first half of 2017 out
    of fold, learn from all of it, and then score July.
    """
JULY = pd.Timestamp("2017-07-01")


def run(quick: bool) -> str:
    runs, steady = (4, 20) if quick else (20, 100)
    waits = np.array([_wait(_simulated(repeat, 0.1), WINDOW) for repeat in range(runs)])
    alarms = np.mean([_updates(_simulated(-1 - k, 0.0), WINDOW) for k in range(steady)])
    found = np.mean(waits <= WITHIN)
    rows = [
        [f"`update` within {WITHIN} days, of {runs} runs", f"{found:.0%}", met(found >= 0.9)],
        ["median days until then", f"{np.median(waits):.0f}", ""],
        [f"`update` with no loss, of {steady} days", f"{alarms:.0%}", met(alarms <= 0.02)],
    ]
    return section("A lasting loss", METHOD, table(["", "measured", "target"], rows), _hotel())


def _simulated(repeat: int, loss: float) -> pd.DataFrame:
    rng = generator("lasting", repeat)
    day = np.repeat(np.arange(WINDOW + WITHIN), rng.poisson(ROWS, WINDOW + WITHIN))
    rows = pd.DataFrame(rng.normal(size=(len(day), 3)), columns=["a", "b", "c"])
    call = rows.a + rows.b > 0
    labels = rng.random(len(day)) < expit(1.7 * (rows.a + rows.b))
    turned = loss * (day >= WINDOW) + rng.normal(0.02, 0.01, WINDOW + WITHIN)[day]
    labels = np.where(rng.random(len(day)) < turned / 0.8, ~call, labels)
    dates = pd.Timestamp("2025-01-01") + pd.to_timedelta(day, "D")
    return rows.assign(day=dates, call=call, y=labels)


def _updates(rows: pd.DataFrame, place: int) -> bool:
    day = (rows["day"] - rows["day"].min()).dt.days
    sides = rows[day.between(place - WINDOW, place - 1)], rows[day == place]
    report = sg.compare(*sides, time="day", target="y", prediction="call", n_jobs=1)
    return any(reason.action == "update" for reason in report.verdict.reasons)


def _wait(rows: pd.DataFrame, first: int) -> int:
    return next((k + 1 for k in range(WITHIN) if _updates(rows, first + k)), WITHIN + 1)


def _hotel() -> str:
    hotel = STREAMS[0]
    rows = hotel.rows.rename(columns={hotel.time: "day", hotel.target: "y"})
    rows = rows[rows["day"].between("2017-01-01", "2017-07-31")]
    X, y, is_old = rows.drop(columns=["day", "y"]), rows["y"], rows["day"] < JULY
    model, folds = model_of("trees", hotel.task), KFold(3, shuffle=True, random_state=0)
    model[-1].set_params(max_iter=100, max_leaf_nodes=31)
    old = cross_val_predict(model, X[is_old], y[is_old], cv=folds)
    rows = rows.assign(call=np.append(old, model.fit(X[is_old], y[is_old]).predict(X[~is_old])))
    after, before = (rows["call"] == y).groupby(is_old).mean()
    wait = _wait(rows, (JULY - rows["day"].min()).days)
    return (
        f"On `hotel_bookings` the accuracy is {before:.2f} until June and {after:.2f} in July. The "
        f"first `update` is on day {wait} of July (target {WITHIN}: {met(wait <= WITHIN)})."
    )
