"""A weight function that a release saved gives the weights that it gave then."""

import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import shiftguard as sg

SAVED = Path(__file__).parents[1] / "fixtures" / "weight-function-v1"


def every_kind(seed, shift):
    """A column of each kind that a weight function can hold."""
    random = np.random.default_rng(seed)
    x = random.normal(shift, 1, 300).round(2)
    words = np.array(["red", "green", "blue", "tall", "short", "round", "flat", "wide"])
    return pd.DataFrame(
        {
            "number": x,
            "written": [f"${each + 10:.2f}" for each in x + random.normal(size=300)],
            "flag": x + random.normal(size=300) > 0,
            "category": np.where(x + random.normal(size=300) > 0, "a", "b"),
            "clock": [datetime.time(each) for each in random.integers(24, size=300)],
            "record": [{"size": each} for each in (x + random.normal(size=300)).round(2)],
            "tags": [list(random.choice(words, 2, replace=False)) for _ in x],
            "vector": list(random.normal(shift, 1, (300, 3)).round(2)),
            "text": [" ".join(random.choice(words[int(shift) :], 9)) for _ in x],
            "blob": [bytes([k % 256, k // 256, 255]) if k % 3 else None for k in range(300)],
            "y": x + random.normal(size=300) > 0,
        }
    )


@pytest.mark.parametrize("basis", ["covariate", "label"])
def test_the_two_files_that_hold_every_part_of_the_format_still_weigh_their_reference(basis):
    weights = sg.Report.load(SAVED / basis).weights
    assert weights.sample_weight.std() > 0.5
    np.testing.assert_allclose(weights.for_rows(every_kind(0, 0)), weights.sample_weight, rtol=1e-3)
