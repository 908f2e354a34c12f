import atexit
import os
import shutil
import tempfile
from importlib.util import find_spec

import pytest

if find_spec("airflow") is None:
    collect_ignore_glob = ["test_*.py"]

# Airflow reads these when it is first imported, which is while the tests are collected.
HOME = tempfile.mkdtemp(prefix="shiftguard-airflow-")
atexit.register(shutil.rmtree, HOME, ignore_errors=True)
os.makedirs(f"{HOME}/dags")  # noqa: PTH103
os.environ.update(
    AIRFLOW_HOME=HOME,
    AIRFLOW_CONFIG=f"{HOME}/airflow.cfg",
    AIRFLOW__CORE__DAGS_FOLDER=f"{HOME}/dags",
    AIRFLOW__CORE__LOAD_EXAMPLES="False",
    AIRFLOW__DATABASE__SQL_ALCHEMY_CONN=f"sqlite:///{HOME}/airflow.db",
    AWS_EC2_METADATA_DISABLED="true",
)


@pytest.fixture(scope="session")
def run():
    """Runs a DAG with `dag.test()`. All runs share this process and one migrated database."""
    from airflow.utils.db import initdb

    from tests.airflow.harness import run_dag

    initdb()
    return run_dag


@pytest.fixture
def logged(capfd, caplog):
    """Returns the tasks' log so far. Airflow 3 prints it, and Airflow 2 hands it to `logging`."""
    return lambda: "".join((*capfd.readouterr(), caplog.text))
