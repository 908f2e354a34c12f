import importlib.util

import pytest

if importlib.util.find_spec("great_expectations") is None:
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture
def context():
    import great_expectations as gx

    return gx.get_context(mode="ephemeral")


@pytest.fixture
def project(tmp_path):
    import great_expectations as gx

    return gx.get_context(mode="file", project_root_dir=tmp_path)


@pytest.fixture
def reference(tmp_path):
    from tests.gx.batches import customers

    customers(0).to_parquet(tmp_path / "reference.parquet")
    return str(tmp_path / "reference.parquet")
