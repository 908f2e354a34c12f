"""The commands and their options."""

from __future__ import annotations

import argparse
import re
import sys
from datetime import timedelta
from typing import Any, NoReturn

from shiftguard._core.options import OPTIONS
from shiftguard._core.version import __version__

_ACTIONS = ("reweight", "update", "block")
_TABLE = "a file, folder, glob or URL, or DATABASE_URL#TABLE, or DATABASE_URL#'SELECT ...'"
_EXIT_CODES = "Exit codes: 0 the gate holds, 3 it does not, 2 a wrong call or an unreadable table."


class _Once(argparse.Action):
    """Stores a value. argparse would let a second one silently replace the first."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option: str | None = None) -> None:
        given = vars(namespace).setdefault("given_once", {})
        if given.setdefault(self.dest, values) != values:
            parser.error(f"{option} takes one value, but was given twice")
        setattr(namespace, self.dest, values)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation in a script would break when an option is added.
        super().__init__(**options, allow_abbrev=False)
        self.register("action", None, _Once)

    def error(self, message: str) -> NoReturn:
        complain(f"{message}\nSee `{self.prog} --help`.")
        self.exit(2)


def complain(message: str) -> None:
    from shiftguard._core.files import redact
    from shiftguard._report.wording.escaping import printable

    lines = (printable(line) for line in redact(message).split("\n"))
    print("shiftguard: error:", "\n".join(lines), file=sys.stderr)


def parser() -> argparse.ArgumentParser:
    root = _Parser(
        prog="shiftguard",
        description="Compare an incoming batch with the reference before retraining on it.",
        epilog=f"New here? Run `shiftguard demo`. {_EXIT_CODES}",
    )
    root.add_argument("--version", action="version", version=f"shiftguard {__version__}")
    commands = root.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for define in _COMMANDS:
        purpose = define.__doc__ or ""
        command = commands.add_parser(
            define.__name__[1:], help=purpose[:1].lower() + purpose[1:-1], description=purpose
        )
        define(command)
    return root


def _compare(command: argparse.ArgumentParser) -> None:
    """Compare two tables and say what to do: pass, reweight, update or block."""
    command.epilog = _EXIT_CODES
    command.add_argument(
        "reference", metavar="REFERENCE", help=f"what the model learns from: {_TABLE}"
    )
    command.add_argument("incoming", metavar="INCOMING", help="what it now meets, named likewise")
    _comparison_options(command)
    gate = command.add_argument_group("gate")
    _fail_on(gate, "block")
    gate.add_argument("--allow", metavar="REASON", help="let this run through, on record")
    _by(gate)
    gate.add_argument("--history", metavar="DIR", help="add this run to a folder of past runs")
    gate.add_argument(
        "--run-id", metavar="ID", help="names the run, so that a retry is known as one"
    )
    gate.add_argument("--run-time", metavar="ISO", help="its time in the history (default: now)")
    _output_options(command, "report.json, report.html, weights.parquet and unsupported.parquet")


def _check(command: argparse.ArgumentParser) -> None:
    """Check one period of a growing table against the periods before it, and remember it."""
    command.epilog = _EXIT_CODES
    gate = _gate_options(command, "the period")
    add = gate.add_argument
    add("--gate", metavar="DIR", required=True, help="a folder or URL for its history and reports")
    _fail_on(gate, "block")
    _output_options(command, None)


def _rehearse(command: argparse.ArgumentParser) -> None:
    """Show how often a gate would have blocked, and which planted faults it would catch."""
    gate = _gate_options(command, "the last period")
    add = gate.add_argument
    add("--periods", metavar="N", type=_count, default=26, help="how many (default: 26)")
    add("--column", metavar="COL", action="append", help="plant faults only here (repeatable)")
    add("--gate", metavar="DIR", help="a gate whose periods and answers to use; it is only read")
    _fail_on(gate, None)
    _output_options(command, "rehearsal.html")


def _gate_options(command: argparse.ArgumentParser, period: str) -> Any:
    command.add_argument("table", metavar="TABLE", help=_TABLE)
    gate = command.add_argument_group("gate")
    add = gate.add_argument
    add("--time", metavar="COL", required=True, help="the column that dates the rows")
    add("--every", metavar="PERIOD", required=True, help="the length of a period, such as 7D")
    add("--window", metavar="PERIOD", required=True, help="how far back the reference reaches")
    add("--start", metavar="DATE", help=f"when {period} begins (default: the newest that ended)")
    add("--label-delay", metavar="PERIOD", help="how long a row's label takes to be final")
    _comparison_options(command, but=("time", "every"))
    return gate


def _demo(command: argparse.ArgumentParser) -> None:
    """Show pass, reweight and block on real data that comes with scikit-learn."""
    command.add_argument("--out", metavar="DIR", help="also write the tables and their reports")


def _show(command: argparse.ArgumentParser) -> None:
    """Show a saved report, and gate on it."""
    command.epilog = _EXIT_CODES
    command.add_argument("report", metavar="DIR", help="the folder given to `compare --out`")
    command.add_argument("--policy", metavar="FILE", help="judge it by these limits instead")
    _fail_on(command, "block")
    _output_options(command, None)


def _replay(command: argparse.ArgumentParser) -> None:
    """Compare each period of a table with the reference."""
    command.add_argument(
        "reference", metavar="REFERENCE", help=f"what the model learns from: {_TABLE}"
    )
    command.add_argument("history", metavar="HISTORY", help="the later rows, named likewise")
    command.add_argument("--time", metavar="COL", help="the column that orders the rows")
    command.add_argument(
        "--every", metavar="PERIOD", default="7D", help="such as 7D (default), or a number of rows"
    )
    command.add_argument(
        "--window", metavar="PERIOD", help="roll the reference forward, keeping this much of it"
    )
    command.add_argument(
        "--label-delay", metavar="PERIOD", help="how long a label takes to be final"
    )
    _comparison_options(command, but=("time", "every"))
    _timeline_options(command)


def _history(command: argparse.ArgumentParser) -> None:
    """Show the timeline of a gate's recorded runs."""
    command.add_argument("history", metavar="DIR", help="a gate's folder, or its history")
    _timeline_options(command)


