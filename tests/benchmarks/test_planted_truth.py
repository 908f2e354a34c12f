"""The benchmark's figures mean something only if its cases hold the truth that they claim."""

import numpy as np
import pandas as pd
import pytest

from benchmarks import shifts
from benchmarks.power import alarms_at_level


@pytest.fixture(autouse=True)
def table(monkeypatch):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(60_000, 3)), columns=["a", "b", "c"])
    rows["near_a"] = rows["a"] + rng.normal(0, 0.3, len(rows))
    rows["letter"] = rng.choice(list("uvwxyz"), len(rows))
    monkeypatch.setattr(shifts, "features", lambda name: rows)


def moments(frame):
    numbers = frame[["a", "b", "c", "near_a"]].to_numpy()
    products = (numbers[:, :, None] * numbers[:, None]).reshape(len(frame), -1)
    return np.hstack([numbers, products / 2, pd.get_dummies(frame["letter"]) * 2.0])


@pytest.mark.parametrize("kind", [*shifts.RATIOS, "rank_tilt", "thin"])
def test_the_true_weights_turn_the_reference_into_the_incoming_batch(kind):
    case = shifts.plant(kind, "generated", 0, 12_000)
    reference, incoming = moments(case.reference), moments(case.incoming).mean(axis=0)
    weighted = np.abs(case.weights @ reference / len(reference) - incoming).max()
    assert weighted < np.abs(reference.mean(axis=0) - incoming).max() / 2
    assert not pd.concat([case.reference, case.incoming]).duplicated().any()


@pytest.mark.parametrize("kind", ["tail", "gap", "box"])
def test_a_hole_holds_no_reference_row_and_exactly_the_masked_incoming_rows(kind):
    case = shifts.plant(kind, "generated", 0)
    hole = case.incoming.loc[case.unsupported, list(case.columns)]

    def inside(frame):
        return (frame[hole.columns].ge(hole.min()) & frame[hole.columns].le(hole.max())).all(axis=1)

    assert not inside(case.reference).any()
    assert (inside(case.incoming) == case.unsupported).all()
    assert case.unsupported.mean() == pytest.approx(case.hole_share, abs=0.025)


def test_a_levelled_threshold_gives_exactly_its_false_alarms_despite_ties():
    scores = np.random.default_rng(0).integers(0, 4, 90).astype(float)
    assert alarms_at_level(scores, scores, 0.05).mean() == pytest.approx(0.05)
    assert alarms_at_level(np.array([-1.0, 9.0]), scores, 0.05).tolist() == [0, 1]
