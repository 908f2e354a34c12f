"""Every public name of the provider explains itself, with an example that runs."""

import pytest

import shiftguard.airflow as provider
from tests.test_docstrings import run_examples


@pytest.mark.parametrize("name", provider.__all__)
def test_a_public_name_states_its_assumption_and_has_an_example(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    public = getattr(provider, name)
    assert "assume" in public.__doc__.lower()
    run_examples(public)
