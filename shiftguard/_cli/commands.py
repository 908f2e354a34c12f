"""What each command does. Each takes the parsed arguments and returns the exit code."""

from __future__ import annotations

import json
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from datetime import datetime
from typing import Any

import shiftguard as sg
from shiftguard._cli import screen
from shiftguard._core.errors import InputError, ShiftguardError
from shiftguard._core.files import filesystem, is_local, join, shown, write_bytes
from shiftguard._core.options import OPTIONS, Options
from shiftguard._core.phrases import counted
from shiftguard._monitoring.history import (
    as_utc,
    previous_run,
    read_history,
    read_run,
    record_answer,
    record_run,
)
from shiftguard._policy.freshness import as_of_run
from shiftguard._policy.policy import Policy
from shiftguard._report.escaping import printable
from shiftguard._report.report import Report
from shiftguard._report.reruns import keep_override, promoted_since
from shiftguard._report.signing import signed
from shiftguard._report.storage import is_saved
from shiftguard._report.summary import summarise

HOLDS = 0
FAILS = 3


def compare(arguments: Namespace) -> int:
    options = _comparison_options(arguments)
    # A slip in these should not cost a whole comparison.
    time = as_utc(arguments.run_time)
    if arguments.history is not None and arguments.run_id and arguments.run_time is None:
        time = run.time if (run := read_run(arguments.history, arguments.run_id)) else time
    if arguments.allow is not None:
        signed(arguments.allow, arguments.by)
    with screen.progress(quiet=arguments.quiet) as announce:
        report = sg.compare(arguments.reference, arguments.incoming, **options, progress=announce)
        report = report.with_metadata(**_facts(arguments, time))
        if arguments.history is not None:
            report = _unless_repeated(report, arguments.history, time)
        if arguments.out is not None and (earlier := promoted_since(report, arguments.out)):
            screen.note("This run's batch has been promoted since, so its first report stands.")
            report = earlier
        if not report.holds(arguments.fail_on):
            if arguments.allow is not None:
                report = report.allow(arguments.allow, by=arguments.by)
            elif arguments.out is not None:
                report = keep_override(report, arguments.out)
        if not arguments.values:
            report = report.without_values()
        if arguments.out is not None:
            announce("writing the outputs")
            saved = report.save(arguments.out)
        if arguments.history is not None:
            run_id = report.metadata["run_id"]
            record_run(arguments.history, report, run_id=run_id, time=time, folder=arguments.out)
    code = _gate(report, arguments)
    if arguments.out is not None and not arguments.quiet:
        screen.note(f"Full report: {saved['html']}")
    return code


def show(arguments: Namespace) -> int:
    report = Report.load(arguments.report, rows=False)
    if arguments.policy is not None:
        report = Report.from_findings(report, Policy.load(arguments.policy))
    return _gate(report if arguments.values else report.without_values(), arguments)


def demo(arguments: Namespace) -> int:
    from shiftguard._cli import demo as tour

    screen.write(tour.INTRODUCTION)
    for place, case in enumerate(tour.cases(), 1):
        screen.write(f"\n{'=' * 78}\n{place}. {case.story}\n")
        with screen.progress(quiet=not sys.stderr.isatty()) as announce:
            report = sg.compare(case.reference, case.incoming, **tour.OPTIONS, progress=announce)
        screen.write_summary(tour.brief(summarise(report, 3)))
        if arguments.out is not None:
            folder = join(arguments.out, case.name)
            for name, table in (("reference", case.reference), ("incoming", case.incoming)):
                write_bytes(join(folder, f"{name}.csv"), table.to_csv(index=False).encode())
            screen.write(f"\nFull report: {report.save(folder)['html']}")
    screen.write(f"\n{'=' * 78}\n{tour.CLOSING}")
    if arguments.out is None:
        screen.write("For the HTML reports of these three:  shiftguard demo --out demo")
    return HOLDS


def replay(arguments: Namespace) -> int:
    options = _comparison_options(arguments, but=("time", "every"))
    if arguments.window is not None:
        options["window"] = arguments.window
    with screen.progress(quiet=arguments.quiet) as announce:
        replayed = sg.replay(
            arguments.reference,
            arguments.history,
            time=arguments.time,
            every=arguments.every,
            progress=announce,
            **options,
        )
    return _timeline(replayed, arguments)


def history(arguments: Namespace) -> int:
    from shiftguard._monitoring.gate_status import read_gate
    from shiftguard._monitoring.replay import replay_of_runs
    from shiftguard._monitoring.site import page_links

    runs = read_history(arguments.history)
    link = page_links(read_gate(arguments.history, runs=0), arguments.out or ".", {}, set())
    links = [link(run, "report.html") for run in runs]
    return _timeline(replay_of_runs(runs), arguments, links)


def overview(arguments: Namespace) -> int:
    from shiftguard._monitoring.overview import overview_dict, read_gates, summarise_gates
    from shiftguard._monitoring.site import write_overview

    gates, values = read_gates(arguments.root, runs=arguments.runs), arguments.values
    if not gates:
        raise InputError(
            f"No gate's history lies under {shown(arguments.root)}. Give the operators' "
            "output_dir, or a folder above those given to `compare --history`."
        )
    if arguments.json:
        screen.write_json(overview_dict(gates, values=values))
    else:
        screen.write_summary(summarise_gates(gates, values=values), as_markdown=arguments.markdown)
    if arguments.out is not None:
        screen.note(f"Overview: {write_overview(gates, arguments.out, values=values)}")
    return HOLDS


