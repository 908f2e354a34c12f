"""Whether a model is better off for obeying the gate, on real streams in time order."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from itertools import cycle, islice
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.metrics import log_loss, mean_absolute_error

import shiftguard as sg
from benchmarks.faults import FAULTS
from benchmarks.incidents import FURTHER, INCIDENTS
from benchmarks.markdown import met, section, table
from benchmarks.shifts import generator
from benchmarks.stream_tables import MONTH, Stream, streams

PERIODS = 20
#: Each period costs a comparison and a few fits, so streams are thinned to about this many rows.
ROWS = 300
#: A fault comes early in each run of this many periods, so that its effect has time to show.
BROKEN_EVERY = 5
POLICY = sg.Policy(max_faulty=0.05)
_KINDS = FAULTS | INCIDENTS | FURTHER
#: Faults of the labels and of the features take turns.
TURNS = (
    *("labels inverted", "sentinel in 25%", "labels stuck", "other units in all"),
    *("labels shuffled", "sentinel in 3%", "late labels", "swapped"),
    *("a column gives the label away", "broken join", "labels inverted", "nulls in 30%"),
)

#: Streams that are only ordered get one week for each period, from this day on.
_FIRST_DAY = pd.Timestamp("2001-01-01")

METHOD = f"""
    A `Gate` with `max_faulty=0.05` and no `model=` checks {PERIODS} consecutive periods from the
    middle of each stream, thinned to at most about {ROWS} rows. After a check that holds, a small
    LightGBM model is fitted to `training_rows`, and scored on the next period's true rows. The
    baseline retrains every period on all rows of the same span. If an untouched period is blocked
    for the second time in a row, it is allowed as lasting; no other block is answered.

    In the broken run every fifth period has one of {len(set(TURNS))} kinds of fault, in its labels
    and its features by turns. Figures are the change in log loss or MAE against the baseline on the
    clean stream. Each has its standard error: over periods for a stream, and over streams for a
    mean. Periods share training rows, so a stream's own error may be too small.
    """


@dataclass(frozen=True)
class Change:
    """A change in loss, as a share of the baseline's."""

    mean: float
    error: float

    @classmethod
    def of(cls, losses: list[float], baseline: list[float]) -> Change:
        shares = pd.Series(np.subtract(losses, baseline) / np.mean(baseline))
        return cls(shares.mean(), shares.sem())

    def __str__(self) -> str:
        return f"{self.mean:+.2%} ± {self.error:.2%}"


@dataclass(frozen=True)
class Result:
    stream: Stream
    clean: Change
    #: The same, where the gate's rows are used and its weights are not.
    unweighted: Change
    clean_blocks: int
    damage: Change
    remaining: Change
    #: {kind of fault: whether its period was blocked or had a quarantine}
    caught: dict[str, bool]


def run(quick: bool) -> str:
    periods = BROKEN_EVERY if quick else PERIODS
    long = [stream for stream in streams() if stream.span is None]  # The others are too short.
    return write_up([measure(stream, periods, turn) for turn, stream in enumerate(long)])


