"""Make a saved suite refuse to open in a process that has not imported `shiftguard.gx`.

GX drops expectations of unknown type with a log line, so the Checkpoint passes, and the next
`save()` erases them. It does raise on a known type with an unknown argument. So a suite that holds
our expectations is stored with one such entry, whose argument is the advice, and we take that
entry out again as the suite is built. GX has no hook for either step, so two methods are wrapped;
both leave every other suite as it is.
"""

from __future__ import annotations

import json
from functools import wraps
from typing import Any

from great_expectations import ExpectationSuite
from great_expectations.data_context.store import ExpectationsStore

from shiftguard.gx._base import ReferenceExpectation

# Saved suites hold this text, so it can never change.
_ADVICE = "This suite holds shiftguard expectations. Run `import shiftguard.gx` before opening it"
_GUARD = {"type": "expect_table_row_count_to_be_between", "kwargs": {"min_value": 0, _ADVICE: 1}}


def is_guard(expectation: Any) -> bool:
    """Whether a stored entry, as a dict or as GX's configuration object, is the guard."""
    if isinstance(expectation, dict):
        return _ADVICE in expectation.get("kwargs", ())
    return _ADVICE in getattr(expectation, "kwargs", ())


def guard_saved_suites() -> None:
    build, serialize = ExpectationSuite.__init__, ExpectationsStore.serialize

    @wraps(build)
    def build_without_guard(
        self: Any, name: Any = None, expectations: Any = None, *args: Any, **kwargs: Any
    ) -> None:
        wanted = [each for each in expectations or () if not is_guard(each)]
        build(self, name, wanted, *args, **kwargs)

    @wraps(serialize)
    def serialize_with_guard(self: Any, value: Any) -> Any:
        stored = serialize(self, value)
        is_ours = (isinstance(each, ReferenceExpectation) for each in value["expectations"])
        if self.cloud_mode or not any(is_ours):
            return stored
        suite = json.loads(stored)
        # First, so that its error comes before GX logs one for each unknown type.
        suite["expectations"].insert(0, _GUARD)
        return json.dumps(suite, indent=2, sort_keys=True)

    ExpectationSuite.__init__ = build_without_guard  # type: ignore[method-assign]
    ExpectationsStore.serialize = serialize_with_guard  # type: ignore[method-assign]
