"""Match column names that differ only in how they were saved."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

from shiftguard._options import Options

_UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?|__index_level_\d+__")


def folded(name: object) -> str:
    return unicodedata.normalize("NFKC", str(name)).strip(" \t\ufeff").casefold()


def is_unnamed(name: str) -> bool:
    """A saved row index or a stray separator leaves such a column."""
    return _UNNAMED.fullmatch(name) is not None


def respelled(names: Iterable[str], known: Collection[str]) -> dict[str, str]:
    """{name: its known spelling}, for the names that have exactly one and are not known."""
    given = set(names)
    strangers = given - set(known)
    free = [name for name in known if name not in given]
    counts = Counter(map(folded, [*free, *strangers]))
    spelling = {folded(name): name for name in free}
    return {
        name: spelling[folded(name)]
        for name in strangers
        if folded(name) in spelling and counts[folded(name)] == 2
    }


def named_columns(options: Options) -> set[str]:
    named = {*options.label_columns, *options.ignore, *options.categorical}
    return named | {name for name in (options.group, options.key) if name is not None}


def with_spelling(options: Options, columns: Collection[str]) -> Options:
    """The options, naming their columns as the tables do."""

    def spelt(name: str) -> str:
        return respelled([name], columns).get(name, name) if name not in columns else name

    changes: dict[str, Any] = {
        role: spelt(name)
        for role in ("target", "prediction", "group", "key")
        if (name := getattr(options, role)) is not None
    }
    for role in ("ignore", "categorical"):
        changes[role] = tuple(map(spelt, getattr(options, role)))
    if options.proba:
        changes["proba"] = {label: spelt(name) for label, name in options.proba.items()}
    return replace(options, **changes)
