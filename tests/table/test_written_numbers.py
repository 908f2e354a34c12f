import numpy as np
import pandas as pd
import pytest

import shiftguard as sg

FORMS = {
    "currency": lambda number: f"${1000 * number:,.2f}",
    "percent": lambda number: f"{10 * number:.0f}%",
    "dash": lambda number: "-" if number < 3.5 else f"{number:.2f}",
}


@pytest.mark.parametrize("in_file", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_for_rows_reads_the_references_numbers_as_compare_did(form, in_file, tmp_path):
    random = np.random.default_rng(0)
    reference, batch = (
        pd.DataFrame(
            {"amount": map(FORMS[form], random.normal(mean, 1, 600)), "x": random.random(600)}
        )
        for mean in (5, 5.5)
    )
    if in_file:
        reference.to_csv(tmp_path / "a.csv", index=False)
        reference = tmp_path / "a.csv"
    sg.compare(reference, batch).save(tmp_path / "report")
    weights = sg.Report.load(tmp_path / "report").weights
    assert weights.sample_weight.std() > 0.2
    np.testing.assert_allclose(weights.for_rows(reference), weights.sample_weight, rtol=1e-5)
