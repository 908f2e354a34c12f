"""How a policy that a replay suggests does on later periods, where it must do without dates."""

from __future__ import annotations

import warnings

import pandas as pd

import shiftguard as sg
from benchmarks.faults import Broken
from benchmarks.markdown import section, table
from benchmarks.stream_tables import Stream, streams
from benchmarks.streams import REPLAYED, Case, cases, compare, is_blocked

METHOD = f"""
    A policy is suggested from a dated replay of each stream's first {REPLAYED} periods. It then
    judges later periods, untouched or with a fault of `faults.py`, without `time=` and without
    labels. So it cannot see that a batch is stale.
    """


def run(quick: bool) -> str:
    found = []
    for stream in streams():
        policy = _suggested(stream)
        for case in cases(stream, 2 if quick else 8, 1):
            report = compare(case, dated=False)
            verdicts = policy.decide(report), report.verdict
            kind = "planted faults" if case.fault else "untouched periods"
            group = "held out" if stream.is_held_out else "tuning"
            found.append((f"{kind}, {group}", *(is_blocked(case, each) for each in verdicts)))
    rows = [
        [name, len(each), f"{each[1].mean():.0%}", f"{each[2].mean():.0%}"]
        for name, each in pd.DataFrame(found).groupby(0)
    ]
    header = ["blocked", "cases", "suggested policy", "default policy"]
    return section("Suggested policies", METHOD, table(header, rows))


def _suggested(stream: Stream) -> sg.Policy:
    first = stream.later_periods()[:REPLAYED]
    reports = [compare(Case(stream, x, None, Broken(stream.pair(x)[1]))) for x in first]
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return sg.Replay(tuple(map(str, first)), tuple(reports), None, {}).suggest_policy()