def measure(stream: Stream, count: int, turn: int) -> Result:
    rng, usable = generator("loop", stream.name), stream.later_periods()
    chosen = usable[(len(usable) - count - 1) // 2 :][: count + 1]
    reference = stream.pair(chosen[0])[0]
    share = min(1.0, ROWS * stream.window / len(reference))

    def thinned(rows: pd.DataFrame) -> pd.DataFrame:
        return rows.sample(frac=share, random_state=rng).sort_index()

    reference, batches = thinned(reference), [thinned(stream.pair(each)[1]) for each in chosen]
    kinds = islice(cycle(TURNS), turn * count // BROKEN_EVERY, None)
    planted, with_faults = {}, list(batches)
    for place in range(1, count, BROKEN_EVERY):
        for kind in kinds:  # The next kind that this stream has a column for.
            if (broken := _KINDS[kind](stream, reference, batches[place], rng)) is not None:
                planted[place], with_faults[place] = kind, broken.batch
                break
    clean = _obey(stream, pd.concat([reference, *batches]), chosen, batches, ())
    faulty = _obey(stream, pd.concat([reference, *with_faults]), chosen, batches, planted)
    baseline = clean.losses["always"]
    return Result(
        stream,
        clean=Change.of(clean.losses["gate"], baseline),
        unweighted=Change.of(clean.losses["unweighted"], baseline),
        clean_blocks=sum(not report.holds() for report in clean.reports),
        damage=Change.of(faulty.losses["always"], baseline),
        remaining=Change.of(faulty.losses["gate"], baseline),
        caught={kind: _is_caught(faulty.reports[place]) for place, kind in planted.items()},
    )


@dataclass(frozen=True)
class Run:
    reports: list[sg.Report]
    #: {way of retraining: the loss on the period after each check}
    losses: dict[str, list[float]]


def _obey(
    stream: Stream,
    rows: pd.DataFrame,
    periods: list[int],
    true_batches: list[pd.DataFrame],
    planted: Collection[int],
) -> Run:
    rows, first, length = dated(stream, rows)
    window, times = length * stream.window, rows[stream.time]
    before = _fit(stream, rows[times < first + periods[0] * length])
    models = dict.fromkeys(("always", "gate", "unweighted"), before)
    run = Run([], {name: [] for name in models})
    with TemporaryDirectory() as folder:
        options = {**stream.options, "policy": POLICY, "n_jobs": 1}
        gate = sg.Gate(folder, every=length, window=window, **options)
        for place, period in enumerate(periods[:-1]):
            start = first + period * length
            run.reports.append(report := gate.check(rows, start))
            if "fault_since" in report.metadata and not {place, place - 1} & set(planted):
                report = gate.allow(start, reason="A real change.", lasting=True, old_rows="keep")
            in_span = times.between(start - window, start + length, inclusive="left")
            models["always"] = _fit(stream, rows[in_span])
            if report.holds():
                sound, weights = gate.training_rows(rows, start)
                models["gate"] = models["unweighted"] = _fit(stream, sound, weights)
                if not planted and (weights != 1).any():
                    models["unweighted"] = _fit(stream, sound)
            for name, model in models.items():
                run.losses[name].append(_loss(stream, model, true_batches[place + 1]))
    return run


def dated(stream: Stream, rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.Timestamp, pd.Timedelta]:
    """The rows with dates as their time, when period 0 starts, and the length of a period."""
    if stream.has_dates:
        first = stream.rows[stream.time].min().normalize()
        if stream.span is not None and stream.length != MONTH:
            first = pd.Timestamp(stream.span[0])
        return rows, first, pd.Timedelta(days=stream.length)
    seconds = rows.index * 7 * 86_400 // stream.length
    dates = _FIRST_DAY + pd.to_timedelta(seconds, "s")
    return rows.assign(**{stream.time: dates}), _FIRST_DAY, pd.Timedelta(days=7)


def _features(stream: Stream, rows: pd.DataFrame) -> pd.DataFrame:
    return rows.drop(columns=[stream.time, stream.target]).astype(_categories(stream))


@cache
def _categories(stream: Stream) -> dict[str, pd.CategoricalDtype]:
    rows = stream.rows.drop(columns=[stream.time, stream.target])
    texts = rows.select_dtypes(exclude=["number", "bool"])
    return {name: pd.CategoricalDtype(texts[name].dropna().unique()) for name in texts}


def _fit(stream: Stream, rows: pd.DataFrame, weights: pd.Series | None = None) -> Any:
    trees = LGBMClassifier if stream.task == "classification" else LGBMRegressor
    size = {"n_estimators": 40, "num_leaves": 15, "max_bin": 63}
    model = trees(**size, learning_rate=0.1, n_jobs=1, verbose=-1, random_state=0)
    return model.fit(_features(stream, rows), rows[stream.target], sample_weight=weights)


def _loss(stream: Stream, model: Any, rows: pd.DataFrame) -> float:
    X, y = _features(stream, rows), rows[stream.target]
    if stream.task == "classification":
        return log_loss(y, model.predict_proba(X), labels=model.classes_)
    return mean_absolute_error(y, model.predict(X))


def write_up(results: list[Result]) -> str:
    header = ["stream", "clean: gate", "without its weights", "blocks"]
    header += ["broken: always", "broken: gate", "damage avoided", "faults missed"]
    rows = [
        [
            f"`{each.stream.name}`" + " (held out)" * each.stream.is_held_out,
            *(each.clean, each.unweighted, each.clean_blocks, each.damage, each.remaining),
            _avoided([each]) if each.damage.mean > 2 * each.damage.error else "no clear damage",
            ", ".join(kind for kind, is_caught in each.caught.items() if not is_caught),
        ]
        for each in results
    ]
    clean, unweighted, damage, remaining = (
        _over_streams([getattr(each, name) for each in results])
        for name in ("clean", "unweighted", "damage", "remaining")
    )
    blocks = sum(each.clean_blocks for each in results)
    caught = [is_caught for each in results for is_caught in each.caught.values()]
    missed = f"{caught.count(False)} of {len(caught)}"
    rows.append(
        ["**mean**", clean, unweighted, blocks, damage, remaining, _avoided(results), missed]
    )

    # The jackknife: how far the share moves when each stream in turn is left out.
    without = [_share([other for other in results if other is not each]) for each in results]
    error = np.std(without) * np.sqrt(len(without) - 1)
    summary = (
        f"On clean streams, obeying the gate changes the loss by {clean}. Target at most +0.2%: "
        f"{met(clean.mean <= 0.002)}. On broken ones it avoids {_avoided(results)} ± {error:.0%} "
        f"of the damage, and at least {min(without):.0%} with any one stream left out. Target 90%: "
        f"{met(_share(results) >= 0.9)}."
    )
    return section("Obeying the gate", METHOD, table(header, rows), summary)


def _is_caught(report: sg.Report) -> bool:
    return not report.holds() or report.quarantine is not None


def _over_streams(changes: list[Change]) -> Change:
    means = pd.Series([each.mean for each in changes])
    return Change(means.mean(), means.sem())


def _share(results: list[Result]) -> float:
    return 1 - sum(r.remaining.mean for r in results) / sum(r.damage.mean for r in results)


def _avoided(results: list[Result]) -> str:
    return f"{_share(results):.0%}"
