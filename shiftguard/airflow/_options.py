"""Gives an operator every option of `compare`, from the one place that declares them."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, signature
from typing import Any

from shiftguard._core.options import ARGUMENTS, OPTIONS, Options
from shiftguard.airflow._locations import resolve
from shiftguard.airflow._templates import number, numbers

_DEFAULTS = {name: getattr(Options, name) for name in ARGUMENTS if name != "progress"}
#: Airflow stores a templated field with the DAG, so one that may hold an estimator is left out.
TEMPLATED = tuple(name for name in OPTIONS if name != "classifier")


def takes_options(init: Callable[..., None]) -> Callable[..., None]:
    """Make each option a keyword of an operator's `__init__`, and an attribute of the operator."""

    @wraps(init)
    def init_with_options(self: Any, **kwargs: Any) -> None:
        options = {name: kwargs.pop(name, default) for name, default in _DEFAULTS.items()}
        init(self, **kwargs)
        for name, value in options.items():
            setattr(self, name, value)

    # Airflow reads the signature to apply `default_args`, and to check `partial` and `expand`.
    *named, rest = signature(init).parameters.values()
    added = [Parameter(name, Parameter.KEYWORD_ONLY, default=d) for name, d in _DEFAULTS.items()]
    whole = signature(init).replace(parameters=[*named, *added, rest])
    init_with_options.__signature__ = whole  # type: ignore[attr-defined]
    return init_with_options


def options_of(operator: Any) -> dict[str, Any]:
    """The operator's options, once its templates are rendered, as `compare` takes them."""
    options = {name: getattr(operator, name) for name in _DEFAULTS}
    numeric = (name for name, option in OPTIONS.items() if option.form in ("integer", "period"))
    options |= {name: number(options[name]) for name in numeric}
    return options | {"policy": rendered_policy(operator.policy), "progress": operator.log.info}


def rendered_policy(policy: Any) -> Any:
    """A `Policy`, from one of its own, its templated limits, or a saved policy's location."""
    from shiftguard._compare.policy.policy import as_policy

    return as_policy(numbers(resolve(policy)) or None)
