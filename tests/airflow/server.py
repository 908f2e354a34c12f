"""A real scheduler, DAG processor and API server, started by the documented command.

Set SHIFTGUARD_SCREENSHOTS to a folder to keep pictures of the web page.
"""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import httpx

from tests.services import free_ports

SCREENS = {"laptop": {"width": 1280, "height": 720}, "phone": {"width": 390, "height": 844}}


class Airflow:
    WAITS = ("awaiting_input", "deferred")

    def __init__(self, process, home, port):
        self.process, self.home, self.url = process, home, f"http://127.0.0.1:{port}"
        self.client = httpx.Client(base_url=self.url, timeout=120, trust_env=False)

    def password(self, user):
        return json.loads((self.home / "passwords.json").read_text())[user]

    def signed_in(self, user):
        """The header that a request of this user carries."""
        login = {"username": user, "password": self.password(user)}
        token = self.client.post("/auth/token", json=login).json()["access_token"]
        return {"Authorization": f"Bearer {token}"}

    def call(self, path, method="GET", **body):
        response = self.client.request(method, f"/api/v2/{path}", json=body or None)
        assert response.is_success, response.text
        return response.content and response.json()

    def wait_for(self, find, seconds=900):
        deadline = time.monotonic() + seconds
        while not (found := find()):
            assert self.process.poll() is None, "Airflow stopped"
            assert time.monotonic() < deadline, "Airflow did not get there in time"
            time.sleep(2)
        return found

    def wait_for_dags(self, count):
        self.wait_for(lambda: self.call("dags")["total_entries"] >= count)

    def finished_runs(self, dag_id, count):
        def find():
            runs = self.call(f"dags/{dag_id}/dagRuns?order_by=run_after")["dag_runs"]
            done = [run for run in runs if run["state"] in ("success", "failed")]
            return len(done) == len(runs) >= count and runs

        return self.wait_for(find)

    def tasks(self, run):
        found = self.call(f"{path_of(run)}/taskInstances")["task_instances"]
        return {task["task_id"]: task for task in found}

    def started_run(self, dag_id, logical_date=None):
        return self.call(f"dags/{dag_id}/dagRuns", "POST", logical_date=logical_date)

    def finished(self, run):
        """The run's state, once it has ended."""
        self.wait_for(lambda: self.call(path_of(run))["state"] in ("success", "failed"))
        return self.call(path_of(run))["state"]

    def settled(self, run, task_id):
        """The task's state, once it has ended or waits for a person."""
        states = (*self.WAITS, "success", "failed", "upstream_failed")
        self.wait_for(lambda: self.tasks(run).get(task_id, {}).get("state") in states)
        return self.tasks(run)[task_id]["state"]

    def ended(self, run, task_id):
        self.wait_for(lambda: self.tasks(run)[task_id]["state"] in ("success", "failed"))
        return self.tasks(run)[task_id]["state"]

    def question(self, run, task_id):
        """What the task asks, once it waits."""
        # An answer that comes before the scheduler has seen the worker leave costs Airflow a try.
        left = (
            f"TaskInstance Finished: dag_id={run['dag_id']}, task_id={task_id}, "
            f"run_id={run['dag_run_id']},"
        )
        self.wait_for(lambda: left in (self.home / "scheduler.log").read_text())
        assert self.settled(run, task_id) in self.WAITS, self.log(run, task_id)
        return self.call(f"{path_of(run)}/taskInstances/{task_id}/-1/hitlDetails")

    def answer(self, run, task_id, choice, reason="By the API"):
        assert choice in self.question(run, task_id)["options"]
        path = f"{path_of(run)}/taskInstances/{task_id}/-1/hitlDetails"
        self.call(path, "PATCH", chosen_options=[choice], params_input={"reason": reason})

    def log(self, run, task_id, attempt=1):
        return json.dumps(self.call(f"{path_of(run)}/taskInstances/{task_id}/logs/{attempt}"))

    def clear(self, run, *task_ids):
        chosen = {"dag_run_id": run["dag_run_id"], "task_ids": task_ids, "only_failed": False}
        self.call(f"dags/{run['dag_id']}/clearTaskInstances", "POST", dry_run=False, **chosen)

    def xcom(self, run, task_id):
        return self.call(f"{path_of(run)}/taskInstances/{task_id}/xcomEntries/return_value")[
            "value"
        ]


def path_of(run):
    return f"dags/{run['dag_id']}/dagRuns/{quote(run['dag_run_id'])}"


@contextmanager
def started(home, *options, before_login=lambda: None, **environment):
    (port,) = free_ports(1)
    inherited = {name: value for name, value in os.environ.items() if "AIRFLOW" not in name}
    process = subprocess.Popen(
        [sys.executable, "-m", "shiftguard.airflow", f"--home={home}", f"--port={port}", *options],
        cwd=Path(__file__).parents[2],
        env={
            **inherited,
            "AIRFLOW__CORE__PARALLELISM": "3",
            "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "3600",
            "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "300",
            "AIRFLOW__DAG_PROCESSOR__DAG_FILE_PROCESSOR_TIMEOUT": "300",
            "AIRFLOW__WORKERS__EXECUTION_API_TIMEOUT": "60",
            **environment,
        },
        stdout=subprocess.PIPE,
        text=True,
    )
    airflow = Airflow(process, home, port)
    with process, airflow.client:
        try:
            assert any(airflow.url in line for line in process.stdout)
            before_login()
            airflow.client.headers.update(airflow.signed_in("admin"))
            yield airflow
        finally:
            process.terminate()


def preload(home):
    """Have Airflow import our libraries once, before it forks, and not anew in every task."""
    (home / "config").mkdir(parents=True)
    (home / "config" / "airflow_local_settings.py").write_text("import shiftguard._api\n")


@contextmanager
def running_browser(chromium_path):
    from playwright.sync_api import sync_playwright

    quiet = "--disable-background-networking --disable-component-update --disable-sync"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium_path, args=[*quiet.split(), "--disable-quic"]
        )
        yield browser
        browser.close()


@contextmanager
def logged_in(browser, airflow, user, start="/"):
    """A page that asked for `start`, and logged in on its way there."""
    with browser.new_context(viewport=SCREENS["laptop"]) as context:
        context.set_default_timeout(180_000)
        # A pattern is matched outside Python, so Airflow's requests never wait for a busy test.
        elsewhere = re.compile(f"^(?!{re.escape(airflow.url)}/)")
        context.route(elsewhere, lambda route: route.abort())
        page = context.new_page()
        page.goto(airflow.url + start)
        page.locator("input[name=username]").fill(user)
        page.locator("input[name=password]").fill(airflow.password(user))
        page.locator("[type=submit]").click()
        page.wait_for_url(lambda url: "/auth/" not in url)
        yield page


def picture(page, name):
    if folder := os.environ.get("SHIFTGUARD_SCREENSHOTS"):
        page.wait_for_timeout(5_000)  # The grid draws itself after the page has loaded.
        page.screenshot(path=Path(folder, name))
