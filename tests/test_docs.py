"""The manual's code runs, and its links lead somewhere.

A page's `python` blocks and `$ shiftguard` lines run in order, in one process and one empty
folder. A block after `<!-- needs a server -->` is only compiled.
"""

import importlib.util
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path
from urllib.parse import unquote

import pytest

from shiftguard._compare.policy.limits import LIMITS
from shiftguard._core.options import ARGUMENTS
from tests.reason_codes import reason_codes

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(
    r"(?P<server><!-- needs a server -->\s*?)?"
    r"^(?P<indent> *)```(?P<language>\w*)\n(?P<body>.*?)^(?P=indent)```$",
    re.MULTILINE | re.DOTALL,
)
EXTRAS = {"airflow": "airflow", "gx": "great_expectations"}

# The gate's own exit status, 3, is a result. The shell is there for quotes and redirections.
RUN_COMMAND = """
_status = __import__("subprocess").run({command!r}, shell=True).returncode
assert _status in (0, 3), f"exit status {{_status}} from " + {command!r}
"""


def runnable_blocks(text):
    """Each block's code, padded so that a traceback gives the page's line numbers."""
    for block in FENCE.finditer(text):
        body = textwrap.dedent(block["body"])
        padding = "\n" * text.count("\n", 0, block.start("body"))
        if block["language"] == "python":
            compile(padding + body, "<page>", "exec")
            if not block["server"]:
                yield padding + body
        elif block["language"] == "console" and not block["server"]:
            for command in re.findall(r"^\$ (shiftguard\b.*)", body.replace("\\\n", ""), re.M):
                yield padding + RUN_COMMAND.format(command=command)


def run_page(page, folder):
    blocks = list(runnable_blocks(page.read_text(encoding="utf-8")))
    if not blocks:
        return None
    for extra, package in EXTRAS.items():
        uses = re.compile(rf"(import|from) ({package}|shiftguard\.{extra})\b|shiftguard {extra}\b")
        if any(map(uses.search, blocks)) and importlib.util.find_spec(package) is None:
            pytest.skip(f"{page.name} needs the {extra} extra")
    (work := folder / "work").mkdir()
    # Airflow reads the source of decorated tasks, so the code is compiled under the page's name.
    program = f"for _block in {blocks!r}:\n    exec(compile(_block, {str(page)!r}, 'exec'))"
    (script := folder / "page.py").write_text(program, encoding="utf-8")
    environment = {
        **os.environ,
        "AIRFLOW_HOME": str(folder / "airflow-home"),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    return subprocess.run(
        [sys.executable, script], cwd=work, env=environment, capture_output=True, text=True
    )


def anchors(text):
    headings = re.findall(r"^#+ (.+)", FENCE.sub("", text), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text(encoding="utf-8")))
    for link in re.findall(r"(?:\]\(|\b(?:src|href)=\")([^)\s\"]+)", prose):
        if re.match(r"\w+:", link):
            continue
        name, _, anchor = unquote(link).partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (
            anchor
            and target.suffix == ".md"
            and anchor not in anchors(target.read_text(encoding="utf-8"))
        ):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_on_a_page_runs(page, tmp_path):
    run = run_page(page, tmp_path)
    if run is None:
        pytest.skip(f"{page.name} holds no code to run")
    assert run.returncode == 0, run.stderr[-4000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_relative_links_on_a_page_resolve(page):
    assert list(broken_links(page)) == []


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("```python\nx = 0\n```\n\n```python\n1 / x\n```\n", "line 6, in <module>"),
        ("```console\n$ shiftguard \\\n  --no-such-option\n```\n", "exit status 2"),
    ],
)
def test_a_page_with_broken_code_is_caught(text, error, tmp_path):
    (page := tmp_path / "page.md").write_text(text)
    assert error in run_page(page, tmp_path).stderr


def test_a_link_to_a_missing_page_or_heading_is_caught(tmp_path):
    (page := tmp_path / "page.md").write_text("# A `b`, c\n[1](#a-b-c) [2](#d) [3](e.md)")
    assert list(broken_links(page)) == ["#d", "e.md"]


def first_cells(name):
    """The names in backticks in the first column of a page's tables."""
    (page,) = (ROOT / "docs").rglob(name)
    cells = re.findall(r"^\| ([^|]+) \|", page.read_text(encoding="utf-8"), re.MULTILINE)
    return set(re.findall(r"`(\w+)`", " ".join(cells)))


def test_the_tables_of_reasons_limits_and_options_follow_the_code():
    measures = {"distance", "outside", "unseen", "residual", "swapped"}
    assert first_cells("verdicts.md") == {*reason_codes(), *LIMITS, *measures}
    assert {*ARGUMENTS, "policy"} <= first_cells("api.md")


def test_every_file_that_a_page_or_a_comment_cites_exists():
    folders = ("shiftguard", "benchmarks", "dags", "examples", "tests")
    code = [path for folder in folders for path in (ROOT / folder).rglob("*.py")]
    cited = re.compile(
        r"(?<![\w/.-])((?:docs|dags|examples|benchmarks|tests|_[a-z]+)/[\w/.-]+\.(?:md|py))\b"
    )
    missing = [
        (path.name, name)
        for path in (*PAGES, ROOT / "benchmarks" / "README.md", *code)
        for name in cited.findall(path.read_text(encoding="utf-8"))
        if not ((ROOT / name).exists() or (ROOT / "shiftguard" / name).exists())
    ]
    assert missing == []
