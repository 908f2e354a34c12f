import json

import pytest

from shiftguard._cli.screen import _with_bar
from tests.gate.weeks import orders, with_sentinel


@pytest.mark.slow
def test_rehearse_prints_a_summary_or_json_and_writes_only_its_page(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with_sentinel(orders(10), [9]).to_parquet("orders.parquet")
    line = "rehearse orders.parquet --time created --every 7D --window 8W --periods 2 --key id"

    done = run(f"{line} --column price --out out --gate gate")
    assert done.returncode == 0 and "1 question in 2 periods" in done.stdout
    assert "period 2 of 2" in done.stderr and "drill 2 of 2" in done.stderr
    written = {each.name for each in tmp_path.rglob("*")}
    assert written == {"orders.parquet", "out", "rehearsal.html"}

    done = run(f"{line} --column shop --json --quiet --fail-on block")
    content = json.loads(done.stdout)
    assert (done.returncode, done.stderr, len(content["periods"])) == (3, "", 2)
    assert {each["column"] for each in content["drill"]["trials"]} == {None, "shop"}


def test_the_bar_fills_as_counted_steps_are_done():
    assert _with_bar("drill 6 of 10").plain == "#" * 15 + "-" * 15 + " drill 6 of 10"
    assert _with_bar("Reading the tables").plain == "Reading the tables"
