"""Generated batches with known truth."""

import numpy as np
import pandas as pd
from scipy.stats import binom


def customers(rows, seed):
    """Numbers (skewed, correlated, whole, with nulls), categories and a boolean."""
    rng = np.random.default_rng(seed)
    wealth = rng.normal(size=rows)
    return pd.DataFrame(
        {
            "age": rng.integers(18, 80, rows),
            "income": np.exp(10 + 0.5 * wealth),
            "spend": 50 + 10 * (0.9 * wealth + 0.44 * rng.normal(size=rows)),
            "score": rng.normal(size=rows),
            "tenure": np.where(rng.random(rows) < 0.05, np.nan, rng.exponential(4, rows)),
            "channel": rng.choice(["web", "store", "phone"], rows, p=[0.6, 0.3, 0.1]),
            "member": rng.random(rows) < 0.3,
        }
    )


def pair(rows, seed, incoming_rows=None):
    return customers(rows, [seed, 0]), customers(incoming_rows or rows, [seed, 1])


def tilted(rows, seed, ratio):
    """A pair whose density ratio is `ratio(frame)` up to scale, and the true weights."""
    reference, pool = pair(rows, seed, 30 * rows)
    chance = np.asarray(ratio(pool))
    kept = np.random.default_rng([seed, 2]).random(len(pool)) < chance / chance.max()
    truth = np.asarray(ratio(reference), dtype=float)
    return reference, pool[kept].head(rows), truth / truth.mean()


def holed(rows, seed, hole):
    """A pair whose reference lacks the rows that `hole(frame)` selects, and the true mask."""
    pool, incoming = pair(2 * rows, seed, rows)
    return pool[~hole(pool)].head(rows), incoming, hole(incoming).to_numpy()


def most_by_chance(repeats, rate):
    """The count that a true `rate` exceeds once in a thousand simulations."""
    return binom.ppf(0.999, repeats, rate)


def f1(found, truth):
    found = np.asarray(found)
    return 2 * (found & truth).sum() / (found.sum() + truth.sum())


def codes(report):
    return [reason.code for reason in report.verdict.reasons]
