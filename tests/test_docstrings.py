"""Every public name explains itself, with an example that runs."""

import doctest
import inspect
import logging
from importlib import import_module

import pytest

import shiftguard as sg


def run_examples(public):
    names = vars(import_module(public.__module__))
    examples = doctest.DocTestFinder().find(inspect.unwrap(public), globs=dict(names))
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    logging.disable(logging.INFO)  # Once Airflow 2 is loaded, every library logs to stdout.
    try:
        results = [runner.run(each) for each in examples]
    finally:
        logging.disable(logging.NOTSET)
    assert sum(each.attempted for each in results) > 0
    assert sum(each.failed for each in results) == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", sg.__all__)
def test_a_public_name_has_an_example_that_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(getattr(sg, name))
