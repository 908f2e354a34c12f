"""The options of a comparison, checked once, and the limits on its input."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, get_args

from shiftguard._errors import InputError
from shiftguard._results import Metric, Reason

#: With fewer rows than this on a side, the folds have nothing to learn from.
LEAST_ROWS = 20
MAX_COLUMNS = 5_000
MAX_CLASSES = 1_000
MAX_VECTOR_LENGTH = 16_384
MAX_CELL_CHARACTERS = 1_000_000

_CHOICES = {
    "task": ("classification", "regression"),
    "metric": get_args(Metric),
    "assume": ("covariate", "label"),
}
_ROLES = ("target", "prediction", "group", "key")


@dataclass(frozen=True, kw_only=True)
class Options:
    """`compare`'s options but the policy. Column names are held as text, however given."""

    target: str | None = None
    prediction: str | None = None
    proba: Mapping[Any, str] | None = None
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    group: str | None = None
    key: str | None = None
    task: str | None = None
    metric: str | None = None
    assume: str | None = None
    classifier: Any = None
    max_rows: int = 100_000
    n_jobs: int | None = None
    seed: int = 0
    #: Called with a few words as each step starts.
    progress: Callable[[str], None] | None = None

    def __post_init__(self) -> None:
        for name in _ROLES:
            column = getattr(self, name)
            if isinstance(column, list | set | dict):
                raise InputError(f"{name}={column!r} must name one column.")
            self._set(name, None if column is None else str(column))
        for name in ("ignore", "categorical"):
            self._set(name, _names(getattr(self, name)))
        if self.proba is not None:
            if not isinstance(self.proba, Mapping) or not self.proba:
                raise InputError(f"proba={self.proba!r} must be a mapping {{class: column}}.")
            self._set("proba", {label: str(column) for label, column in self.proba.items()})
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) is not None and value not in choices:
                raise InputError(f"{name}={value!r} is not one of: {', '.join(choices)}.")
        self._require_integer("max_rows", 100)
        self._require_integer("seed", 0)
        if self.n_jobs not in (None, -1):
            self._require_integer("n_jobs", 1)
        self._check_classifier()

    @property
    def label_columns(self) -> tuple[str, ...]:
        """The target and the model's outputs, which are never features."""
        named = (self.target, self.prediction, *(self.proba or {}).values())
        return tuple(column for column in named if column is not None)

    def announce(self, step: str) -> None:
        if self.progress is not None:
            self.progress(step)

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    def _require_integer(self, name: str, least: int) -> None:
        value = getattr(self, name)
        if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
            raise InputError(f"{name}={value!r} must be a whole number of at least {least}.")
        self._set(name, int(value))

    def _check_classifier(self) -> None:
        chosen = self.classifier
        if chosen is None or (isinstance(chosen, str) and chosen in ("logistic", "trees")):
            return
        scores = hasattr(chosen, "predict_proba") or hasattr(chosen, "decision_function")
        if isinstance(chosen, type) or not (scores and hasattr(chosen, "fit")):
            raise InputError(
                f"classifier={chosen!r} must be 'logistic', 'trees', or an instance of a "
                "scikit-learn classifier with predict_proba or decision_function."
            )


def too_few_rows(reference_rows: int, incoming_rows: int, least: float) -> list[Reason]:
    return [
        Reason(
            "too_few_rows",
            f"The {side} has {rows:,} row{'s' * (rows != 1)}; at least {least:,.0f} are needed.",
            observed=rows,
            limit=least,
        )
        for side, rows in (("reference", reference_rows), ("incoming batch", incoming_rows))
        if rows < least
    ]


def _names(columns: object) -> tuple[str, ...]:
    if columns is None:
        return ()
    if isinstance(columns, str) or not isinstance(columns, Iterable):
        return (str(columns),)
    return tuple(str(column) for column in columns)
