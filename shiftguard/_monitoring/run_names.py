"""What a run is called on a timeline."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from datetime import datetime

from shiftguard._gate.ledger import Run


def labels(runs: Sequence[Run]) -> list[str]:
    """Each run's time, and its id where runs share a minute."""
    times = [short_time(run.time) for run in runs]
    shared = {time for time, count in Counter(times).items() if count > 1}
    return [f"{t} {run.run_id}" if t in shared else t for run, t in zip(runs, times, strict=True)]


def short_time(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M}".removesuffix(" 00:00")
