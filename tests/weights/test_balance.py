"""A report shows, column by column, how much of the difference the weights removed."""

import numpy as np
import pandas as pd
import pytest

import shiftguard as sg


def draw(seed, mean=0.0, share=0.3, nulls=0.1, rows=3000):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "moved": 1e6 + 50 * random.normal(mean, 1, rows),
            "still": random.normal(size=rows),
            "plan": random.choice(["a", "b", "c"], rows, p=[share, 0.2, 0.8 - share]),
            "patchy": np.where(random.random(rows) < nulls, np.nan, random.normal(size=rows)),
            "constant": 7,
        }
    )


@pytest.mark.filterwarnings("error")
def test_differences_are_those_computed_by_hand_and_survive_saving(tmp_path):
    reference, batch = draw(0), draw(1, mean=-0.6, share=0.5, nulls=0.2)
    report = sg.compare(reference, batch)
    report.save(tmp_path)
    assert sg.Report.load(tmp_path).weights.balance == report.weights.balance
    found = {each.column: each for each in report.weights.balance}
    assert list(found)[:3] == ["moved", "plan", "patchy"]

    spread = np.sqrt((reference.moved.var(ddof=0) + batch.moved.var(ddof=0)) / 2)
    for figure, weights in (("before", None), ("after", report.weights.sample_weight)):
        by_hand = (batch.moved.mean() - np.average(reference.moved, weights=weights)) / spread
        assert getattr(found["moved"], figure) == pytest.approx(by_hand, abs=1e-3)
    assert abs(found["plan"].before) == pytest.approx(0.42, abs=0.08)
    assert found["patchy"].before == pytest.approx(0.28, abs=0.08)
    assert max(abs(each.after) for each in found.values()) < 0.1


def test_weights_that_the_rows_carry_count_before_and_after():
    reference = draw(0, rows=6000)
    is_high = reference.moved > 1e6
    thinned = reference.assign(own=np.where(is_high, 1.0, 3.0))[
        is_high | (reference.index % 3 == 0)
    ]
    plain = sg.estimate_weights(thinned, draw(1), ignore="own").balance[0]
    assert plain.column == "moved" and plain.before < -0.3
    assert abs(sg.estimate_weights(thinned, draw(1), sample_weight="own").balance[0].before) < 0.1
