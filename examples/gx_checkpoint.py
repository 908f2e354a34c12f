"""A saved Great Expectations Checkpoint that compares each month with the one before.

March is like February. In April an app appears that no earlier order came from.
"""

import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import great_expectations as gx
import numpy as np
import pandas as pd

import shiftguard.gx as sgx

random = np.random.default_rng(0)


def orders(month: int, channels: list[str]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "day": pd.Timestamp(2025, month, 1)
            + pd.to_timedelta(random.integers(0, 28, 1000), "D"),
            "amount": random.lognormal(3, 0.5, 1000).round(2),
            "channel": random.choice(channels, 1000),
        }
    )


def create_project(folder: Path) -> None:
    usual = ["web", "shop", "phone"]
    months = pd.concat([orders(2, usual), orders(3, usual), orders(4, [*usual, "app"])])
    with closing(sqlite3.connect(folder / "shop.db")) as database:
        months.to_sql("orders", database, index=False)

    context = gx.get_context(mode="file", project_root_dir=folder)
    shop = context.data_sources.add_sqlite("shop", connection_string=f"sqlite:///{folder}/shop.db")
    table = shop.add_table_asset("orders", table_name="orders")
    monthly = table.add_batch_definition_monthly("monthly", column="day")

    same = {"reference": {"previous": 1}, "ignore": ["day"]}  # Equal options share one comparison.
    expectations = [
        sgx.ExpectBatchToMatchReference(**same, severity="warning"),
        sgx.ExpectBatchToBeSupportedByReference(**same),
        sgx.ExpectBatchToPassShiftPolicy(**same),
    ]
    suite = context.suites.add(gx.ExpectationSuite("shift", expectations))
    definition = gx.ValidationDefinition(name="orders", data=monthly, suite=suite)
    context.validation_definitions.add(definition)
    context.checkpoints.add(gx.Checkpoint(name="monthly", validation_definitions=[definition]))


with tempfile.TemporaryDirectory() as project:
    create_project(Path(project))
    for name, month in (("March", 3), ("April", 4)):
        run = sgx.run_checkpoint(
            project, "monthly", batch_parameters={"year": 2025, "month": month}
        )
        print(f"{name} passed: {run.success}")
        print(run.to_text())
