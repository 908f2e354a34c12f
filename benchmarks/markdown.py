"""The shape that every section of the results shares."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from inspect import cleandoc


def section(title: str, method: str, *parts: str) -> str:
    return "\n\n".join([f"# {title}", cleandoc(method), *parts]) + "\n"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def met(holds: object) -> str:
    return "met" if holds else "**missed**"
