"""How often a shift is found where there is none."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.stats import binom

import shiftguard as sg
from benchmarks.markdown import met, section, table
from benchmarks.peers import Pair
from benchmarks.scope import SCOPE
from benchmarks.shifts import generator, plant, widened
from benchmarks.tables import TABLES, features, groups, load

ALPHAS = (0.05, 0.01)

METHOD = """
    Both sides are disjoint random rows of one table, and the tables take turns. Wide tables add
    columns from other rows. "Sorted" orders each side by its target. "Duplicates" draws both
    sides from 300 rows. A target counts as met unless so many alarms would arise by chance, at
    the rate alpha, less than once in 100 runs.
    """


@dataclass(frozen=True)
class Setting:
    name: str
    draw: Callable[[str, int], Pair]
    #: Runs per table.
    repeats: int
    #: Tables with fewer rows sit out.
    rows: int = 0


def _sized(rows: int, incoming_rows: int, repeats: int) -> Setting:
    def draw(name: str, repeat: int) -> Pair:
        case = plant("none", name, repeat, rows, incoming_rows)
        return case.reference, case.incoming

    return Setting(f"{rows:,} against {incoming_rows:,} rows", draw, repeats, rows + incoming_rows)


def _wide(columns: int, repeats: int) -> Setting:
    def draw(name: str, repeat: int) -> Pair:
        rng = generator("columns", columns, name, repeat)
        case = plant("none", name, repeat, 500)
        reference, incoming = widened(case, max(columns, case.reference.shape[1]), rng)
        chosen = rng.choice(reference.columns, columns, replace=False)
        return reference[chosen], incoming[chosen]

    return Setting(f"{columns} columns, 500 rows", draw, repeats)


def _sorted(name: str, repeat: int) -> Pair:
    rows = load(name).sample(1000, random_state=generator("sorted", name, repeat))
    first, second = (
        features(name).loc[side.sort_values(TABLES[name].target).index]
        for side in (rows[:500], rows[500:])
    )
    return first, second


def _duplicates(name: str, repeat: int) -> Pair:
    rng = generator("duplicates", name, repeat)
    rows = features(name).sample(300, random_state=rng).sample(1000, replace=True, random_state=rng)
    return rows[:500], rows[500:]


SETTINGS = (
    _sized(50, 50, 30),
    _sized(200, 200, 20),
    _sized(1000, 1000, 15),
    _sized(10_000, 10_000, 35),
    _sized(5000, 100, 25),
    _sized(100, 5000, 12),
    _wide(2, 20),
    _wide(100, 6),
    _wide(500, 8),
    Setting("sorted, 500 rows", _sorted, 12),
    Setting("duplicates, 500 rows", _duplicates, 12),
)


def run(quick: bool) -> str:
    rows = []
    for group, names in groups().items():
        pooled = []
        for setting in SETTINGS:
            p_values = [
                sg.measure_shift(*setting.draw(name, repeat), n_jobs=1).p_value
                for name in names
                if len(load(name)) > setting.rows
                for repeat in range(max(setting.repeats // 6, 1) if quick else setting.repeats)
            ]
            rows.append([group, setting.name, *_rates(p_values)])
            pooled += p_values
        rows.append([group, "**all of these**", *_rates(pooled)])
    if SCOPE.held_out:
        p_values = [_by_patient(repeat) for repeat in range(10 if quick else 100)]
        rows.append(["held out", 'by patient, `group="patient_nbr"`', *_rates(p_values)])
    header = ["tables", "setting", "runs", *(f"p < {alpha}" for alpha in ALPHAS)]
    note = (
        '"By patient" splits patients of `diabetes_readmission` at random: 1,000 a side in half '
        "of the runs, and in the others 300 a side from those with three stays or more."
    )
    return section("False alarms", METHOD, table(header, rows), *[note] * SCOPE.held_out)


def _by_patient(repeat: int) -> float:
    stays = load("diabetes_readmission")
    counts = stays["patient_nbr"].value_counts().sort_index()
    patients, size = (counts.index, 1000) if repeat % 2 else (counts.index[counts >= 3], 300)
    chosen = generator("patients", repeat).choice(patients, (2, size), replace=False)
    sides = [stays[stays["patient_nbr"].isin(side)] for side in chosen]
    options = {"group": "patient_nbr", "ignore": ["encounter_id", "readmitted"], "n_jobs": 1}
    return sg.measure_shift(*sides, **options).p_value


def _rates(p_values: list[float]) -> list[object]:
    runs, cells = len(p_values), []
    for alpha in ALPHAS:
        alarms = np.sum(np.array(p_values) < alpha)
        cells.append(f"{alarms / runs:.1%}, {met(binom.sf(alarms - 1, runs, alpha) >= 0.01)}")
    return [runs, *cells]
