"""Expectations that compare a Great Expectations batch with a reference.

Importing this module registers them, and lets GX open the saved suites that hold them.
"""

from importlib.util import find_spec

if find_spec("great_expectations") is None:
    raise ImportError(
        "shiftguard.gx needs Great Expectations. In shiftguard's checkout, run: pip install '.[gx]'"
    )

from shiftguard.gx._expectations import (
    ExpectBatchToBeSupportedByReference,
    ExpectBatchToMatchReference,
    ExpectBatchToPassShiftPolicy,
    ExpectLabelPriorsToMatchReference,
)
from shiftguard.gx._guard import guard_saved_suites as _guard_saved_suites
from shiftguard.gx._runner import CheckpointRun, run_checkpoint

_guard_saved_suites()

__all__ = [
    "CheckpointRun",
    "ExpectBatchToBeSupportedByReference",
    "ExpectBatchToMatchReference",
    "ExpectBatchToPassShiftPolicy",
    "ExpectLabelPriorsToMatchReference",
    "run_checkpoint",
]
