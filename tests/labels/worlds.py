"""Generated batches whose kind of shift is known."""

import numpy as np
import pandas as pd
from scipy.special import softmax


def scored_classes(shares, rows, rng, *, separation=2.0):
    """Labels, and the posteriors of a model that takes all classes to be equally common."""
    labels = rng.choice(len(shares), rows, p=np.divide(shares, np.sum(shares)))
    points = rng.normal(size=(rows, len(shares))) + separation * np.eye(len(shares))[labels]
    return labels, softmax(separation * points, axis=1)


def signal(frame):
    """Bent and with an interaction, so that no quick model gets it quite right."""
    return frame.a + frame.a * frame.b / 2 + np.sin(2 * frame.c)


def batches(kind, task="classification", *, seed=0, rows=1000, strength=1.0):
    rng = np.random.default_rng(seed)
    world = pd.DataFrame(rng.normal(size=(40 * rows, 4)), columns=list("abcd"))
    noise = rng.logistic(size=len(world)) / 2
    changed = (kind == "concept") & (world.index >= rows)
    values = signal(world) - 2 * np.sin(2 * world.c) * changed + noise
    world["y"] = np.where(values > 0.7, "yes", "no") if task == "classification" else values
    chance = (world.index >= rows).astype(float)
    if kind in ("covariate", "mixed"):
        chance *= np.exp(0.7 * strength * (world.a / 2 + world.b).clip(-2, 2))
    if kind in ("label", "mixed"):
        height = values > 0.7 if task == "classification" else 2 * values.rank(pct=True)
        chance *= np.exp(1.4 * strength * height)
    incoming = rng.choice(len(world), rows, replace=False, p=chance / np.sum(chance))
    return world[:rows].copy(), world.iloc[incoming].reset_index(drop=True)


def with_model(frame):
    """Adds the outputs of a fixed model that is poor where b is high."""
    guess = frame.a + np.sin(2 * frame.c) - frame.b.clip(0)
    chance = 1 / (1 + np.exp(0.7 - guess))
    return frame.assign(p_yes=chance, call=np.where(chance > 0.5, "yes", "no"), guess=guess)
