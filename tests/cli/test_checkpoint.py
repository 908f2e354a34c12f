import json

import numpy as np
import pandas as pd
import pytest

from shiftguard._cli import main


def test_a_saved_checkpoint_gates_with_its_parameters(tmp_path, monkeypatch, capsys):
    gx = pytest.importorskip("great_expectations")
    from shiftguard.gx import ExpectBatchToPassShiftPolicy
    from tests.gx.batches import add_checkpoint

    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    for name, mean in (("batch", 0), ("near", 0), ("far", 9)):
        pd.DataFrame({"x": rng.normal(mean, size=200)}).to_csv(f"{name}.csv", index=False)
    context = gx.get_context(mode="file", project_root_dir=tmp_path)
    asset = context.data_sources.add_pandas("files").add_csv_asset("batch", "batch.csv")
    expectation = ExpectBatchToPassShiftPolicy(
        reference={"$PARAMETER": "reference"}, seed={"$PARAMETER": "seed"}
    )
    add_checkpoint(context, [expectation], asset.add_batch_definition_whole_dataframe("whole"))

    def run(line):
        capsys.readouterr()
        return main(f"checkpoint {line} --parameter seed=1".split())

    assert run("gate --parameter reference=near.csv") == 0
    assert run("gate --parameter reference=far.csv --json") == 3
    assert json.loads(capsys.readouterr().out)["success"] is False
    assert run("gate --parameter reference=gone.csv") == 2
    assert run("nightly") == 2
    assert "nightly" in capsys.readouterr().err
