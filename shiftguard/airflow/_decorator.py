"""`@task.shift_check`: a `ShiftCheckOperator` whose batch or table is a function's result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from shiftguard._core.errors import InputError
from shiftguard.airflow._operators import ShiftCheckOperator
from shiftguard.airflow._sdk import (
    DecoratedOperator,
    determine_kwargs,
    task_decorator_factory,
)


class DecoratedShiftCheck(DecoratedOperator, ShiftCheckOperator):
    custom_operator_name = "@task.shift_check"
    template_fields: Sequence[str] = (
        *DecoratedOperator.template_fields,
        *(name for name in ShiftCheckOperator.template_fields if name not in ("incoming", "table")),
    )
    _has_function = True

    def __init__(self, *, python_callable: Callable[..., Any], **kwargs: Any) -> None:
        kwargs["incoming"] = kwargs["table"] = None
        super().__init__(python_callable=python_callable, **kwargs)

    def _rows(self, context: Any) -> Any:
        named = determine_kwargs(self.python_callable, self.op_args, {**context, **self.op_kwargs})
        batch = self.python_callable(*self.op_args, **named)
        if batch is None:
            raise InputError(f"The function of {self.task_id} must return the rows to check.")
        return batch


def shift_check(python_callable: Callable[..., Any] | None = None, **kwargs: Any) -> Any:
    """Check the frame or table that the function returns. Takes `ShiftCheckOperator`'s options."""
    return task_decorator_factory(
        python_callable=python_callable,
        decorated_operator_class=DecoratedShiftCheck,
        **{"multiple_outputs": False, **kwargs},
    )
