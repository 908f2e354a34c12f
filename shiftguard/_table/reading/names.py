"""Match column names that differ only in how they were saved.

A name is respelt only where just one other fits it. Columns that differ only in case stay apart.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable

from shiftguard._core.options import Options
from shiftguard._sources.names import folded

_UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?|__index_level_\d+__")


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


def with_spelling(options: Options, columns: Collection[str]) -> Options:
    """The options, naming their columns as the tables do."""
    return options.renamed(lambda name: respelled([name], columns).get(name, name))
