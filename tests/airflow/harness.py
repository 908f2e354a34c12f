"""Runs DAGs in this process on Airflow 2.11 or 3, and reads back what Airflow stored."""

import json
import os
import traceback
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import count

import numpy as np
import pandas as pd
from airflow.utils.session import create_session
from sqlalchemy import text

from dags.churn_example.sdk import DAG
from shiftguard.airflow._sdk import BaseOperator, airflow_is

START = datetime(2025, 1, 1, tzinfo=UTC)
DAY = timedelta(days=1)
_numbers = count(1)


def new_dag(**settings):
    retries = {"retries": 1, "retry_delay": timedelta(0)}
    return DAG(
        f"case_{next(_numbers)}",
        start_date=START,
        **{"schedule": None, "default_args": retries, **settings},
    )


def table(seed, rows=600, *, tilt=0.0, new_share=0.0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "id": seed * 100_000 + np.arange(rows),
            "x": random.beta(2 + tilt, 2, rows),
            "z": random.uniform(size=rows),
            "shop": random.choice(["north", "south"], rows),
        }
    )
    frame.loc[random.random(rows) < new_share, "shop"] = "airport"
    return frame


def day(number, rows=150):
    """One day's rows, by its distance from START."""
    times = pd.date_range(START + number * DAY, periods=rows, freq=DAY / rows)
    return table(100 + number, rows).assign(at=times)


def days(first, stop):
    return pd.concat(map(day, range(first, stop)), ignore_index=True)


def stored(query, **values):
    with create_session() as session:
        # As tuples, since the text of a SQLAlchemy row cuts long values short.
        return [tuple(row) for row in session.execute(text(query), values)]


def register(dag):
    """Store the DAG as the DAG processor would."""
    empty = os.environ["AIRFLOW__CORE__DAGS_FOLDER"]
    if airflow_is(3):
        from airflow.dag_processing.bundles.manager import DagBundlesManager
        from airflow.dag_processing.dagbag import DagBag, sync_bag_to_db

        DagBundlesManager().sync_bundles_to_db()
        bag = DagBag(empty)
        bag.bag_dag(dag)
        dag.relative_fileloc = os.path.basename(dag.fileloc)  # noqa: PTH119
        sync_bag_to_db(bag, "dags-folder", None)
    else:
        from airflow.models import DagBag

        bag = DagBag(empty)
        bag.bag_dag(dag, root_dag=dag)
        bag.sync_to_db()
    assert not bag.import_errors


def run_dag(dag, *, day=None, **conf):
    errors = {}

    def note(context):
        error = "".join(traceback.format_exception(context["exception"]))
        errors[context["ti"].task_id] = error
        print(error)

    for each in dag.tasks:
        if isinstance(each, BaseOperator):
            each.on_failure_callback = [note, *(each.on_failure_callback or ())]
    register(dag)
    date = START + timedelta(days=next(_numbers) if day is None else day)
    when = {"logical_date": date, "run_after": date}
    if not airflow_is(3):
        when = {"execution_date": date}
    finished = dag.test(run_conf=conf, **when)
    state = getattr(finished.state, "value", finished.state)
    return Run(dag.dag_id, finished.run_id, state, errors)


@dataclass
class Run:
    dag_id: str
    run_id: str
    state: str
    #: {task: the traceback that failed it}
    errors: dict

    def rows(self, columns, source):
        query = f"SELECT {columns} FROM {source} WHERE dag_id = :dag AND run_id = :run"
        return stored(query, dag=self.dag_id, run=self.run_id)

    @property
    def states(self):
        return dict(self.rows("task_id, state", "task_instance"))

    @property
    def tries(self):
        return dict(self.rows("task_id, try_number", "task_instance"))

    @property
    def asset_events(self):
        source = "asset_event" if airflow_is(3) else "dataset_event"
        query = f"SELECT extra FROM {source} WHERE source_dag_id = :dag AND source_run_id = :run"
        return [json.loads(extra) for (extra,) in stored(query, dag=self.dag_id, run=self.run_id)]

    def xcom(self, task_id, key="return_value", map_index=-1):
        for *found, value in self.rows('task_id, "key", map_index, value', "xcom"):
            if found == [task_id, key, map_index]:
                # SQLite turns JSON that is a number into a number.
                return json.loads(value) if isinstance(value, str | bytes) else value
        return None
