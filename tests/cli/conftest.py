import subprocess

import pytest

from shiftguard._cli import main


@pytest.fixture
def run(capsys):
    def run(line, *more):
        try:
            code = main([*line.split(), *more])
        except SystemExit as stop:
            code = stop.code
        return subprocess.CompletedProcess(line, code, *capsys.readouterr())

    return run
