"""Whether a real shift comes through a steady past."""

from __future__ import annotations

import numpy as np
import pandas as pd

import shiftguard as sg
from benchmarks.markdown import met, section, table
from benchmarks.shifts import generator
from benchmarks.stream_tables import Stream, streams

MOVE, PERIODS, ROWS = 0.3, 16, 500
METHOD = f"""
    The rows of each stream with classes are shuffled into {PERIODS} weeks of {ROWS}, which makes a
    steady past. A further week is drawn with its second commonest class up by {100 * MOVE:.0f}
    points, and compared with `time=` and without its labels. Errors are in points of that class.
"""


def measure(stream: Stream, draw: int) -> dict[str, float]:
    rng = generator("outbreak", stream.name, draw)
    rows = stream.rows.drop(columns=stream.time).sample(frac=1, random_state=rng)
    reference, rest = rows[: PERIODS * ROWS], rows[PERIODS * ROWS :]
    shares = reference[stream.target].value_counts(normalize=True)
    label, is_label = shares.index[1], rest[stream.target] == shares.index[1]
    count = round((shares.iloc[1] + MOVE) * ROWS)
    batch = pd.concat([rest[is_label][:count], rest[~is_label][: ROWS - count]])
    both = pd.concat([reference, batch.sample(frac=1, random_state=rng)], ignore_index=True)
    both["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(both.index * 7 // ROWS, "D")
    unlabelled = both[len(reference) :].drop(columns=stream.target)
    options = stream.options | {"time": "day"}
    report = sg.compare(both[: len(reference)], unlabelled, **options, n_jobs=1)
    share, truth = report.priors.incoming[label], (batch[stream.target] == label).mean()
    return {
        "error": 100 * abs(share.value - truth),
        "covers": float(share.low <= truth <= share.high),
        "reweight": float(report.verdict.action == "reweight"),
        "strength": report.weights.training_strength,
    }


def run(quick: bool) -> str:
    rows, draws = [], range(1 if quick else 4)
    for stream in streams():
        if stream.task == "classification":
            mean = pd.DataFrame(measure(stream, draw) for draw in draws).mean()
            name = f"`{stream.name}`" + ", held out" * stream.is_held_out
            shares = (f"{mean[column]:.0%}" for column in ("covers", "reweight"))
            error = np.round(mean["error"], 1)
            rows.append(
                [name, len(draws), error, met(error <= 5), *shares, f"{mean['strength']:.2f}"]
            )
    header = ["stream", "draws", "error", "target 5", "interval covers", "`reweight`", "strength"]
    return section("An outbreak after a steady past", METHOD, table(header, rows))
