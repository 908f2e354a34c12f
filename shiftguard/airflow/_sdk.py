"""The names that we take from Airflow, wherever the installed version keeps them.

The common-compat provider does the same, but only in releases newer than the one that Airflow
3.0's constraints pin. Each name loads on first use, so this module imports without Airflow.
"""

from __future__ import annotations

from functools import cache
from importlib import import_module
from importlib.metadata import version
from typing import Any

_EXCEPTIONS = """
    AirflowException AirflowFailException AirflowNotFoundException AirflowSkipException
    AirflowTaskTimeout
"""
#: {name: {first Airflow version: where it is from then on}}, newest first.
_HOMES: dict[str, dict[tuple[int, ...], str]] = {
    **dict.fromkeys(_EXCEPTIONS.split(), {(3, 2): "sdk.exceptions", (2,): "exceptions"}),  # noqa: RUF024
    "AirflowPlugin": {(3, 2): "sdk.plugins_manager", (2,): "plugins_manager"},
    "Asset": {(3,): "sdk", (2,): "datasets:Dataset"},
    "BaseBranchOperator": {
        (3, 2): "sdk.bases.branch",
        (3,): "providers.standard.operators.branch",
        (2,): "operators.branch",
    },
    "BaseHook": {(3, 1): "sdk", (2,): "hooks.base"},
    "BaseOperator": {(3,): "sdk", (2,): "models.baseoperator"},
    "BaseOperatorLink": {(3,): "sdk", (2,): "models.baseoperatorlink"},
    "DecoratedOperator": {(3,): "sdk.bases.decorator", (2,): "decorators.base"},
    "ObjectStoragePath": {(3,): "sdk", (2,): "io.path"},
    "Stats": {(3, 2): "sdk.observability.stats", (2,): "stats"},
    "XCom": {(3,): "sdk.execution_time.xcom", (2,): "models.xcom"},
    "conf": {(3, 2): "sdk.configuration", (2,): "configuration"},
    "determine_kwargs": {(3, 2): "sdk.bases.decorator", (2,): "utils.operator_helpers"},
    "mask_secret": {
        (3, 1): "sdk.log",
        (3,): "sdk.execution_time.secrets_masker",
        (2,): "utils.log.secrets_masker",
    },
    "task_decorator_factory": {(3,): "sdk.bases.decorator", (2,): "decorators.base"},
}


@cache
def airflow_is(*least: int) -> bool:
    """Whether the installed Airflow is this version or later, as in `airflow_is(3, 1)`."""
    return tuple(int(part) for part in version("apache-airflow").split(".")[:2]) >= least


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = next(home for since, home in _HOMES[name].items() if airflow_is(*since))
    module, _, old_name = home.partition(":")
    return getattr(import_module(f"airflow.{module}"), old_name or name)
