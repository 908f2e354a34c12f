import pytest

from shiftguard import InputError, Policy, Report
from shiftguard._gate.saved_runs import keep_override
from shiftguard._report.reruns import findings_digest
from tests.report import reports


def test_an_allowed_report_holds_and_keeps_its_verdict(tmp_path):
    blocked = reports.report()
    blocked.allow("new market", by="on-call").save(tmp_path)
    allowed = Report.load(tmp_path)
    assert not blocked.holds()
    assert allowed.holds()
    assert allowed.verdict == blocked.verdict
    assert (allowed.override.reason, allowed.override.by) == ("new market", "on-call")


@pytest.mark.parametrize("reason", ["", "  ", None, True])
def test_nothing_is_allowed_without_a_reason(reason):
    with pytest.raises(InputError, match="reason"):
        reports.report().allow(reason)


@pytest.mark.parametrize("values", [True, False])
def test_an_override_carries_over_only_to_a_repeat_of_the_same_run(tmp_path, values):
    def run(run_id):
        return reports.report().with_metadata(run_id=run_id)

    run("monday").allow("new market").save(tmp_path, values=values)
    assert keep_override(run("monday"), tmp_path).holds()
    assert not keep_override(run("tuesday"), tmp_path).holds()
    other = reports.bad_batch().with_metadata(run_id="monday")
    assert not keep_override(other, tmp_path).holds()
    assert not keep_override(run("monday"), tmp_path / "elsewhere").holds()


def test_runs_without_names_never_share_an_override(tmp_path):
    reports.bad_batch().allow("known outage").save(tmp_path)
    assert not keep_override(reports.bad_batch(), tmp_path).holds()


def test_an_override_does_not_outlive_the_verdict_it_answered():
    assert not Report.from_findings(reports.report().allow("fine"), Policy(min_rows=999)).holds()


@pytest.mark.parametrize(
    ("login", "in_task", "named"),
    [("ana", False, "ana"), ("root", False, None), ("ana", True, None)],
)
def test_only_a_person_s_login_is_recorded(monkeypatch, login, in_task, named):
    monkeypatch.setenv("LOGNAME", login)
    monkeypatch.delenv("AIRFLOW_CTX_DAG_ID", raising=False)
    if in_task:
        monkeypatch.setenv("AIRFLOW_CTX_DAG_ID", "nightly")
    allowed = Report.from_dict(reports.report().allow("expected").to_dict())
    assert allowed.override.by == named
    assert ("Allowed at" if named is None else "Allowed by ana at") in allowed.to_text()


def test_the_digest_follows_the_findings_alone(tmp_path):
    report = reports.report()
    report.allow("expected").with_metadata(run_id="r").save(tmp_path, values=False)
    assert findings_digest(Report.load(tmp_path, rows=False)) == findings_digest(report)
    assert findings_digest(reports.report(seed=1)) != findings_digest(report)
