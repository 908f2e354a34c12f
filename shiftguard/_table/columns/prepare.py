"""From two frames to one table, or to every reason why they cannot be compared.

Both frames are samples whose names and types have been settled. Every column is read even after one
has failed, so that a person sees all the reasons at once.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from shiftguard._core.options import LEAST_ROWS, Options, too_few_rows
from shiftguard._core.results.verdict import Reason
from shiftguard._core.threads import map_threads
from shiftguard._table.columns.align import Aligned, Context, align, align_role
from shiftguard._table.columns.binned import BinnedTable, build_table
from shiftguard._table.columns.schema import feature_names, missing_columns
from shiftguard._table.time.timing import Timing


@dataclass(frozen=True, eq=False)
class Prepared:
    """`table` is None where there are problems, or it was not asked for."""

    table: BinnedTable | None
    problems: list[Reason]
    left_out: dict[str, str]
    #: The left-out columns that look like ids or dates, and so may mark groups of rows.
    markers: list[str]
    #: Columns whose form changed. They block, but the table is still built.
    faults: list[Reason]
    #: How each column of either side was checked.
    checks: dict[str, str]
    #: Every column that both sides have. Empty where one has no rows.
    aligned: list[Aligned]
    #: Those that only the batch has.
    new_columns: list[str]


def prepare(
    reference: pd.DataFrame,
    incoming: pd.DataFrame,
    options: Options,
    threads: int,
    *,
    stray_cells: Mapping[str, str] | None = None,
    timing: Timing,
    has_table: bool = True,
) -> Prepared:
    """`stray_cells` gives a word among a column's incoming numbers, which the sample may lack."""
    problems = too_few_rows(len(reference), len(incoming), LEAST_ROWS)
    if len(incoming) or len(incoming.columns):
        problems += missing_columns(reference, incoming, options)
    past = timing.past
    slow, may_be_null = (past.slow, past.may_be_null) if past else ({}, [])
    context = Context(
        reference,
        incoming,
        options,
        stray_cells or {},
        slow,
        timing.recent_rows(),
        may_be_null,
        threads,
    )
    shared = set(reference) & set(incoming) if len(reference) and len(incoming) else set()
    shared -= set(options.ignore)
    names = sorted(shared & {*feature_names(reference, options), options.time})
    aligned = map_threads(partial(align, context=context), names, threads)
    if context.recent and not _has_features(aligned):  # The classifier needs something to look at.
        aligned = [align(name, replace(context, recent={})) for name in names]
    for name in sorted((shared & {options.group, options.key}) - set(names)):
        aligned.append(align_role(name, context))
    problems += [column.problem for column in aligned if column.problem]
    left_out = {column.name: column.left_out for column in aligned if column.left_out}
    new = [name for name in incoming if name not in reference and name not in options.ignore]
    left_out |= dict.fromkeys(new, "only in the incoming batch")
    if not problems and not _has_features(aligned):
        message = (
            "No column can be compared: each is ignored, constant, or an id or a timestamp. "
            "Add feature columns, or declare one categorical to have it compared."
        )
        problems.append(Reason("no_features", message, observed=0, limit=1))
    table = build_table(aligned, context) if has_table and not problems else None
    if table is not None and table.has_clusters:
        problems += _too_few_clusters(table, options)
    markers = [column.name for column in aligned if column.is_marker]
    faults = [column.fault for column in aligned if column.fault]
    checks = _checks(aligned, context)
    table = None if problems else table
    return Prepared(table, problems, left_out, markers, faults, checks, aligned, new)


def flaws_of_form(
    reference: pd.DataFrame, incoming: pd.DataFrame, options: Options, names: list[str]
) -> list[Reason]:
    """Of these ids and dates alone."""
    context = Context(reference, incoming, options, {}, {}, {}, names, 1)
    aligned = [
        (align_role if x == options.key else align)(x, context) for x in names if len(reference)
    ]
    return [column.fault for column in aligned if column.fault]


def _has_features(aligned: list[Aligned]) -> bool:
    return any(column.features and not column.left_out for column in aligned)


def _checks(aligned: list[Aligned], context: Context) -> dict[str, str]:
    """Each line overrides those above it."""
    reference, incoming, options = context.reference, context.incoming, context.options
    checks = dict.fromkeys([*reference, *incoming], "not at all: only in the incoming batch")
    checks |= dict.fromkeys(reference, "for being there")
    checks |= dict.fromkeys(options.ignore, "not at all: named in ignore")
    checks |= dict.fromkeys(options.label_columns, "as the model's output")
    for name, role in ((options.target, "the target"), (options.sample_weight, "row weights")):
        if name is not None:
            checks[name] = f"as {role}"
    return checks | {column.name: column.check for column in aligned}


def _too_few_clusters(table: BinnedTable, options: Options) -> list[Reason]:
    """So few groups that no difference between the sides could be told from one between groups."""
    shares = np.bincount(table.cluster_ids, table.is_incoming) / np.bincount(table.cluster_ids)
    reference, incoming = int((shares == 0).sum()), int((shares == 1).sum())
    if reference + incoming < len(shares) or min(reference, incoming) > 10:
        return []
    if math.comb(reference + incoming, min(reference, incoming)) >= 20_000:
        return []
    what = "distinct rows" if options.group is None else "groups"
    message = (
        f"The reference has {reference:,} {what} and the incoming batch {incoming:,}: too few to "
        "tell a shift from chance. Compare longer periods, or use smaller groups."
    )
    return [Reason("too_few_groups", message, observed=min(reference, incoming))]
