"""Change every part of some kind in a result, wherever it lies."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import is_dataclass, replace
from typing import Any

#: These fields hold no results, and are kept as they are.
_KEPT_WHOLE = ("policy", "function")


def rewritten(result: Any, change: Callable[[Any], Any]) -> Any:
    """A copy in which `change` has replaced the result, and then each of its parts, to any depth.

    `change` gives back whatever it has no rule for. It is given dicts whole.
    """
    result = change(result)
    if isinstance(result, tuple):
        return tuple(rewritten(each, change) for each in result)
    if not is_dataclass(result):
        return result
    parts = {
        name: rewritten(part, change)
        for name, part in vars(result).items()
        if name not in _KEPT_WHOLE
    }
    return replace(result, **parts)  # type: ignore[type-var]
