"""Runs Evidently's text drift, or shiftguard, on pairs of Parquet files with a `text` column.

Takes the tool's name as its argument, and on standard input a JSON list of pairs of files. Each
tool is imported only when asked for, since they live in different environments.
"""

from __future__ import annotations

import json
import re
import sys
import time
import warnings
from pathlib import Path

import pandas as pd


def evidently(reference: pd.DataFrame, incoming: pd.DataFrame) -> float:
    """The AUC of its classifier. Its other method has the same AUC and a slower threshold."""
    from evidently import DataDefinition, Dataset, Report
    from evidently.metrics import ValueDrift

    definition = DataDefinition(text_columns=["text"])
    current, before = (Dataset.from_pandas(frame, definition) for frame in (incoming, reference))
    report = Report([ValueDrift(column="text", method="abs_text_content_drift")])
    return float(report.run(current, before).dict()["metrics"][0]["value"])


def shiftguard(reference: pd.DataFrame, incoming: pd.DataFrame) -> float:
    import shiftguard as sg

    return sg.compare(reference, incoming, n_jobs=1).shift.auc.value


def main() -> None:
    warnings.simplefilter("ignore")
    tool, answers = globals()[sys.argv[1]], []
    for files in json.load(sys.stdin):
        frames = [pd.read_parquet(file) for file in files]
        started = time.process_time()
        auc = tool(*frames)
        peak = re.findall(r"VmHWM:\s+(\d+) kB", Path("/proc/self/status").read_text())[0]
        seconds = time.process_time() - started
        answers.append({"auc": auc, "bytes": 1024 * int(peak), "cpu_seconds": seconds})
    print(json.dumps(answers))


if __name__ == "__main__":
    main()
