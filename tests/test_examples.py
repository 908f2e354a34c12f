"""Each example runs as a script, and its printed figures make its point."""

import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    def printed(name):
        monkeypatch.chdir(tmp_path)
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        lines = (line.strip().partition(": ") for line in capsys.readouterr().out.splitlines())
        return {label: _number_or_text(value) for label, _, value in lines}

    return printed


def _number_or_text(value):
    try:
        return float(value)
    except ValueError:
        return value


def test_covariate_shift(run):
    out = run("covariate_shift")
    assert (out["action"], out["first column"]) == ("reweight", "km")
    assert out["error weighted"] < 0.8 * out["error unweighted"]
    expected = out["error expected without incoming labels"]
    assert expected == pytest.approx(out["error unweighted"], rel=0.15)


def test_prediction_intervals(run):
    out = run("prediction_intervals")
    assert out["coverage unweighted"] < 0.83
    assert out["coverage weighted"] == pytest.approx(0.9, abs=0.03)


def test_label_shift(run):
    out = run("label_shift")
    assert (out["action"], out["kind"]) == ("reweight", "label")
    assert out["flu share estimated"] == pytest.approx(out["flu share true"], abs=0.05)
    assert out["accuracy after"] > out["accuracy before"] + 0.1


def test_missing_support(run):
    out = run("missing_support")
    assert out["action"] == "block"
    assert "area" in out["rule"]
    assert out["of them flagged"] >= 0.9 * out["rows too large"] > 0
    assert out["others flagged"] <= 0.1 * out["rows too large"]


def test_changed_relation(run):
    out = run("changed_relation")
    assert (out["action without labels"], out["action with labels"]) == ("pass", "update")
    assert out["later error updated"] < 0.6 * out["later error frozen"]


def test_slow_drift(run):
    out = run("slow_drift")
    assert (out["first week"], out["last week"]) == ("pass", "reweight")
    assert (out["column at fault"], out["trend"]) == ("pressure", "gradual")


def test_growing_table(run):
    out = run("growing_table")
    assert [day for day, action in out.items() if action == "block"] == ["2025-03-31"]
    assert out["loss with the gate"] < 0.95 * out["loss without it"]


def test_embeddings(run):
    out = run("embeddings")
    assert (out["More of the same digits"], out["With some images inverted"]) == ("pass", "block")


def test_gx_checkpoint(run):
    pytest.importorskip("great_expectations")
    out = run("gx_checkpoint")
    assert (out["March passed"], out["April passed"]) == ("True", "False")
    assert "app" in out["critical expect_batch_to_be_supported_by_reference"]


def test_every_example_has_a_test():
    assert [
        path.name for path in EXAMPLES.glob("*.py") if f"test_{path.stem}" not in globals()
    ] == []
