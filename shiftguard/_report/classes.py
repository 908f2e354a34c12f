"""The order in which a report lists a target's classes, and the names that it gives them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from shiftguard._core.results.labels import Label, Priors

#: The fields of `Priors` that have a figure for each class.
BY_CLASS = ("reference", "incoming", "class_weight")


def classes_of(priors: Priors) -> list[Label]:
    return list({**priors.reference, **priors.incoming, **priors.class_weight})


def classes_by_change(priors: Priors) -> list[Label]:
    """The classes, from the one whose share moved most."""

    def change(label: Label) -> float:
        incoming = priors.incoming[label].value if label in priors.incoming else 0.0
        return abs(incoming - priors.reference.get(label, 0.0))

    return sorted(classes_of(priors), key=change, reverse=True)


def classes_to_show(priors: Priors, room: int, *, are_ranges: bool) -> list[Label]:
    """The ranges of a continuous target read best in their own order, if all of them fit."""
    labels = classes_of(priors)
    return labels if are_ranges and len(labels) <= room else classes_by_change(priors)


def for_classes(priors: Priors, names: Mapping[Label, Label]) -> Priors:
    """The priors of just the classes in `names`, each under the name that it has there."""
    by_class: dict[str, Any] = {
        field: {names[y]: figure for y, figure in getattr(priors, field).items() if y in names}
        for field in BY_CLASS
    }
    return replace(priors, **by_class)