def _overview(command: argparse.ArgumentParser) -> None:
    """Show every gate whose history lies under a folder, worst first."""
    _root(command)
    command.add_argument(
        "--runs",
        metavar="N",
        type=_count,
        default=14,
        help="how many of each gate's latest runs to show (default: 14)",
    )
    _output_options(command, "index.html, and a timeline for each gate")


def _prune(command: argparse.ArgumentParser) -> None:
    """Remove old reports, keeping histories, references, and runs that were allowed."""
    _root(command)
    command.add_argument(
        "--older-than",
        metavar="DAYS",
        type=_days,
        required=True,
        help="remove reports that were saved longer ago than this",
    )
    command.add_argument("--dry-run", action="store_true", help="only list what would be removed")


def _allow(command: argparse.ArgumentParser) -> None:
    """Let a run through its gate, with the reason on record."""
    _answered_runs(command, command)
    command.add_argument(
        "--lasting", action="store_true", help="and take its findings as normal from now on"
    )
    command.add_argument(
        "--old-rows",
        choices=("keep", "drop"),
        help="with --lasting: whether to train on earlier rows that are in another unit or type",
    )


def _reject(command: argparse.ArgumentParser) -> None:
    """Close a stopped run: its batch is broken, stays out, and needs no further look."""
    which = command.add_mutually_exclusive_group()
    _answered_runs(command, which)
    which.add_argument("--all", action="store_true", help="every open block and error of the gate")


def _promote(command: argparse.ArgumentParser) -> None:
    """Make an accepted batch the new reference, keeping the old one."""
    command.add_argument("batch", metavar="BATCH", help=f"the accepted table: {_TABLE}")
    command.add_argument("--to", metavar="REFERENCE", required=True, help="the file to replace")
    command.add_argument(
        "--force", action="store_true", help="even a batch that no later comparison could use"
    )
    _reason(command)
    command.add_argument("--history", metavar="DIR", help="also record it in this gate's history")


def _checkpoint(command: argparse.ArgumentParser) -> None:
    """Run a saved Great Expectations Checkpoint, with no expectation dropped."""
    command.epilog = _EXIT_CODES
    add = command.add_argument
    add("name", metavar="NAME", help="the Checkpoint's name")
    add("--project", metavar="DIR", default=".", help="the folder that holds gx/ (default: here)")
    pairs: dict[str, Any] = {"metavar": "NAME=VALUE", "action": "append", "type": _pair}
    add("--batch", **pairs, help="a batch parameter, such as month=3 (repeatable)")
    add("--parameter", **pairs, help="a suite parameter (repeatable)")
    add(
        "--fail-on",
        type=str.lower,
        choices=("info", "warning", "critical"),
        default="critical",
        help="the mildest severity that fails the run (default: critical)",
    )
    add("--json", action="store_true", help="print the result as JSON")


