"""The DAGs of deployed/ in a real Airflow with the FAB auth manager, seen through a browser."""

import html
import json
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import quote, urljoin

import fsspec
import httpx
import numpy as np
import pandas as pd
import psutil
import pytest
from sklearn.datasets import load_digits
from sqlalchemy import create_engine, text

import shiftguard as sg
from shiftguard.airflow._sdk import airflow_is
from tests.airflow import weekly
from tests.airflow.harness import DAY, START, days, table
from tests.airflow.listeners import listening
from tests.airflow.server import (
    SCREENS,
    logged_in,
    path_of,
    picture,
    preload,
    running_browser,
    started,
)
from tests.monitoring.gates import read_history
from tests.services import POSTGRES_PASSWORD

pytestmark = [
    pytest.mark.scheduler,
    pytest.mark.skipif(not airflow_is(3), reason="the start command needs Airflow 3"),
]

PASSWORDS = {"by_connection": "conn-s3cret-word", "by_url": "url-s3cret-word"}
DAYS = ["pass", "pass", "reweight", "pass", "update", "reweight", "block", "pass"]
BRANCHES = {"pass": ["train"], "reweight": ["train_weighted"], "update": ["update_model"]}
STORY = weekly.Story(
    pd.Timestamp("2025-01-06"), 10, range(1, 3), few_bad_rows=3, new_meal=4, inverted_labels=5
)


def shiftguard(*arguments):
    subprocess.run([sys.executable, "-m", "shiftguard", *arguments], check=True)


def digits():
    """Scanned digits, split at random into a reference and a pool to draw batches from."""
    rows = load_digits(as_frame=True).frame.rename(columns={"target": "digit"})
    rows = rows.assign(id=rows.index).sample(frac=1, random_state=0)
    return rows[:1_000], rows[1_000:]


def batch(pool, action, seed):
    if action == "reweight":
        low, high = pool[pool.digit < 5], pool[pool.digit >= 5]
        return pd.concat([low.sample(340, random_state=seed), high.sample(110, random_state=seed)])
    rows = pool.sample(400 + seed, random_state=seed)
    if action == "update":
        return rows.assign(digit=rows.digit.replace({1: 7, 7: 1, 3: 8, 8: 3}))
    return rows.assign(pixel_3_4=rows.pixel_3_4 + 100) if action == "block" else rows


