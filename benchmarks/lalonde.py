"""Whether weighting a survey recovers what an experiment measured."""

from __future__ import annotations

import numpy as np

import shiftguard as sg
from benchmarks.markdown import section, table
from benchmarks.tables import load

SEEDS = 5
METHOD = f"""
    LaLonde's test (1986), on Dehejia and Wahba's sample. A population survey is weighted towards
    the 185 people in a job programme, by `estimate_weights` with its defaults. Its mean earnings in
    1978 should then be those of the programme's randomised controls, whom no method sees. The
    weighted figure is the mean over {SEEDS} seeds, with their range. The balance is of the first.
    """


def run(quick: bool) -> str:
    parts = {name: rows.drop(columns="domain") for name, rows in load("lalonde").groupby("domain")}
    survey, controls = parts["source"], parts["experimental_control"]["re78"]
    found = [
        sg.estimate_weights(survey, parts["target"], target="re78", seed=seed)
        for seed in range(1 if quick else SEEDS)
    ]
    means = [np.average(survey["re78"], weights=each.sample_weight) for each in found]
    rows = [
        ["the survey", f"{survey['re78'].mean():,.0f}"],
        ["the survey, weighted", f"{np.mean(means):,.0f} ({min(means):,.0f} to {max(means):,.0f})"],
        ["the experiment, ± standard error", f"{controls.mean():,.0f} ± {controls.sem():,.0f}"],
    ]
    balance = [[f"`{x.column}`", f"{x.before:+.2f}", f"{x.after:+.2f}"] for x in found[0].balance]
    return section(
        "A survey against an experiment",
        METHOD,
        table(["mean earnings of", "dollars"], rows),
        table(["standardised difference", "before", "after"], balance),
    )