def _comparison_options(command: argparse.ArgumentParser, but: tuple[str, ...] = ()) -> None:
    columns, method = (command.add_argument_group(title) for title in ("columns", "method"))
    method.add_argument("--policy", metavar="FILE", help="a JSON file of limits")
    for name, option in OPTIONS.items():
        if name in but:
            continue
        form = dict(_FORMS[option.form])
        choices = f": {', '.join(option.choices)}" if option.choices else ""
        (columns if option.names_columns else method).add_argument(
            f"--{name.replace('_', '-')}", help=option.help + choices + form.pop("note", ""), **form
        )
    method.add_argument("--quiet", "-q", action="store_true", help="show no progress")


def _timeline_options(command: argparse.ArgumentParser) -> None:
    _fail_on(command, None)
    command.add_argument(
        "--save-policy", metavar="FILE", help="write limits that fit these periods"
    )
    command.add_argument(
        "--exclude",
        metavar="PERIOD",
        action="append",
        default=[],
        help="a period that those limits should not fit (repeatable)",
    )
    _output_options(command, "timeline.html")


def _output_options(command: argparse.ArgumentParser, files: str | None) -> None:
    output = command.add_argument_group("output")
    if files:
        output.add_argument("--out", metavar="DIR", help=f"write {files}")
    form = output.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print JSON and nothing else")
    form.add_argument("--markdown", action="store_true", help="print Markdown")
    output.add_argument(
        "--no-values", dest="values", action="store_false", help="quote nothing from the data"
    )


def _fail_on(group: Any, default: str | None) -> None:
    group.add_argument(
        "--fail-on",
        type=str.lower,
        choices=_ACTIONS,
        default=default,
        help=f"exit with 3 on this action or worse (default: {default or 'never'})",
    )


def _root(command: argparse.ArgumentParser) -> None:
    command.add_argument("root", metavar="ROOT", help="a folder or URL above the gates' outputs")


def _answered_runs(command: argparse.ArgumentParser, group: Any) -> None:
    command.add_argument("folder", metavar="DIR", help="a saved report, or a gate or its history")
    command.set_defaults(all=False, lasting=False, old_rows=None)
    _reason(command)
    group.add_argument(
        "--run",
        "--start",
        "--period",
        dest="runs",
        metavar="RUN",
        action="append",
        help="in a gate or a history, the run's id or the start of its period (repeatable)",
    )


def _reason(command: argparse.ArgumentParser) -> None:
    command.add_argument("--reason", metavar="TEXT", required=True, help="why; kept on record")
    _by(command)


def _by(group: Any) -> None:
    group.add_argument("--by", metavar="NAME", help="who decided (default: your own login)")


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"{text!r} must be two parts joined by =")
    return name, value


def _class_column(text: str) -> tuple[str | None, str]:
    return _pair(text) if "=" in text else (None, text)


def _count(text: str) -> int:
    if not re.fullmatch(r"[1-9]\d{0,8}", text):
        raise argparse.ArgumentTypeError(f"{text!r} must be a whole number of at least 1")
    return int(text)


def _days(text: str) -> timedelta:
    if not re.fullmatch(r"\d{1,5}[dD]?", text):
        raise argparse.ArgumentTypeError(f"{text!r} must be a number of days, such as 90")
    return timedelta(days=int(text.rstrip("dD")))


_COMMANDS = (
    *(_rehearse, _check, _compare, _demo, _show, _replay, _history, _overview),
    *(_allow, _reject, _promote, _prune, _checkpoint),
)
#: How each form of option is written on the command line.
_FORMS: dict[str, dict[str, Any]] = {
    "column": {"metavar": "COL"},
    "columns": {"metavar": "COL", "action": "append", "note": " (repeatable)"},
    "class columns": {
        "metavar": "[CLASS=]COL",
        "action": "append",
        "type": _class_column,
        "note": " (repeatable); with two classes, the later one's column is enough",
    },
    "period": {"metavar": "PERIOD"},
    "word": {"metavar": "NAME", "type": str.lower},
    "integer": {"metavar": "N", "type": int},
}
