"""The Airflow provider, for Airflow 2.11 and 3. Importing it loads no numerical library."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shiftguard.airflow._batch_check import run_check as run_check
    from shiftguard.airflow._checkpoint import CheckpointOperator as CheckpointOperator
    from shiftguard.airflow._downstream import training_rows as training_rows
    from shiftguard.airflow._locations import SqlTable as SqlTable
    from shiftguard.airflow._operators import ImportanceWeightsOperator as ImportanceWeightsOperator
    from shiftguard.airflow._operators import LabelPriorsOperator as LabelPriorsOperator
    from shiftguard.airflow._operators import ShiftBranchOperator as ShiftBranchOperator
    from shiftguard.airflow._operators import ShiftCheckOperator as ShiftCheckOperator
    from shiftguard.airflow._promotion import PromoteBatchOperator as PromoteBatchOperator

# Names load on first use: Airflow imports this package to find the provider while it is
# itself only half imported.
_HOME = {
    "CheckpointOperator": "_checkpoint",
    "ImportanceWeightsOperator": "_operators",
    "LabelPriorsOperator": "_operators",
    "PromoteBatchOperator": "_promotion",
    "ShiftBranchOperator": "_operators",
    "ShiftCheckOperator": "_operators",
    "SqlTable": "_locations",
    "run_check": "_batch_check",
    "training_rows": "_downstream",
}

__all__ = sorted(_HOME)


def __getattr__(name: str) -> Any:
    if name not in _HOME:
        raise AttributeError(f"module 'shiftguard.airflow' has no attribute {name!r}")
    if name.endswith("Operator") and find_spec("airflow") is None:
        raise ImportError(
            "shiftguard.airflow needs Apache Airflow. Install shiftguard with its `airflow` "
            "extra: pip install '.[airflow]' in its checkout."
        )
    return getattr(import_module(f"shiftguard.airflow.{_HOME[name]}"), name)