def prune(arguments: Namespace) -> int:
    from shiftguard._monitoring import pruning

    verb, removed = "Would remove" if arguments.dry_run else "Removed", 0
    old = pruning.prune(arguments.root, older_than=arguments.older_than, dry_run=arguments.dry_run)
    for folder, why in old:
        screen.write(printable(f"Kept {folder}: {why}" if why else f"{verb} {folder}"))
        removed += why is None
    screen.write(f"{verb} {counted(removed, 'report')}.")
    return HOLDS


def allow(arguments: Namespace) -> int:
    folder = arguments.report
    report = Report.load(folder).allow(arguments.reason, by=arguments.by)
    if report.verdict.action == "pass":
        raise InputError(f"The report in {shown(folder)} is a pass: there is nothing to allow.")
    if not is_saved(folder):
        raise InputError(f"{shown(folder)} is a file. Give the folder that holds it.")
    report.save(folder)
    history = report.metadata.get("history")
    if "dag_id" in report.metadata:  # The operators save to GATE/runs/RUN, beside GATE/history.
        history = join(_absolute(folder).rsplit("/", 2)[0], "history")
    try:
        if isinstance(history, str):
            run_id = str(report.metadata.get("run_id"))
            record_answer(
                history, "allowed", run_id=run_id, reason=arguments.reason, by=arguments.by
            )
    except ShiftguardError as error:
        screen.note(f"shiftguard: warning: the timeline will not show this. {error}")
    screen.write(
        f"Allowed. The verdict, {report.verdict.action}, stays on record with your reason. "
        "Later runs are not affected."
    )
    return HOLDS


def promote(arguments: Namespace) -> int:
    done = sg.promote(
        arguments.batch,
        arguments.to,
        reason=arguments.reason,
        by=arguments.by,
        force=arguments.force,
    )
    screen.write(printable(str(done)))
    return HOLDS


def checkpoint(arguments: Namespace) -> int:
    try:
        from shiftguard.gx import run_checkpoint
    except ImportError as error:
        raise InputError(str(error)) from None

    with redirect_stdout(sys.stderr):  # A Checkpoint's actions may print.
        run = run_checkpoint(
            arguments.project,
            arguments.name,
            batch_parameters=_typed(arguments.batch),
            expectation_parameters=_typed(arguments.parameter),
            fail_on=arguments.fail_on,
        )
    if arguments.json:
        screen.write_json(run.to_dict())
    else:
        screen.write("\n".join(map(printable, run.to_text().split("\n"))))
    return HOLDS if run.success else FAILS


def _comparison_options(arguments: Namespace, but: Sequence[str] = ()) -> dict[str, Any]:
    """The options that were given, checked before any table is read."""
    given = {name: getattr(arguments, name) for name in OPTIONS if name not in but}
    options = {name: value for name, value in given.items() if value is not None}
    if "proba" in options:
        named = dict(options["proba"])
        if None in named and len(options["proba"]) > 1:
            raise InputError("With several --proba, name each one's class: --proba CLASS=COL.")
        options["proba"] = named.get(None, named)
    Options(**options)
    if arguments.policy is not None:
        options["policy"] = Policy.load(arguments.policy)
    return options


def _facts(arguments: Namespace, time: datetime) -> dict[str, Any]:
    """What the report's metadata says about the run."""
    from shiftguard._monitoring.promotion import last_promotion

    facts = {}
    if arguments.history is not None:
        history = _absolute(arguments.history)
        gate = history.removesuffix("/history").rpartition("/")[2]
        facts = {"gate": gate, "history": shown(history), "run_id": time.isoformat()}
    if arguments.run_id:
        facts["run_id"] = arguments.run_id
    if facts and (promotion := last_promotion(arguments.reference)):
        return {**facts, "promotion": promotion}
    return facts


def _unless_repeated(report: Report, history: str, time: datetime) -> Report:
    """The report, blocked if its batch is the one that the previous run was given."""
    previous = previous_run(history, before=time, run_id=report.metadata["run_id"])
    if previous is None:
        return report
    findings = as_of_run(report, previous_fingerprint=previous.report.batch_fingerprint)
    return Report.from_findings(findings, report.policy)


def _absolute(folder: str) -> str:
    system, path = filesystem(folder)
    return (path if is_local(system) else folder).rstrip("/")


def _gate(report: Report, arguments: Namespace) -> int:
    if arguments.json:
        screen.write_json(report.to_dict())
    else:
        screen.write_summary(summarise(report), as_markdown=arguments.markdown)
    return HOLDS if report.holds(arguments.fail_on) else FAILS


def _timeline(replayed: Any, arguments: Namespace, links: Sequence[str | None] = ()) -> int:
    from shiftguard._report import timeline

    if arguments.json:
        screen.write_json(timeline.timeline_dict(replayed, values=arguments.values))
    else:
        summary = timeline.summarise_replay(replayed, values=arguments.values)
        screen.write_summary(summary, as_markdown=arguments.markdown)
    if arguments.out is not None:
        page = join(arguments.out, "timeline.html")
        html = timeline.timeline_html(replayed, values=arguments.values, links=links)
        write_bytes(page, html.encode())
        screen.note(f"Timeline: {shown(page)}")
    if arguments.save_policy is not None:
        replayed.suggest_policy(exclude=arguments.exclude).save(arguments.save_policy)
        screen.note(f"Suggested policy: {shown(arguments.save_policy)}")
    fail_on = arguments.fail_on
    holds = fail_on is None or all(report.holds(fail_on) for report in replayed.reports)
    return HOLDS if holds else FAILS


def _typed(pairs: list[tuple[str, str]] | None) -> dict[str, Any] | None:
    """Values that read as JSON, such as numbers, are taken as that. The rest are text."""
    if pairs is None:
        return None
    values: dict[str, Any] = dict(pairs)
    for name, text in pairs:
        with suppress(ValueError):
            values[name] = json.loads(text)
    return values
