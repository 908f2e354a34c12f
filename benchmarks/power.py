"""How often each detector finds four mild shifts."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pandas as pd

import shiftguard as sg
from benchmarks import peers
from benchmarks.markdown import met, section, table
from benchmarks.scope import SCOPE
from benchmarks.shifts import MILD, plant
from benchmarks.tables import groups

ROWS = 1000
ALPHA = 0.05
# The peers take seconds a case, so they meet only the first few repeats.
REPEATS, SHARED_REPEATS, SHARED_UNSHIFTED = 20, 4, 12

METHOD = f"""
    {ROWS:,} rows a side, and one of four shifts in a column drawn at random: rows kept with a
    chance rising from 0.38 to 0.62 along its rank; one of two correlated columns shuffled in 20%
    of rows; 5% of it stuck on one ordinary value; 3% of it turned null. shiftguard alarms at
    p < {ALPHA}. Each peer runs with its defaults, and again with its threshold set, on the
    unshifted cases of all tables, to give exactly 5% false alarms (ties count in part).
    """


def run(quick: bool) -> str:
    repeats = 2 if quick else REPEATS
    ours = plan(repeats, repeats)
    ours["alarm"] = [sg.measure_shift(*pair, n_jobs=1).p_value < ALPHA for pair in pairs(ours)]
    rows = []
    for group, found in ours.groupby("group", sort=False):
        power = _power(found)
        rows.append([group, _counts(found), *_rates(found), f"at least 0.80: {met(power >= 0.8)}"])
    header = ["false alarms", *MILD, "power"]
    by_table = [[name, *_rates(found)] for name, found in ours.groupby("table", sort=False)]
    parts = [
        table(["tables", "cases", *header, "target"], rows),
        table(["table", *header], by_table),
    ]
    if SCOPE.peers:
        shared = plan(1, 2) if quick else plan(SHARED_REPEATS, SHARED_UNSHIFTED)
        parts += _beside_peers(shared.merge(ours))
    return section("Power on mild shifts", METHOD, *parts)


def plan(shifted: int, unshifted: int) -> pd.DataFrame:
    counts = {"none": unshifted} | dict.fromkeys(MILD, shifted)
    return pd.DataFrame(
        {"group": group, "table": name, "kind": kind, "repeat": repeat}
        for group, names in groups().items()
        for name in names
        for kind, count in counts.items()
        for repeat in range(count)
    )


def pairs(planned: pd.DataFrame) -> Iterable[peers.Pair]:
    for row in planned.itertuples():
        case = plant(row.kind, row.table, row.repeat, ROWS)
        yield case.reference, case.incoming


def alarms_at_level(scores: np.ndarray, unshifted: np.ndarray, level: float) -> np.ndarray:
    """Each score's chance of an alarm, under the threshold that `level` of `unshifted` pass."""
    above = (unshifted > scores[:, None]).mean(axis=1)
    tied = (unshifted == scores[:, None]).mean(axis=1)
    return np.clip((level - above) / np.maximum(tied, 1e-12), 0, 1)


def _beside_peers(ours: pd.DataFrame) -> list[str]:
    defaults, levelled = {}, {}
    for peer in peers.DETECTORS:
        found = peers.detect(peer, pairs(ours))
        scores = np.array([detection.score for detection in found])
        defaults[peer] = ours.assign(alarm=[detection.alarm for detection in found])
        levelled[peer] = ours.assign(
            alarm=alarms_at_level(scores, scores[ours["kind"] == "none"], ALPHA)
        )
    parts = []
    for group in groups():
        chosen = ours["group"] == group
        rows = [["shiftguard", f"p < {ALPHA}", *_rates(ours[chosen])]]
        for setting, outcomes in (("5% false alarms", levelled), ("default", defaults)):
            rows += [[peers.NAMES[p], setting, *_rates(outcomes[p][chosen])] for p in outcomes]
        powers = {peer: _power(found[chosen]) for peer, found in levelled.items()}
        best = max(powers, key=powers.__getitem__)
        ratio = _power(ours[chosen]) / powers[best]
        parts += [
            f"On the {group} tables, beside the peers ({_counts(ours[chosen])}):",
            table(["detector", "threshold", "false alarms", *MILD, "power"], rows),
            f"That is {ratio:.2f} times the power of the best of them at equal false alarms "
            f"({peers.NAMES[best]}). Target 1.5: {met(ratio >= 1.5)}.",
        ]
    return parts


def _power(found: pd.DataFrame) -> float:
    return found.loc[found["kind"] != "none", "alarm"].mean()


def _counts(found: pd.DataFrame) -> str:
    unshifted = (found["kind"] == "none").sum()
    return f"{len(found) - unshifted} shifted, {unshifted} not"


def _rates(found: pd.DataFrame) -> list[str]:
    rates = found.groupby("kind")["alarm"].mean()
    return [
        f"{rates['none']:.1%}",
        *(f"{rates[kind]:.2f}" for kind in MILD),
        f"{_power(found):.2f}",
    ]
