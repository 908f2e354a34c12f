"""Compare two tables wherever they live: learn from a sample, then score every row."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from shiftguard._compare import ALL_STEPS, run
from shiftguard._options import Options
from shiftguard._results import Findings

if TYPE_CHECKING:
    from shiftguard._sources.side import Side


def compare_sources(
    reference: Any,
    incoming: Any,
    options: Options,
    *,
    alpha: float,
    steps: Collection[str] = ALL_STEPS,
) -> Findings:
    tables = reference, incoming
    if all(isinstance(t, pd.DataFrame) and len(t) <= options.max_rows for t in tables):
        return run(reference, incoming, options, alpha=alpha, steps=steps).findings

    from shiftguard._sources.matching import reconcile
    from shiftguard._sources.scoring import cover_every_row

    options.announce("Reading the tables")
    sides = _open_side(reference, options), _open_side(incoming, options)
    options, cautions = reconcile(*sides, options)
    samples = _sample(*sides, options)
    drawn_share = len(samples[0]) / sides[0].rows if sides[0].rows else 1.0
    comparison = run(*samples, options, alpha=alpha, steps=steps, drawn_share=drawn_share)
    findings = cover_every_row(comparison, sides, samples, options)
    if sides[0].rows > len(samples[0]) or sides[1].rows > len(samples[1]):
        cautions.append(
            f"The models learned from {len(samples[0]):,} reference rows and "
            f"{len(samples[1]):,} incoming rows, drawn uniformly (max_rows)."
        )
    if options.key is None and not all(side.source.is_ordered for side in sides):
        cautions.append("A database keeps no row order. Give key= to join per-row results back.")
    return replace(findings, warnings=(*findings.warnings, *cautions))


def _open_side(table: Any, options: Options) -> Side:
    from shiftguard._sources.opening import as_source
    from shiftguard._sources.side import Side
    from shiftguard._sources.spark import SparkSide, SparkSource

    source = as_source(table)
    return (SparkSide if isinstance(source, SparkSource) else Side)(source, options.max_rows)


def _sample(reference: Side, incoming: Side, options: Options) -> tuple[pd.DataFrame, pd.DataFrame]:
    from shiftguard._sources.sampling import Lottery
    from shiftguard._table.cells import read_cells
    from shiftguard._table.schema import check_named_columns

    # A wrong name, or a cell past a limit, is refused before a pass over a large table.
    heads = [side.recipe(side.head) for side in (reference, incoming)]
    if all(len(head) for head in heads):
        check_named_columns(heads[0], heads[1], options)
    used = set(reference.columns) - set(options.ignore) | {options.key, options.group}
    used |= set(options.label_columns)

    def sample(side: Side, head: pd.DataFrame, role: str) -> pd.DataFrame:
        columns = tuple(name for name in side.columns if name in used)
        for name in columns:
            if head[name].dtype.kind == "O":
                read_cells(head[name])
        return side.sample(Lottery(options.max_rows, columns, f"{role} {options.seed}"))

    return sample(reference, heads[0], "reference"), sample(incoming, heads[1], "incoming")
