import html
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest

import shiftguard as sg
from shiftguard.airflow import ShiftCheckOperator
from shiftguard.airflow._link import ReportLink
from shiftguard.airflow._locations import in_storage
from shiftguard.airflow._sdk import airflow_is
from tests.airflow.harness import new_dag, table

DAGS = Path(__file__).parents[2] / "dags"

PARSE = """
import runpy, sys, pathlib
from dags.churn_example.sdk import DAG, task

before = set(sys.modules)
from shiftguard.airflow import *
task.shift_check
for path in pathlib.Path(sys.argv[1]).glob("*.py"):
    runpy.run_path(str(path))
print(*sorted({name.partition(".")[0] for name in set(sys.modules) - before}))
"""


def test_parsing_the_dags_imports_no_numerical_library():
    parsed = subprocess.run(
        [sys.executable, "-c", PARSE, DAGS],
        cwd=DAGS.parent,
        check=True,
        stdout=subprocess.PIPE,
        text=True,
    )
    loaded = set(parsed.stdout.splitlines()[-1].split())
    assert {"shiftguard", "churn_example"} <= loaded
    assert not loaded & {"numpy", "pandas", "pyarrow", "scipy", "sklearn", "great_expectations"}


def test_airflow_finds_the_provider_with_its_link_and_plugin():
    from airflow.plugins_manager import get_plugin_info
    from airflow.providers_manager import ProvidersManager

    manager = ProvidersManager()
    assert manager.providers["shiftguard"].version == sg.__version__
    assert "shiftguard.airflow._link.ReportLink" in manager.extra_links_class_names
    assert "shiftguard" in [plugin["name"] for plugin in get_plugin_info()]


def test_the_link_keeps_the_servers_path_and_the_whole_run_id(monkeypatch):
    section = "API" if airflow_is(3) else "WEBSERVER"
    monkeypatch.setenv(f"AIRFLOW__{section}__BASE_URL", "https://example.invalid/team/")
    task = SimpleNamespace(dag_id="d", run_id="a+b&c", task_id="t", map_index=None, try_number=1)
    link = urlsplit(ReportLink().get_link(None, ti_key=task))
    assert (link.netloc, link.path) == ("", "/team/shiftguard/report")
    assert parse_qs(link.query)["run_id"] == ["a+b&c"]


@pytest.mark.parametrize("folder", ["memory://reports", "simplecache::memory://a", "/reports#"])
def test_the_web_server_reads_reports_only_from_storage(folder):
    with pytest.raises(sg.InputError, match="neither a path nor on object storage"):
        in_storage(folder)


@pytest.mark.skipif(airflow_is(3), reason="test_scheduler.py opens the link in Airflow 3")
def test_airflow_2_serves_the_report_to_signed_in_users_only(run, tmp_path):
    from airflow.www.app import create_app

    table(0).to_parquet(tmp_path / "reference.parquet")
    table(1).to_parquet(tmp_path / "batch.parquet")
    with new_dag() as dag:
        ShiftCheckOperator(
            task_id="check",
            reference=tmp_path / "reference.parquet",
            incoming=tmp_path / "batch.parquet",
            output_dir=tmp_path,
            key="id",
        )
    result = run(dag)
    app = create_app(testing=True)
    app.config["WTF_CSRF_ENABLED"] = False
    users = app.appbuilder.sm
    users.add_user("viewer", "A", "Viewer", "v@example.invalid", users.find_role("Viewer"), "word")
    link = ReportLink().get_link(
        None, ti_key=SimpleNamespace(**vars(result), task_id="check", map_index=-1, try_number=1)
    )
    client = app.test_client()
    assert "/login" in client.get(link).headers["Location"]
    client.post("/login/", data={"username": "viewer", "password": "word"})
    links = f"/api/v1/dags/{dag.dag_id}/dagRuns/{result.run_id}/taskInstances/check/links"
    assert client.get(links).json == {"Shift report": link}
    timeline = f"/shiftguard/timeline?dag_id={dag.dag_id}&gate=check"
    assert html.escape(timeline) in client.get("/shiftguard/overview").text
    assert client.get(timeline).status_code == 200
    stored = Path(result.xcom("check")["outputs"]["html"]).read_text()
    served = client.get(link).text
    assert served.partition("</nav>")[2] == stored.partition("</nav>")[2] != ""
    for address in re.findall(r'href="([^"]+)"', served.partition("</nav>")[0])[1:]:
        assert client.get(html.unescape(address), follow_redirects=True).status_code == 200
