"""The tools that users would pick instead, each in an environment of its own.

Their pins conflict with one another and with ours, so a peer runs in a child process: cases go
to it as Parquet files, and `peer_worker.py` answers with one JSON file each. Answers are kept
under the cache folder, keyed by the case's content, so a second run costs no peer time.
"""

from __future__ import annotations

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

CACHE = Path(
    os.environ.get("SHIFTGUARD_BENCHMARK_CACHE", Path.home() / ".cache" / "shiftguard-benchmarks")
)
REQUIREMENTS = {
    "evidently": ("evidently==0.7.23", "pandas<3"),
    "nannyml": ("nannyml==0.13.1", "statsmodels", "pandas<3"),
    "deepchecks": (
        "deepchecks==0.19.1",
        "setuptools<80",
        "numpy<2",
        "pandas<2.3",
        "scikit-learn<1.6",
        "category-encoders<2.7",
        "plotly<6",
        "pyarrow<21",
    ),
    "alibi": ("alibi-detect==0.13.0", "pyarrow<21"),
    "skada": ("skada==0.6.0", "pandas", "pyarrow"),
    "quapy": ("quapy==0.2.3", "pyarrow"),
}
#: "bonferroni" is no product but the baseline that anyone can write: one test per column.
DETECTORS = ("alibi", "bonferroni", "deepchecks", "evidently", "nannyml")
NAMES = {
    "alibi": "Alibi Detect",
    "bonferroni": "a test per column, Bonferroni",
    "deepchecks": "Deepchecks",
    "evidently": "Evidently",
    "nannyml": "NannyML",
}
Pair = tuple[pd.DataFrame, pd.DataFrame]

_WORKER = Path(__file__).with_name("peer_worker.py")
_PYTHON = "3.11"
_NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "EVIDENTLY_DISABLE_TELEMETRY": "1",
    "NML_DISABLE_USAGE_LOGGING": "1",
    "DISABLE_DEEPCHECKS_ANONYMOUS_TELEMETRY": "true",
    "DISABLE_LATEST_VERSION_CHECK": "true",
}
# LightGBM, in NannyML, sets its own thread count, which only OMP_THREAD_LIMIT caps.
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OMP_THREAD_LIMIT",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "LOKY_MAX_CPU_COUNT",
)


@dataclass(frozen=True)
class Detection:
    #: The peer's verdict with its defaults.
    alarm: bool
    #: What the peer holds against its threshold; larger means more shift.
    score: float
    #: From frames in memory to the verdict.
    seconds: float
    cpu_seconds: float


def detect(
    peer: str, pairs: Iterable[Pair], *, threads: int | None = 1, cached: bool = True
) -> list[Detection]:
    """Run a detector on each (reference, incoming). The first also pays for the imports."""
    return [Detection(**answer) for answer in ask(peer, pairs, threads=threads, cached=cached)]


def ask(
    peer: str, pairs: Iterable[Pair], *, threads: int | None = 1, cached: bool = True
) -> list[dict[str, Any]]:
    """The worker's answer for each pair, all from one process."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = (CACHE if cached else Path(scratch)) / "answers" / peer
        folder.mkdir(parents=True, exist_ok=True)
        answers, jobs = [], []
        for number, pair in enumerate(pairs):
            answer = folder / f"{_fingerprint(peer, pair) if cached else number}.json"
            answers.append(answer)
            if not answer.exists():
                files = [f"{scratch}/{number}-{side}.parquet" for side in (0, 1)]
                for frame, file in zip(pair, files, strict=True):
                    table = pa.Table.from_pandas(frame, preserve_index=False)
                    # Without our pandas' metadata, the peer's pandas picks its own usual dtypes.
                    pq.write_table(table.replace_schema_metadata(), file)
                jobs.append([*files, str(answer)])
        if jobs:
            python = sys.executable if peer == "bonferroni" else python_of(peer)
            subprocess.run(
                [python, "-P", _WORKER, peer],
                input=json.dumps(jobs).encode(),
                env=environment(threads),
                stdout=subprocess.DEVNULL,
                check=True,
            )
        return [json.loads(answer.read_bytes()) for answer in answers]


def _fingerprint(peer: str, pair: Pair) -> str:
    digest = hashlib.sha256(repr(REQUIREMENTS.get(peer)).encode())
    for frame in pair:
        digest.update(repr((list(frame), len(frame))).encode())
        digest.update(pd.util.hash_pandas_object(frame, index=False).to_numpy().tobytes())
    return digest.hexdigest()[:32]


def python_of(peer: str) -> Path:
    """The interpreter of the peer's environment, which uv builds on first use."""
    requirements = REQUIREMENTS[peer]
    pins = hashlib.sha256(" ".join(requirements).encode()).hexdigest()[:8]
    home = CACHE / "environments" / f"{peer}-{pins}"
    python = home / "bin" / "python"
    if not (home / "complete").exists():
        print(f"Building the environment for {peer} in {home}", file=sys.stderr)
        subprocess.run(["uv", "venv", "-q", "--allow-existing", "-p", _PYTHON, home], check=True)
        subprocess.run(["uv", "pip", "install", "-q", "-p", python, *requirements], check=True)
        (home / "complete").touch()
    return python


def environment(threads: int | None = 1) -> dict[str, str]:
    """Variables for a peer's process: no telemetry, and `threads` threads (None for all)."""
    inherited = {name: value for name, value in os.environ.items() if name not in _THREAD_VARIABLES}
    limits = {} if threads is None else dict.fromkeys(_THREAD_VARIABLES, str(threads))
    return inherited | limits | _NO_TELEMETRY
