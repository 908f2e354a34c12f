"""The options of a comparison, declared and checked once, and the limits on its input."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from datetime import datetime, timedelta
from numbers import Integral
from typing import Any, Literal, get_args

from shiftguard._core.durations import parse_every
from shiftguard._core.errors import InputError
from shiftguard._core.results.labels import Metric
from shiftguard._core.results.verdict import Reason

#: With fewer rows than this on a side, the folds have nothing to learn from.
LEAST_ROWS = 20
MAX_COLUMNS = 5_000
MAX_CLASSES = 1_000
MAX_VECTOR_LENGTH = 16_384
MAX_CELL_CHARACTERS = 1_000_000

Form = Literal["column", "columns", "class columns", "word", "integer", "period"]


@dataclass(frozen=True)
class Option:
    """How an option is written and checked. The command line, GX and Airflow all read this."""

    form: Form
    default: Any
    help: str
    choices: tuple[str, ...] = ()
    #: The smallest value that an integer may have.
    least: int = 0

    @property
    def names_columns(self) -> bool:
        return self.form in ("column", "columns", "class columns")


def _option(form: Form, help: str, default: Any = None, **rules: Any) -> Any:
    return field(default=default, metadata={"option": Option(form, default, help, **rules)})


@dataclass(frozen=True, kw_only=True)
class Options:
    """`compare`'s options but the policy. Column names are held as text, however given."""

    target: str | None = _option("column", "the label; the incoming batch may lack it")
    prediction: str | None = _option("column", "your model's predictions")
    proba: Mapping[Any, str] | None = _option("class columns", "your model's chance of a class")
    ignore: tuple[str, ...] = _option("columns", "leave out", ())
    categorical: tuple[str, ...] = _option("columns", "numbers that are codes", ())
    group: str | None = _option("column", "rows that belong together, such as a customer or a day")
    key: str | None = _option("column", "identifies a row; written beside weights and flags")
    time: str | None = _option("column", "dates the rows, so that limits can be learned")
    segment: str | None = _option("column", "its values, such as countries, are each judged too")
    text: tuple[str, ...] = _option("columns", "prose, where that is not plain to see", ())
    sample_weight: str | None = _option("column", "weights that the rows already carry")
    every: str | int | timedelta | None = _option(
        "period", "the length of a batch, such as 7D or a number of rows (default: this one's)"
    )
    task: str | None = _option("word", "the task", choices=("classification", "regression"))
    metric: str | None = _option("word", "the model's metric", choices=get_args(Metric))
    assume: str | None = _option("word", "the kind of shift", choices=("covariate", "label"))
    classifier: Any = _option("word", "tells the batches apart: logistic or trees")
    max_rows: int = _option(
        "integer", "rows a side to learn from (default: 100000)", 100_000, least=100
    )
    n_jobs: int | None = _option("integer", "threads (default: the CPU limit)", least=1)
    seed: int = _option("integer", "(default: 0)", 0)
    #: An unfitted estimator or pipeline. Only Python can give this and `progress`.
    model: Any = None
    #: Called with a few words as each step starts.
    progress: Callable[[str], None] | None = None
    #: The start and end of the batch's period, where a gate knows them. They have a zone where
    #: the `time` column has one.
    span: tuple[datetime, datetime] | None = None
    #: {column: the time at which it changed for good}. Its past begins there.
    since: Mapping[str, datetime] = field(default_factory=dict)
    #: A gate's record of false alarms: the largest reason of each episode that was not rejected.
    #: With None, the checks look for such episodes in the reference.
    episodes: tuple[Reason, ...] | None = None

    def __post_init__(self) -> None:
        if self.n_jobs == -1:  # scikit-learn's way to ask for every CPU
            object.__setattr__(self, "n_jobs", None)
        for name, option in OPTIONS.items():
            object.__setattr__(self, name, _checked(name, option, getattr(self, name)))
        self._check_classifier()
        if self.every is not None and self.time is None:
            raise InputError("every= needs time=, the column that dates the rows.")

    @property
    def columns_by_option(self) -> dict[str, tuple[str, ...]]:
        """{option: the columns that it names}."""
        named = {name: getattr(self, name) for name, each in OPTIONS.items() if each.names_columns}
        return {
            name: _names(value.values() if isinstance(value, Mapping) else value)
            for name, value in named.items()
        }

    @property
    def columns(self) -> set[str]:
        """Every column that some option names."""
        return {column for columns in self.columns_by_option.values() for column in columns}

    def renamed(self, rename: Callable[[str], str]) -> Options:
        """These options, with each column that they name passed through `rename`."""
        changes: dict[str, Any] = {}
        for name, columns in self.columns_by_option.items():
            value = getattr(self, name)
            new = tuple(map(rename, columns))
            if isinstance(value, Mapping):
                changes[name] = dict(zip(value, new, strict=True))
            elif value is not None:
                changes[name] = new[0] if isinstance(value, str) else new
        return replace(self, **changes)

    @property
    def label_columns(self) -> tuple[str, ...]:
        """The target and the model's outputs, which are never features."""
        named = (self.target, self.prediction, *(self.proba or {}).values())
        return tuple(column for column in named if column is not None)

    def without_labels(self) -> Options:
        """For a reference that has no labels to learn from."""
        unset: dict[str, Any] = dict.fromkeys(
            ("target", "prediction", "proba", "model", "task", "metric", "assume")
        )
        return replace(self, ignore=(*self.ignore, *self.label_columns), **unset)

    def announce(self, step: str) -> None:
        if self.progress is not None:
            self.progress(step)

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


#: The options that can be written outside Python, by name.
OPTIONS: dict[str, Option] = {
    each.name: each.metadata["option"] for each in fields(Options) if each.metadata
}
#: Those that `compare` takes as arguments. Only a gate gives the others.
ARGUMENTS = (*OPTIONS, "model", "progress")


def _checked(name: str, option: Option, value: Any) -> Any:
    """The value in the form that `Options` holds."""
    if option.form == "columns":
        return _names(value)
    if value is None and option.default is None:
        return None
    if option.form == "column":
        if isinstance(value, list | set | dict):
            raise InputError(f"{name}={value!r} must name one column.")
        return str(value)
    if option.form == "class columns":
        if isinstance(value, str):  # Of two classes, the later one's column is enough.
            return {None: value}
        if not isinstance(value, Mapping) or not value:
            raise InputError(f"{name}={value!r} must be a column, or a mapping {{class: column}}.")
        return {label: str(column) for label, column in value.items()}
    if option.form == "integer":
        if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < option.least:
            raise InputError(f"{name}={value!r} must be a whole number of at least {option.least}.")
        return int(value)
    if option.form == "period":
        parse_every(value)
    if option.choices and value not in option.choices:
        raise InputError(f"{name}={value!r} is not one of: {', '.join(option.choices)}.")
    return value


def too_few_rows(reference_rows: float, incoming_rows: int, least: float) -> list[Reason]:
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
