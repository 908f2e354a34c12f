"""Without values, no form of a timeline names a date of the data. With them, each does."""

import json
import re

import pytest

import shiftguard as sg
from tests.gate.weeks import ROWS, gate_in, orders, start, with_sentinel

pytestmark = pytest.mark.slow

#: An audit holds back one week, a fault lasts two, and labels mature.
TABLE = with_sentinel(orders(11), [3, 8, 9])
OPTIONS = {"target": "returned", "label_delay": "7D", "window": "8W"}


def dates_in(*forms):
    return re.findall(r".{0,40}2024-\d\d-\d\d", json.dumps(forms))


def replayed(folder):
    options = {"time": "created", "every": "7D", "key": "id", "n_jobs": 1} | OPTIONS
    return sg.replay(TABLE[: 8 * ROWS], TABLE[8 * ROWS :], **options)


def recorded(folder):
    for week in (8, 10):
        gate_in(folder, **OPTIONS).check(TABLE, start(week))
    return sg.Replay.from_history(folder / "history")


@pytest.mark.parametrize("made", [replayed, recorded])
def test_a_timeline_without_values_has_no_date(made, tmp_path):
    found = made(tmp_path)
    assert dates_in(found.to_html()) and dates_in(found.to_dict())
    assert dates_in(found.to_html(values=False), found.to_dict(values=False)) == []
    assert "there since period 1: 2 periods" in json.dumps(found.to_dict(values=False))


def test_the_rehearsal_of_a_gate_without_values_has_no_date(tmp_path):
    found = gate_in(tmp_path, values=False, **OPTIONS).rehearse(TABLE, periods=3, columns=[])
    reports = [each.to_dict(full=True) for each in found.reports]
    assert dates_in(str(found), found.to_html(), found.to_dict(), reports) == []
    assert found.periods == ("period 1", "period 2", "period 3")
