"""Compare two tables wherever they live."""

from __future__ import annotations

from typing import Any

from shiftguard._compare import ALL_STEPS, run
from shiftguard._options import Options
from shiftguard._results import Findings
from shiftguard._sources import read_frame


def compare_sources(
    reference: Any, incoming: Any, options: Options, *, alpha: float, steps: Any = ALL_STEPS
) -> Findings:
    frames = read_frame(reference), read_frame(incoming)
    return run(*frames, options, alpha=alpha, steps=steps).findings
