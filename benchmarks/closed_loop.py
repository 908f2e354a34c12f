"""Whether a model is better off for obeying the gate, on real streams in time order."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np
import pandas as pd

import shiftguard as sg
from benchmarks.faults import FAULTS, Fault
from benchmarks.incidents import FURTHER, INCIDENTS
from benchmarks.markdown import met, section, table
from benchmarks.shifts import generator
from benchmarks.stream_tables import Stream, streams
from benchmarks.stream_weights import _model

PERIODS = 20
#: Each period costs a comparison and two fits, so streams are thinned to about this many rows.
ROWS = 400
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

METHOD = f"""
    `replay(window=, model=)` runs the rules of `Gate` with `max_faulty=0.05` and small boosted
    trees, over {PERIODS} consecutive periods from the middle of each stream, thinned to at most
    about {ROWS} rows. Nobody answers a block. In the broken run every fifth period has one of
    {len(set(TURNS))} kinds of fault, in its labels and its features by turns, and only the other
    periods are scored. Figures are the change in log loss or MAE against always retraining on the
    clean stream. Each has its standard error: over periods for a stream, and over streams for a
    mean. Periods share training rows, so a stream's own error is too small if anything.
    """


@dataclass(frozen=True)
class Change:
    """A change in loss, as a share of the baseline's."""

    mean: float
    error: float

    @classmethod
    def of(cls, losses: pd.Series, baseline: pd.Series) -> Change:
        differences = (losses - baseline).dropna()
        shares = differences / baseline[differences.index].mean()
        return cls(shares.mean(), shares.sem())

    def __str__(self) -> str:
        return f"{self.mean:+.2%} ± {self.error:.2%}"


@dataclass(frozen=True)
class Result:
    stream: Stream
    never: Change
    clean: Change
    clean_blocks: int
    damage: Change
    remaining: Change
    #: {kind of fault: whether its period was blocked or had a quarantine}
    caught: dict[str, bool]


def run(quick: bool) -> str:
    periods = BROKEN_EVERY if quick else PERIODS
    return write_up([measure(stream, periods, turn) for turn, stream in enumerate(streams())])


def measure(stream: Stream, count: int, turn: int) -> Result:
    rng, usable = generator("loop", stream.name), stream.later_periods()
    chosen = usable[(len(usable) - count) // 2 :][:count]
    reference = stream.pair(chosen[0])[0]
    share = min(1.0, ROWS * stream.window / len(reference))

    def thinned(rows: pd.DataFrame) -> pd.DataFrame:
        return rows.sample(frac=share, random_state=rng).sort_index()

    reference, batches = thinned(reference), [thinned(stream.pair(each)[1]) for each in chosen]
    kinds = islice(cycle(TURNS), turn * count // BROKEN_EVERY, None)
    planted, with_faults = {}, list(batches)
    for place in range(1, count, BROKEN_EVERY):
        for kind in kinds:
            if (batch := _plant(_KINDS[kind], stream, reference, batches[place], rng)) is not None:
                planted[place], with_faults[place] = kind, batch
                break
    clean, broken = (_replay(stream, reference, each) for each in (batches, with_faults))

    sound, faulty = clean.backtest.to_frame(), broken.backtest.to_frame()
    # A quarantine in just one of the runs would have them scored on different rows.
    scored = faulty[~faulty.index.isin(planted) & (faulty["rows"] == sound["rows"])]
    return Result(
        stream,
        never=Change.of(sound["never"], sound["always"]),
        clean=Change.of(sound["gate"], sound["always"]),
        clean_blocks=clean.backtest.blocks,
        damage=Change.of(scored["always"], sound["always"]),
        remaining=Change.of(scored["gate"], sound["always"]),
        caught={kind: _is_caught(broken.reports[place]) for place, kind in planted.items()},
    )


def write_up(results: list[Result]) -> str:
    header = ["stream", "never retraining", "clean: gate", "blocks"]
    header += ["broken: always", "broken: gate", "damage avoided", "faults missed"]
    rows = [
        [
            f"`{each.stream.name}`" + " (held out)" * each.stream.is_held_out,
            *(each.never, each.clean, each.clean_blocks, each.damage, each.remaining),
            _avoided([each]) if each.damage.mean > 2 * each.damage.error else "no clear damage",
            ", ".join(kind for kind, is_caught in each.caught.items() if not is_caught),
        ]
        for each in results
    ]
    never, clean, damage, remaining = (
        _over_streams([getattr(each, name) for each in results])
        for name in ("never", "clean", "damage", "remaining")
    )
    blocks = sum(each.clean_blocks for each in results)
    caught = [is_caught for each in results for is_caught in each.caught.values()]
    missed = f"{caught.count(False)} of {len(caught)}"
    rows.append(["**mean**", never, clean, blocks, damage, remaining, _avoided(results), missed])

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


def _plant(
    fault: Fault,
    stream: Stream,
    reference: pd.DataFrame,
    batch: pd.DataFrame,
    rng: np.random.Generator,
) -> pd.DataFrame | None:
    broken = fault(stream, reference, batch, rng)
    return None if broken is None else broken.batch


def _replay(stream: Stream, reference: pd.DataFrame, batches: list[pd.DataFrame]) -> sg.Replay:
    every = stream.every if stream.has_dates else len(batches[0])
    window = f"{stream.length * stream.window}D" if stream.has_dates else len(reference)
    options = {**stream.options, "model": _model("trees", stream.task), "n_jobs": 1}
    history = pd.concat(batches)
    return sg.replay(reference, history, every=every, window=window, policy=POLICY, **options)


def _is_caught(report: sg.Report) -> bool:
    return not report.holds() or report.quarantine is not None


def _over_streams(changes: list[Change]) -> Change:
    means = pd.Series([each.mean for each in changes])
    return Change(means.mean(), means.sem())


def _share(results: list[Result]) -> float:
    return 1 - sum(r.remaining.mean for r in results) / sum(r.damage.mean for r in results)


def _avoided(results: list[Result]) -> str:
    return f"{_share(results):.0%}"
