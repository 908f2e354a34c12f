"""Reads values back from the text that Jinja makes of them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


def given(text: Any) -> str | None:
    """A templated text, or None. An unset value renders as "", or as Python or JSON spells it."""
    stripped = "" if text is None else str(text).strip()
    return None if stripped.lower() in ("", "none", "null", "false") else stripped


def number(value: Any) -> Any:
    """A templated number, which Jinja hands over as text. Anything else is left as it is."""
    if isinstance(value, str):
        if given(value) is None:
            return None
        for kind in (int, float):
            try:
                return kind(value)
            except ValueError:
                continue
    return value


def numbers(limits: Any) -> Any:
    """A policy's dict with each templated limit as a number. Any other policy is left as it is."""
    if not isinstance(limits, Mapping):
        return limits
    return {name: numbers(number(limit)) for name, limit in limits.items()}