def bookings():
    """Twelve weeks before the story, and its own."""
    random, weeks = np.random.default_rng(0), 12 + STORY.weeks
    count = 700 * weeks
    days = pd.to_timedelta(np.arange(count) // 100 - 7 * 12, "D")
    lead_time = random.integers(0, 200, count)
    return pd.DataFrame(
        {
            "arrival_date": STORY.first_monday + days,
            "lead_time": lead_time,
            "adr": random.uniform(50, 200, count).round(2),
            "meal": random.choice(["breakfast", "half board"], count),
            "is_canceled": (lead_time + random.normal(0, 30, count) > 120).astype(int),
        }
    )


def write_batches(scratch):
    """A reference and a batch for each task of deployed/gates.py."""
    new_shop = table(3, new_share=0.3)
    blocked = "allowed promoted rejected changed timed_out mended csv acme cleared marked forgotten"
    batches = {
        **dict.fromkeys(blocked.split(), new_shop),
        **dict.fromkeys(
            ("vanishing", "misspelt", "killed", "deleted", "daily", "hooked"), table(1)
        ),
        "lossy": table(1).drop(columns="z"),
        "empty": table(1).head(0),
        "globex": table(4, new_share=0.3).replace("airport", "harbour"),
        "strict": table(2, tilt=1.2),
    }
    for name, rows in batches.items():
        table(0).to_parquet(scratch / f"{name}-reference.parquet")
        rows.to_parquet(scratch / f"{name}-batch.parquet")
    table(0).to_csv(scratch / "shops.csv", index=False)
    for day, rows in enumerate((table(1), new_shop, table(6)), start=1):
        rows.to_parquet(scratch / f"2025-01-0{day}.parquet")


@pytest.fixture(scope="class")
def warehouse(postgres_url, tmp_path_factory):
    server = create_engine(postgres_url, isolation_level="AUTOCOMMIT")
    with server.connect() as connection:
        connection.execute(text("CREATE DATABASE airflow"))
        connection.execute(text("CREATE DATABASE warehouse"))
        for user, password in PASSWORDS.items():
            connection.execute(
                text(f"CREATE USER {user} PASSWORD '{password}' IN ROLE pg_read_all_data")
            )
    reference, pool = digits()
    days = pd.date_range("2025-01-01 12:00", periods=len(DAYS), tz="UTC")
    batches = [batch(pool, action, seed) for seed, action in enumerate(DAYS)]
    tables = {
        "reference": reference,
        "tilted": batches[DAYS.index("reweight")],
        "shops": table(0),
        "new_shops": table(3, new_share=0.3),
        "scans": pd.concat(
            rows.assign(scanned_at=day) for rows, day in zip(batches, days, strict=True)
        ),
    }
    scratch = tmp_path_factory.mktemp("scratch")
    engine = create_engine(server.url.set(database="warehouse"))
    for name, rows in tables.items():
        rows.to_sql(name, engine, index=False)
        rows.to_parquet(scratch / f"{name}.parquet", index=False)
    write_batches(scratch)
    weekly.stage(engine.url, STORY.told(bookings()), STORY)
    engine.dispose()
    server.dispose()
    return server.url, scratch, batches


@pytest.fixture(scope="class")
def listeners():
    with listening() as servers:
        yield servers


@pytest.fixture(scope="class")
def airflow(warehouse, s3_bucket, listeners, tmp_path_factory):
    if find_spec("airflow.providers.fab") is None:
        pytest.skip("per-DAG roles need apache-airflow-providers-fab")
    url, scratch, _ = warehouse
    home = tmp_path_factory.mktemp("airflow")
    database = url.set(database="airflow").render_as_string(hide_password=False)
    fab = "airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager"

    def add_users():
        settings = {
            "AIRFLOW_HOME": str(home),
            "AIRFLOW_CONFIG": str(home / "airflow.cfg"),
            "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": database,
            "AIRFLOW__CORE__AUTH_MANAGER": fab,
        }
        script = Path(__file__).with_name("fab_users.py")
        subprocess.run([sys.executable, "-P", script], env=os.environ | settings, check=True)

    def as_user(user, **changes):
        named = url.set(username=user, password=PASSWORDS[user], database="warehouse", **changes)
        return named.render_as_string(hide_password=False)

    lake = {
        "conn_type": "aws",
        "login": os.environ["AWS_ACCESS_KEY_ID"],
        "password": os.environ["AWS_SECRET_ACCESS_KEY"],
        "extra": {"endpoint_url": os.environ["AWS_ENDPOINT_URL"]},
    }
    slack = {"conn_type": "slackwebhook", "password": f"http://127.0.0.1:{listeners.slack.port}/a"}
    smtp = {"conn_type": "smtp", "host": "127.0.0.1", "port": listeners.smtp.port}
    smtp["extra"] = {"disable_ssl": True, "disable_tls": True, "from_email": "a@example.invalid"}
    lineage = {"type": "file", "log_file_path": str(scratch / "lineage.jsonl"), "append": True}
    owner = url.set(drivername="postgres", database="warehouse")
    preload(home)
    with started(
        home,
        f"--dags={Path(__file__).parent / 'deployed'}",
        f"--database={database}",
        before_login=add_users,
        AIRFLOW_CONN_BOOKINGS=owner.render_as_string(hide_password=False),
        AIRFLOW_CONN_LAKE=json.dumps(lake),
        AIRFLOW_CONN_WAREHOUSE=as_user("by_connection", drivername="postgres"),
        AIRFLOW_CONN_SLACK_DEFAULT=json.dumps(slack),
        AIRFLOW_CONN_SMTP_DEFAULT=json.dumps(smtp),
        AIRFLOW__METRICS__STATSD_ON="True",
        AIRFLOW__METRICS__STATSD_HOST="127.0.0.1",
        AIRFLOW__METRICS__STATSD_PORT=str(listeners.statsd.port),
        AIRFLOW__OPENLINEAGE__TRANSPORT=json.dumps(lineage),
        AIRFLOW__OPENLINEAGE__SELECTIVE_ENABLE="True",
        AIRFLOW__OPENLINEAGE__EXECUTION_TIMEOUT="300",
        AIRFLOW__CORE__AUTH_MANAGER=fab,
        PYTHONPATH=str(Path(__file__).parents[2]),
        TEST_SCRATCH=str(scratch),
        TEST_URL=as_user("by_url"),
        TEST_BOOKINGS_OUTPUT=str(scratch / "out"),
        **STORY.environment,
    ) as airflow:
        airflow.wait_for_dags(14)
        yield airflow


@pytest.fixture(scope="class")
def backfill(airflow):
    dates = {"from_date": "2025-01-01T00:00:00Z", "to_date": f"2025-01-0{len(DAYS)}T00:00:00Z"}
    airflow.call("backfills", "POST", dag_id="digits", max_active_runs=4, **dates)
    return airflow.finished_runs("digits", len(DAYS))


@pytest.fixture(scope="class")
def faults(airflow):
    airflow.started_run("faults")
    (run,) = airflow.finished_runs("faults", 1)
    return run


@pytest.fixture(scope="class")
def watched(airflow, listeners, warehouse):
    """A blocked run under `values=False`, and the lineage events of its task."""
    airflow.started_run("watched")
    (run,) = airflow.finished_runs("watched", 1)
    events = warehouse[1] / "lineage.jsonl"

    def failure():  # Callbacks and listeners run after Airflow has noted the task's state.
        lines = events.read_text().splitlines() if events.exists() else []
        return [e for e in map(json.loads, lines) if e["eventType"] == "FAIL" and e["inputs"]]

    return run, airflow.wait_for(failure, 300)[0]


@pytest.fixture(scope="class")
def browser(chromium_path):
    with running_browser(chromium_path) as browser:
        yield browser


@pytest.fixture(scope="class")
def maria(airflow, browser):
    """The page of an operator, who came by a link to the overview."""
    with logged_in(browser, airflow, "maria", "/shiftguard/overview") as page:
        page.wait_for_url("**/shiftguard/overview*")
        yield page


def after(day):
    """The logical date of a run that checks that day, where the DAG has no schedule."""
    return (START + (day + 1) * DAY).isoformat()


def on_each_screen(page):
    for name in ("phone", "laptop"):
        page.set_viewport_size(SCREENS[name])
        yield name


def open_form(page, airflow, run, task_id):
    """Returns the names of the form's buttons."""
    airflow.question(run, task_id)
    address = f"/dags/{run['dag_id']}/runs/{run['dag_run_id']}/tasks/{task_id}/required_actions"
    page.goto(airflow.url + address)
    page.get_by_role("link", name="Open the report").wait_for()
    return page.get_by_role("button", name=re.compile("^(Allow|Reject)")).all_inner_texts()


def press(page, button, reason):
    page.locator("[name=element_reason]").fill(reason)
    with page.expect_response(lambda response: response.request.method == "PATCH"):
        page.get_by_role("button", name=button, exact=True).click()


def overview_rows(page, airflow, gate):
    """What the overview says of a gate, the same on each screen: its open items, then its row."""
    page.goto(f"{airflow.url}/shiftguard/overview")
    rows = page.locator("article, tr", has=page.get_by_text(gate, exact=True))
    for screen in on_each_screen(page):
        for cause in rows.locator("td.prose, .cause").all():
            box = cause.bounding_box()
            assert box is None or box["x"] + box["width"] <= SCREENS[screen]["width"]
    return [" ".join(text.split()) for text in rows.all_inner_texts()]


@pytest.fixture(scope="class")
def approved(airflow, maria):
    """A run with two blocks: one allowed in the browser, and one promoted through the API."""
    run = airflow.started_run("approved")
    open_form(maria, airflow, run, "allowed")
    press(maria, "Allow", "The airport shop is new")
    airflow.answer(run, "promoted", "Allow and promote")
    return airflow.finished_runs("approved", 1)[0]


@pytest.fixture(scope="class")
def promotions(airflow):
    return airflow.started_run("promotions")


@pytest.fixture(scope="class")
def troubled(airflow, warehouse):
    """A run with its outputs on object storage, two of whose tasks were then cleared."""
    run = airflow.started_run("troubled")
    airflow.finished(run)
    first_try = airflow.xcom(run, "cleared")["url"]
    (warehouse[1] / "vanishing-batch.parquet").unlink()
    table(1).to_parquet(warehouse[1] / "cleared-batch.parquet")
    airflow.clear(run, "vanishing", "cleared")
    airflow.finished(run)
    return first_try


class TestOnPostgres:
    def test_each_backfilled_day_gets_its_own_outputs_and_the_right_branch(
        self, airflow, backfill, warehouse, s3_bucket
    ):
        checks = []
        for run, action, rows in zip(backfill, DAYS, warehouse[2], strict=True):
            tasks, summary = airflow.tasks(run), airflow.xcom(run, "check")
            checks.append(tasks.pop("check"))
            taken = [name for name, task in tasks.items() if task["state"] == "success"]
            assert (summary["verdict"]["action"], taken) == (action, BRANCHES.get(action, []))
            assert run["state"] == ("failed" if action == "block" else "success")
            saved = sg.Report.load(summary["outputs"]["folder"].replace("lake@", ""))
            assert sorted(saved.incoming_keys) == sorted(rows.id)
        assert [check["try_number"] for check in checks] == [1] * len(DAYS)
        at_once = [
            sum(other["start_date"] <= check["start_date"] < other["end_date"] for other in checks)
            for check in checks
        ]
        assert max(at_once) >= 3
        history = read_history(f"{s3_bucket}/scheduler/digits/check/history")
        assert [(run.time.day, run.report.verdict.action) for run in history] == list(
            enumerate(DAYS, start=1)
        )

    def test_the_link_on_a_blocked_task_opens_its_report(self, airflow, backfill, maria):
        run = backfill[DAYS.index("block")]
        stored = airflow.xcom(run, "check")["outputs"]["html"].replace("lake@", "")
        maria.goto(f"{airflow.url}/dags/digits/runs/{run['dag_run_id']}/tasks/check/details")
        maria.get_by_role("link", name="Shift report").click()
        maria.wait_for_url("**/shiftguard/report?*")
        assert "pixel_3_4" in maria.locator("body").inner_text()
        address = maria.url
        with fsspec.open(stored, "rt") as file:
            saved = file.read()
        # The server adds links, and reads no row files, so it draws no chart of the weights.
        served = airflow.client.get(address).text
        heads = [re.search("(?s)<header>.*</header>", page)[0] for page in (saved, served)]
        assert heads[0] == heads[1]
        assert "/auth/login" in httpx.get(address, trust_env=False).headers["Location"]
        assert airflow.client.get(address.replace("=check", "=train")).status_code == 404

    def test_the_history_of_the_backfill_draws_a_timeline(self, backfill, s3_bucket, tmp_path):
        shiftguard("history", f"{s3_bucket}/scheduler/digits/check/history", "--out", tmp_path)
        assert "2025-01-07" in (tmp_path / "timeline.html").read_text()

    def test_the_command_in_a_blocked_tasks_log_lets_that_run_through(self, airflow, backfill):
        run = backfill[DAYS.index("block")]
        (folder,) = set(re.findall(r"shiftguard allow (\S+) --reason", airflow.log(run, "check")))
        shiftguard("allow", folder, "--reason", "A new scanner")
        cleared = {"dag_run_id": run["dag_run_id"], "only_failed": True, "dry_run": False}
        airflow.call("dags/digits/clearTaskInstances", "POST", **cleared)
        assert {each["state"] for each in airflow.finished_runs("digits", len(DAYS))} == {"success"}
        assert airflow.tasks(run)["train"]["state"] == "success"
        assert airflow.xcom(run, "check")["override"]["reason"] == "A new scanner"

    @pytest.mark.parametrize(
        "fault", ["fill_disk", "die_in_mid_file", "die_between_files", "dropped_connection"]
    )
    def test_a_fault_leaves_nothing_half_written_and_the_retry_gives_the_undisturbed_result(
        self, airflow, faults, warehouse, fault
    ):
        task = airflow.tasks(faults)[fault]
        assert (task["state"], task["try_number"]) == ("success", 2)
        retried, undisturbed = (airflow.xcom(faults, name) for name in (fault, "undisturbed"))
        folder = Path(retried["outputs"]["folder"])

        between_tries = json.loads((warehouse[1] / f"{fault}.json").read_text())
        assert not between_tries["loads"]
        # A killed process cannot clear away its hidden drafts, which shows that it was writing.
        assert bool(between_tries["files"]) == fault.startswith("die")
        for name, size in between_tries["files"].items():
            assert name.startswith(".") or size == (folder / name).stat().st_size

        assert not list(folder.glob(".*"))
        for step in ("verdict", "shift", "support", "weights", "priors"):
            assert retried[step] == undisturbed[step]
        first, second = (
            pd.read_parquet(each["outputs"]["weights"]) for each in (retried, undisturbed)
        )
        np.testing.assert_array_equal(first, second)

    def test_the_weights_asset_starts_the_dag_that_trains_on_them(self, airflow, faults):
        (run,) = airflow.finished_runs("on_weights", 1)
        assert (run["run_type"], run["state"]) == ("asset_triggered", "success")
        assert airflow.xcom(run, "train") == pytest.approx(340 / 110, rel=0.25)

    def test_a_named_user_allows_a_block_in_the_page_and_training_runs(
        self, airflow, approved, listeners
    ):
        assert approved["state"] == "success", airflow.log(approved, "allowed")
        summary = airflow.xcom(approved, "allowed")
        assert (summary["verdict"]["action"], summary["override"]["by"]) == ("block", "maria")
        assert summary["override"]["reason"] == "The airport shop is new"
        assert airflow.xcom(approved, "train_allowed") == ["north", "south"]
        (alert,) = [text for text in listeners.slack.received if "approved.allowed" in text]
        assert "airport" in alert

    def test_allow_and_promote_trains_on_the_batch_and_a_rerun_keeps_the_block(
        self, airflow, approved
    ):
        assert airflow.xcom(approved, "train_promoted") == ["airport", "north", "south"]
        airflow.clear(approved, "promoted")
        assert airflow.finished_runs("approved", 1)[0]["state"] == "success"
        assert airflow.tasks(approved)["promoted"]["try_number"] == 2
        summary = airflow.xcom(approved, "promoted")
        assert (summary["verdict"]["action"], summary["override"]["by"]) == ("block", "admin")

    def test_a_rejection_a_timeout_and_an_answer_about_other_findings_end_red(
        self, airflow, warehouse, maria
    ):
        run = airflow.started_run("refused")
        airflow.answer(run, "rejected", "Reject", "A test shop")
        airflow.question(run, "changed")
        table(5, new_share=0.6).to_parquet(warehouse[1] / "changed-batch.parquet")
        airflow.answer(run, "changed", "Allow")
        assert airflow.finished_runs("refused", 1)[0]["state"] == "failed"
        causes = {
            "rejected": "Rejected by admin",
            "timed_out": "Nobody let this run through",
            "changed": "not the findings",
        }
        for name, task in airflow.tasks(run).items():
            assert (task["state"], task["try_number"]) == ("failed", 1)
            assert causes[name] in airflow.log(run, name)
            assert airflow.xcom(run, name)["override"] is None
        (rejected,) = overview_rows(maria, airflow, "refused.rejected")
        assert re.search("airport.*Rejected by admin.*A test shop", rejected)
        assert "timed out" in overview_rows(maria, airflow, "refused.timed_out")[0]
        # Airflow would show the first question again, so the task must not wait for an answer.
        airflow.clear(run, "changed")
        assert airflow.finished_runs("refused", 1)[0]["state"] == "failed"
        assert "not the findings" in airflow.log(run, "changed", attempt=2)

    def test_statsd_slack_email_and_openlineage_get_the_figures_and_no_secret(
        self, airflow, watched, listeners, warehouse
    ):
        run, event = watched
        summary = airflow.xcom(run, "check")
        prefix = "airflow.shiftguard.watched.check."
        stats = [line for line in listeners.statsd.received if line.startswith(prefix)]
        assert f"{prefix}actions.block:1|c" in stats
        assert f"{prefix}auc:{summary['shift']['auc']['value']}|g" in stats

        (slack,) = [text for text in listeners.slack.received if "watched.check" in text]
        (email,) = listeners.smtp.received
        for alert in (slack, email):
            for part in ("block", summary["verdict"]["reasons"][0]["message"], summary["url"]):
                assert part in html.unescape(alert)
        assert airflow.client.get(summary["url"]).status_code == 200

        database = f"postgres://127.0.0.1:{warehouse[0].port}"
        assert [(each["namespace"], each["name"]) for each in event["inputs"]] == [
            (database, "warehouse.public.shops"),
            (database, "warehouse.public.new_shops"),
        ]
        assert summary["outputs"]["report"] in [each["name"] for each in event["outputs"]]
        assertions = event["inputs"][1]["facets"]["dataQualityAssertions"]["assertions"]
        failed = {
            (each["assertion"], each.get("column")) for each in assertions if not each["success"]
        }
        assert {("shiftguard", None), ("missing_support", "shop")} <= failed

        sent = f"{stats} {slack} {email} {(warehouse[1] / 'lineage.jsonl').read_text()}"
        assert not [secret for secret in ("airport", *PASSWORDS.values()) if secret in sent]

    def test_the_form_is_the_cause_a_link_and_the_buttons_and_needs_a_reason(
        self, airflow, promotions, maria
    ):
        for screen in on_each_screen(maria):
            buttons = open_form(maria, airflow, promotions, "lossy")
            assert buttons == ["Reject", "Allow", "Allow and promote"]
            picture(maria, f"form-{screen}.png")
            warning = maria.get_by_text("promoting drops")
            button = maria.get_by_role("button", name="Allow and promote")
            cause = maria.locator("p", has=maria.locator("code")).first
            tops = [each.bounding_box()["y"] for each in (cause, warning, button)]
            assert tops == sorted(tops)
            assert tops[-1] - tops[0] < SCREENS[screen]["height"]
            assert button.is_disabled()
        press(maria, "Allow and promote", "z is retired")
        assert airflow.ended(promotions, "lossy") == "success"

    def test_a_promotion_is_done_or_not_offered(self, airflow, promotions, maria, warehouse):
        for name in ("empty", "csv"):
            assert open_form(maria, airflow, promotions, name) == ["Reject", "Allow"]
        open_form(maria, airflow, promotions, "mended")
        table(1).to_parquet(warehouse[1] / "mended-batch.parquet")
        press(maria, "Allow and promote", "Mended")
        assert airflow.ended(promotions, "mended") == "success"
        assert pd.read_parquet(warehouse[1] / "mended-reference.parquet").equals(table(1))
        assert "promoted by maria" in overview_rows(maria, airflow, "promotions.mended")[-1]

    def test_two_tenants_on_one_reference_can_both_be_answered(self, airflow, promotions, maria):
        airflow.question(promotions, "globex")
        airflow.answer(promotions, "acme", "Allow and promote")
        assert airflow.ended(promotions, "acme") == "success"
        open_form(maria, airflow, promotions, "globex")
        press(maria, "Allow", "A new harbour")
        assert airflow.ended(promotions, "globex") == "success"
        (row,) = overview_rows(maria, airflow, "promotions.globex")
        assert re.search("harbour.*Allowed by maria", row)

    @pytest.mark.parametrize(
        ("task", "cause"),
        [
            ("vanishing", "error.*vanishing-batch.parquet"),
            ("misspelt", "error.*typo"),
            ("killed", "error.*worker is killed"),
            ("strict", "reweight"),
            ("hooked", "error"),
            ("branching", "error.*no_such_task"),
        ],
    )
    def test_whatever_stopped_a_task_is_open(self, airflow, troubled, maria, task, cause):
        open_item, _ = overview_rows(maria, airflow, f"troubled.{task}")
        assert re.search(cause, open_item)

    def test_a_cleared_task_keeps_both_tries_with_their_reports(self, airflow, troubled, maria):
        for _ in on_each_screen(maria):
            maria.goto(troubled)
            assert "airport" in maria.locator("header").inner_text()
            maria.get_by_role("link", name="Timeline").click()
            maria.wait_for_url("**/shiftguard/timeline?*")
            tries = maria.locator('table a[href*="/run?"]').evaluate_all("a => a.map(e => e.href)")
            badges = []
            for address in dict.fromkeys(tries):
                maria.goto(address)
                badges.append(maria.locator(".badge").inner_text().lower())
            assert sorted(badges) == ["pass", "superseded"]

    def test_a_gate_stays_when_its_only_run_is_deleted(self, airflow, maria):
        run = airflow.started_run("deleted")
        airflow.finished(run)
        airflow.call(path_of(run), "DELETE")
        assert len(overview_rows(maria, airflow, "deleted.deleted")) == 1

    def test_a_run_that_waits_between_two_passes_is_open_and_every_page_leads_on(
        self, airflow, maria
    ):
        assert "no runs yet" in overview_rows(maria, airflow, "catching_up.daily")[0]
        airflow.call("dags/catching_up", "PATCH", is_paused=False)
        runs = "dags/catching_up/dagRuns?order_by=run_after"
        airflow.wait_for(lambda: airflow.call(runs)["total_entries"] == 3)
        first, middle, last = airflow.call(runs)["dag_runs"]
        assert [airflow.finished(run) for run in (first, last)] == ["success"] * 2
        airflow.question(middle, "daily")
        waits = overview_rows(maria, airflow, "catching_up.daily")[0]
        assert waits.startswith("waiting catching_up.daily, 2025-01-02")

        def follow(link, to, within=maria):
            within.get_by_role("link", name=link).first.click()
            maria.wait_for_url(re.compile(to))

        for screen in on_each_screen(maria):
            maria.goto(f"{airflow.url}/shiftguard/overview")
            picture(maria, f"overview-{screen}.png")
            follow("Answer", "/required_actions", maria.locator("article", has_text="catching_up"))
            with maria.expect_popup() as popup:  # Airflow opens a form's links in a new tab.
                maria.get_by_role("link", name="Open the report").click()
            with popup.value as tab:
                tab.set_viewport_size(SCREENS[screen])
                assert "airport" in tab.locator("header").inner_text()
                picture(tab, f"report-{screen}.png")
                report = tab.url
            for link, to, shows in [
                ("Answer the approval", "/required_actions", "Let this run through?"),
                ("Task", "/tasks/daily", "daily"),
                ("DAG", "/dags/catching_up", "catching_up"),
                ("Timeline", "/shiftguard/timeline", "Waiting for approval"),
                ("Overview", "/shiftguard/overview", "catching_up.daily"),
            ]:
                maria.goto(report)
                follow(link, to, maria.locator("nav"))
                maria.get_by_text(shows).first.wait_for(state="attached")

    def test_a_wait_outlives_its_notifier_and_is_a_block_once_it_is_ended_from_outside(
        self, airflow, maria
    ):
        run = airflow.started_run("ended_from_outside")
        for name in ("marked", "forgotten"):
            airflow.question(run, name)
        waits = overview_rows(maria, airflow, "ended_from_outside.forgotten")[0]
        assert re.match("waiting .*ZeroDivisionError", waits)
        airflow.call(f"{path_of(run)}/taskInstances/marked", "PATCH", new_state="failed")
        for name in ("marked", "forgotten"):
            item, _ = overview_rows(maria, airflow, gate := f"ended_from_outside.{name}")
            card = maria.locator("article", has_text=gate)
            assert item.startswith("timed out") and "shiftguard allow" in card.text_content()
            assert card.get_by_role("link", name="Answer").count() == 0
            if name == "marked":
                airflow.call(path_of(run), "PATCH", state="failed")
                airflow.call(path_of(run), "DELETE")

    def test_an_old_form_allows_no_fault_that_came_later(self, airflow, warehouse, maria):
        days(-12, 0).to_parquet(file := warehouse[1] / "late_rows.parquet")
        first = airflow.started_run("late_rows", after(0))
        assert "0 rows" in airflow.question(first, "check")["body"]
        rows = days(-12, 2)
        rows.loc[rows["at"].between(START, START + DAY, "left") & (rows.id % 2 == 0), "z"] = -9999
        rows.to_parquet(file)
        second = airflow.started_run("late_rows", after(1))
        assert airflow.finished(second) == "success"
        open_form(maria, airflow, first, "check")
        press(maria, "Allow", "A holiday")
        assert airflow.ended(first, "check") == "failed"
        assert "New or larger" in airflow.log(first, "check")
        assert re.match("block .*-9999", overview_rows(maria, airflow, "late_rows.check")[0])

    def test_a_lasting_answer_stands_once_and_a_later_day_that_waits_stays_listed(
        self, airflow, warehouse, maria
    ):
        def run_of(day):
            run = airflow.started_run("new_units", after(day))
            airflow.settled(run, "check")
            return run

        rows = days(-12, 3)
        rows.loc[rows["at"] >= START, "z"] *= 100
        rows.to_parquet(warehouse[1] / "new_units.parquet")
        first, _ = run_of(0), run_of(1)
        airflow.answer(first, "check", "Allow from now on, drop old rows")
        assert (airflow.finished(first), airflow.finished(run_of(2))) == ("success", "success")
        item, _ = overview_rows(maria, airflow, "new_units.check")
        assert item.startswith(f"waiting new_units.check, {START + DAY:%Y-%m-%d}")
        for screen in on_each_screen(maria):
            maria.goto(f"{airflow.url}/shiftguard/timeline?dag_id=new_units&gate=check")
            picture(maria, f"timeline-{screen}.png")
            assert re.findall("Allowed.*? by", maria.inner_text(".periods")) == [
                "Allowed from now on by"
            ]
            states = maria.locator(".periods .state").all_inner_texts()
            assert (states.count("allowed"), states.count("waiting")) == (1, 1)

    def test_a_user_with_a_role_for_one_dag_sees_nothing_of_any_other(
        self, airflow, approved, watched, troubled, browser
    ):
        with logged_in(browser, airflow, "outsider", "/shiftguard/overview") as page:

            def status(address):
                return page.goto(urljoin(airflow.url, address)).status

            assert status("/shiftguard/overview") == 200
            gates = set(re.findall(r"dag_id=(\w+)", page.content()))
            assert gates == {"approved"}
            assert not re.search("watched|troubled|typo|killed", page.locator("body").inner_text())
            for address in (
                airflow.xcom(watched[0], "check")["url"],
                troubled,
                "/shiftguard/timeline?dag_id=watched&gate=check",
                "/shiftguard/run?dag_id=watched&gate=check&run_id="
                + quote(watched[0]["dag_run_id"]),
            ):
                assert status(address) == 403
            assert status(airflow.xcom(approved, "allowed")["url"]) == 200
            assert status("/shiftguard/timeline?dag_id=approved&gate=allowed") == 200
            assert "maria" in page.locator("body").inner_text()
            assert status("/shiftguard/timeline?dag_id=approved&gate=../watched") == 404

    def test_a_weekly_gate_on_one_table_never_trains_on_a_faulty_row(
        self, airflow, warehouse, maria
    ):
        def answer(run, task_id, choice):
            if choice != "Allow from now on":
                return airflow.answer(run, task_id, choice)
            assert open_form(maria, airflow, run, task_id) == ["Reject", "Allow", choice]
            picture(maria, "airflow.png")
            return press(maria, choice, "A new meal is on offer")

        rows = STORY.told(bookings())
        weeks = list(weekly.live_through(airflow, STORY, rows, warehouse[1], answer))
        asked = {each["week"]: each["answer"] for each in weeks if each["answer"]}
        assert asked == {1: "Reject", 2: "Reject", 4: "Allow from now on", 8: "Reject"}
        assert [(each["faulty"], each["unripe"]) for each in weeks] == [(0, 0)] * STORY.weeks
        assert weeks[-1]["weeks_trained"] == {*range(-12, 7)} - {1, 2, 5}

    def test_no_password_reaches_a_log_a_report_or_airflows_database(
        self, airflow, backfill, faults, warehouse, s3_bucket
    ):
        url, scratch, _ = warehouse
        assert airflow.tasks(faults)["by_url"]["state"] == "success"
        files = [*airflow.home.rglob("*.log"), *(scratch / "out").rglob("*.*")]
        places = {str(path): path.read_bytes() for path in files if path.is_file()}
        places |= fsspec.filesystem("s3").cat(f"{s3_bucket}/scheduler", recursive=True)
        engine = create_engine(url.set(database="airflow"))
        with engine.connect() as connection:
            names = text("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
            for name in connection.scalars(names).all():
                rows = connection.scalars(text(f'SELECT CAST(t AS text) FROM "{name}" t')).all()
                places[name] = " ".join(rows).encode()
        engine.dispose()
        assert b"by_url:***@" in places["rendered_task_instance_fields"]
        secrets = [*PASSWORDS.values(), POSTGRES_PASSWORD, os.environ["AWS_SECRET_ACCESS_KEY"]]
        assert not [
            (name, secret)
            for name, content in places.items()
            for secret in secrets
            if secret.encode() in content
        ]


def test_the_bare_command_serves_the_example_dags_on_loopback_and_leaves_nothing_running(tmp_path):
    with started(tmp_path) as airflow:
        airflow.wait_for_dags(6)
        assert airflow.call("importErrors")["import_errors"] == []
        airflow.call("dags/shiftguard_churn", "PATCH", is_paused=False)
        (run,) = airflow.finished_runs("shiftguard_churn", 1)
        assert (run["run_type"], run["state"]) == ("scheduled", "success")
        assert airflow.xcom(run, "train") > 10_000
        assert airflow.finished(airflow.started_run("shiftguard_churn")) == "success"
        children = psutil.Process(airflow.process.pid).children(recursive=True)
        listening = {
            f"http://{each.laddr.ip}:{each.laddr.port}"
            for each in psutil.net_connections()
            if each.status == psutil.CONN_LISTEN and each.pid in {child.pid for child in children}
        }
        assert listening == {airflow.url}
    _, alive = psutil.wait_procs(children, timeout=10)
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []
