"""Generated customers and a churn model for the example DAGs. Replace both with your own.

DAG files are parsed over and over, so they import `customers` and `model` inside their tasks.
"""

import os
from datetime import timedelta
from pathlib import Path

WORK = Path(os.environ.get("AIRFLOW_HOME", "~/airflow")).expanduser().absolute() / "churn"
REFERENCE = str(WORK / "reference.parquet")
#: The same kind of customers, dated: a year of weekly sign-ups.
LAST_YEAR = str(WORK / "last_year.parquet")
#: A table that grows by a file a week.
SIGNUPS = str(WORK / "signups")
REPORTS = str(WORK / "reports")
RETRIES = {"retries": 2, "retry_delay": timedelta(seconds=30)}

SCENARIOS = {
    "steady": "Customers like those of the reference",
    "older": "More older customers",
    "more_churn": "More customers who leave",
    "changed": "Big spenders now stay, where they used to leave",
    "new_plan": "Customers on a plan that the reference lacks",
}
