"""Which columns a comparison needs, and which of them are features.

A wrong name in an option is the caller's mistake, and raises. A column that the batch lacks is the
batch's fault, and blocks.
"""

from __future__ import annotations

from difflib import get_close_matches

import pandas as pd

from shiftguard._core.errors import InputError
from shiftguard._core.options import Options
from shiftguard._core.phrases import listed
from shiftguard._core.results.verdict import Reason


def check_named_columns(reference: pd.DataFrame, incoming: pd.DataFrame, options: Options) -> None:
    both = sorted(set(options.text) & set(options.categorical))
    if both:
        raise InputError(f"text= and categorical= both name {listed(both)}. Keep one of them.")
    for option, names in options.columns_by_option.items():
        for name in names:
            if name not in reference.columns and not (option == "ignore" and name in incoming):
                by_lower = {column.lower(): column for column in reference.columns}
                close = get_close_matches(name.lower(), by_lower, n=1)
                fix = (
                    f"Did you mean {by_lower[close[0]]!r}?"
                    if close
                    else f"Its columns are {listed(reference.columns, most=12)}."
                )
                raise InputError(f"{option}={name!r} is not a column of the reference. {fix}")
    keys = [side[options.key].dropna()[:1] for side in (reference, incoming) if options.key in side]
    if not all(pd.api.types.is_hashable(cell) for key in keys for cell in key):
        raise InputError(
            f"key={options.key!r} holds records or lists. Give a column of ids, as numbers or text."
        )


def feature_names(reference: pd.DataFrame, options: Options) -> list[str]:
    """Sorted, so that the order of columns never matters."""
    roles = (options.group, options.key, options.time, options.sample_weight)
    excluded = {*options.ignore, *options.label_columns, *roles}
    return sorted(name for name in reference.columns if name not in excluded)


def missing_columns(
    reference: pd.DataFrame, incoming: pd.DataFrame, options: Options
) -> list[Reason]:
    needed = [*feature_names(reference, options), options.group, options.key]
    missing = [name for name in needed if name is not None and name not in incoming.columns]
    if not missing:
        return []
    extra = [name for name in incoming.columns if name not in reference.columns]
    message = f"The incoming batch lacks {listed(missing)}."
    if extra:
        message += f" It has {listed(extra)}, which the reference lacks: was a column renamed?"
    return [Reason("missing_column", message, observed=len(missing), columns=tuple(missing))]
