"""One comparison on Spark, in a driver of its own. Prints its peak memory and the CPU used."""

import json
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow.dataset

import shiftguard as sg
from tests.services import running_spark

_PARTITION_ROWS = 2_500_000


def peak_memory(pid: object) -> int:
    return 1024 * int(re.search(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())[1])


def cpu_seconds() -> float:
    """Of the driver, the executors and their workers, with those that have ended."""
    driver = psutil.Process()
    return sum(sum(each.cpu_times()[:4]) for each in (driver, *driver.children(recursive=True)))


def main(rows: int) -> None:
    x, y = np.random.default_rng(0).normal(size=(2, 100_000))
    batch = pd.DataFrame({"id": np.arange(len(x)), "x": x + 0.4, "y": y})
    with running_spark() as spark, tempfile.TemporaryDirectory() as folder:
        numbers = spark.range(rows, numPartitions=max(2, rows // _PARTITION_ROWS))
        reference = numbers.selectExpr("id", "randn(1000) AS x", "randn(2000) AS y")
        places = sg.compare(reference, batch, key="id").save(folder, parts=True)
        figures = {
            "Python": peak_memory("self"),
            "JVM": peak_memory(spark._jvm.ProcessHandle.current().pid()),
            "cpu": cpu_seconds(),
            "written": pyarrow.dataset.dataset(places["weights"]).count_rows(),
        }
    print(json.dumps(figures))


if __name__ == "__main__":
    main(int(sys.argv[1]))
