"""What each command does. Each takes the parsed arguments. Those that gate return an exit code."""

from __future__ import annotations

import json
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import nullcontext, redirect_stdout, suppress
from datetime import datetime
from tempfile import TemporaryDirectory
from typing import Any

import shiftguard as sg
from shiftguard._cli import screen
from shiftguard._cli.answers import allow as allow
from shiftguard._cli.answers import history_in
from shiftguard._cli.answers import reject as reject
from shiftguard._compare.policy.policy import Policy
from shiftguard._core.errors import InputError, ShiftguardError
from shiftguard._core.files import filesystem, is_local, join, shown, write_bytes
from shiftguard._core.options import OPTIONS, Options
from shiftguard._core.phrases import counted
from shiftguard._gate.findings import findings_of
from shiftguard._gate.items import open_items
from shiftguard._gate.ledger import read_run
from shiftguard._gate.log import as_utc
from shiftguard._gate.recording import among_runs, record_verdict, recording_errors
from shiftguard._gate.saved_runs import keep_override, run_of
from shiftguard._gate.status import status_of
from shiftguard._report.report import Report
from shiftguard._report.reruns import promoted_since
from shiftguard._report.signing import signed
from shiftguard._report.store.attachments import PAGE
from shiftguard._report.wording.escaping import printable
from shiftguard._report.wording.summary import summarise

HOLDS = 0
FAILS = 3


def check(arguments: Namespace) -> int:
    history = join(arguments.gate, "history")
    with screen.progress(quiet=arguments.quiet, values=arguments.values) as announce:
        # The gate records the errors of its check, but cannot record that it was never made.
        with recording_errors(history, run_id=None, values=arguments.values):
            gate = _gate_in(arguments.gate, arguments, announce)
        facts = {"fail_on": arguments.fail_on}
        report = gate.check(arguments.table, arguments.start, metadata=facts)
    return _gate_on(report, arguments, report.metadata.get("report_folder"))


def rehearse(arguments: Namespace) -> int:
    with (
        TemporaryDirectory() as empty,
        screen.progress(quiet=arguments.quiet, values=arguments.values) as announce,
    ):
        found = _gate_in(arguments.gate or empty, arguments, announce).rehearse(
            arguments.table, arguments.periods, start=arguments.start, columns=arguments.column
        )
    return _gate_on_all(found, arguments, "rehearsal")


def compare(arguments: Namespace) -> int:
    history, out, values = arguments.history, arguments.out, arguments.values
    run_id = arguments.run_id or None
    time = as_utc(arguments.run_time)
    if history is not None and run_id and arguments.run_time is None:
        time = run.time if (run := read_run(history, run_id)) else time
    on_record = {"run_id": run_id, "time": time, "values": values}
    with (
        nullcontext() if history is None else recording_errors(history, **on_record),
        screen.progress(quiet=arguments.quiet, values=values) as announce,
    ):
        report = _compared(arguments, time, announce)
        if out is not None:
            announce("writing the outputs")
        if history is not None:
            on_record = on_record | {"run_id": report.metadata["run_id"]}
            findings = findings_of(report, arguments.fail_on, values=values)
            record_verdict(history, report, folder=out, save=True, findings=findings, **on_record)
        elif out is not None:
            report.save(out, values=values)
    return _gate_on(report, arguments, out)


def show(arguments: Namespace) -> int:
    report = Report.load(arguments.report, rows=False)
    status = None
    if arguments.policy is not None:
        report = Report.from_findings(report, Policy.load(arguments.policy))
    else:
        with suppress(ShiftguardError):  # No history that can be read records it.
            run, ledger = run_of(arguments.report, report)
            status = status_of(
                run, open_items(ledger), values=arguments.values and report.has_values
            )
    return _gate_on(report, arguments, status=status)


def demo(arguments: Namespace) -> None:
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


def replay(arguments: Namespace) -> int:
    options = _comparison_options(arguments, but=("time", "every"))
    with screen.progress(quiet=arguments.quiet, values=arguments.values) as announce:
        replayed = sg.replay(
            arguments.reference,
            arguments.history,
            time=arguments.time,
            every=arguments.every,
            window=arguments.window,
            label_delay=arguments.label_delay,
            progress=announce,
            **options,
        )
    return _gate_on_all(replayed, arguments)


def history(arguments: Namespace) -> int:
    from shiftguard._monitoring.gate_status import read_whole_gate
    from shiftguard._monitoring.replay import RecordedRuns
    from shiftguard._monitoring.site import copying
    from shiftguard._monitoring.timelines import GateTimeline

    gate = read_whole_gate(history_in(arguments.history) or arguments.history)
    out, values, nav = arguments.out, arguments.values, {"Timeline": "timeline.html"}
    link = out and copying(gate, out, nav, "run", set(), values=values)
    code = _gate_on_all(RecordedRuns.of(GateTimeline(gate, link)), arguments)
    has_failed = any(item.state == "error" for item in gate.open)
    return FAILS if has_failed and arguments.fail_on is not None else code


def overview(arguments: Namespace) -> None:
    from shiftguard._monitoring.gate_status import read_gates
    from shiftguard._monitoring.overview import overview_dict, summarise_gates
    from shiftguard._monitoring.site import write_overview
    from shiftguard._monitoring.timelines import GateTimeline

    gates = read_gates(arguments.root, runs=arguments.runs)
    values = arguments.values
    if not gates:
        raise InputError(
            f"No gate's history lies under {shown(arguments.root)}. Give the operators' "
            "output_dir, or a folder above those given to `compare --history`."
        )
    if arguments.json:
        screen.write_json(overview_dict(gates, values=values))
    else:
        summary = summarise_gates([GateTimeline(gate, values=values) for gate in gates])
        screen.write_summary(summary, as_markdown=arguments.markdown)
    if arguments.out is not None:
        screen.note(f"Overview: {write_overview(gates, arguments.out, values=values)}")


def prune(arguments: Namespace) -> None:
    from shiftguard._monitoring import pruning

    verb = "Would remove" if arguments.dry_run else "Removed"
    removed = 0
    old = pruning.prune(arguments.root, older_than=arguments.older_than, dry_run=arguments.dry_run)
    for folder, why in old:
        screen.write(printable(f"Kept {folder}: {why}" if why else f"{verb} {folder}"))
        removed += why is None
    screen.write(f"{verb} {counted(removed, 'report')}.")


def promote(arguments: Namespace) -> None:
    done = sg.promote(
        arguments.batch,
        arguments.to,
        reason=arguments.reason,
        by=arguments.by,
        force=arguments.force,
        history=arguments.history and (history_in(arguments.history) or arguments.history),
    )
    screen.write(printable(str(done)))


def checkpoint(arguments: Namespace) -> int:
    try:
        from shiftguard.gx import run_checkpoint
    except ImportError as error:
        raise InputError(str(error)) from None

    with redirect_stdout(sys.stderr):  # A Checkpoint's actions may print.
        run = run_checkpoint(
            arguments.project,
            arguments.name,
            batch_parameters=_typed(arguments.batch, "--batch"),
            expectation_parameters=_typed(arguments.parameter, "--parameter"),
            fail_on=arguments.fail_on,
        )
    if arguments.json:
        screen.write_json(run.to_dict())
    else:
        screen.write("\n".join(map(printable, run.to_text().split("\n"))))
    return HOLDS if run.success else FAILS


def _gate_in(folder: str, arguments: Namespace, announce: Callable[[str], None]) -> sg.Gate:
    return sg.Gate(
        folder,
        time=arguments.time,
        every=arguments.every,
        window=arguments.window,
        label_delay=arguments.label_delay,
        values=arguments.values,
        progress=announce,
        **_comparison_options(arguments, but=("time", "every")),
    )


def _comparison_options(arguments: Namespace, but: Sequence[str] = ()) -> dict[str, Any]:
    """The options that were given, checked before any table is read."""
    given = {name: getattr(arguments, name) for name in OPTIONS if name not in but}
    options = {name: value for name, value in given.items() if value is not None}
    if "proba" in options:
        if len(options["proba"]) > 1 and None in dict(options["proba"]):
            raise InputError("With several --proba, name each one's class: --proba CLASS=COL.")
        named = _by_name(options["proba"], "--proba")
        options["proba"] = named.get(None, named)
    Options(**options)
    if arguments.policy is not None:
        options["policy"] = Policy.load(arguments.policy)
    return options


def _compared(arguments: Namespace, time: datetime, announce: Callable[[str], None]) -> Report:
    """The report of `compare`, judged against the run's history and its earlier tries."""
    options = _comparison_options(arguments)
    if arguments.allow is not None:  # A slip in this should not cost a whole comparison.
        signed(arguments.allow, arguments.by)
    report = sg.compare(arguments.reference, arguments.incoming, **options, progress=announce)
    report = report.with_metadata(**_facts(arguments, time))
    if arguments.history is not None:
        run = {"run_id": report.metadata["run_id"], "time": time, "fail_on": arguments.fail_on}
        report = among_runs(arguments.history, report, folder=arguments.out, **run)
    elif arguments.out is not None:
        report = keep_override(report, arguments.out, arguments.fail_on)
    if arguments.out is not None and (earlier := promoted_since(report, arguments.out)):
        screen.note("This run's batch has been promoted since, so its first report stands.")
        report = earlier
    if arguments.allow is not None and not report.holds(arguments.fail_on):
        return report.allow(arguments.allow, by=arguments.by)
    return report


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


def _absolute(folder: str) -> str:
    system, path = filesystem(folder)
    return (path if is_local(system) else folder).rstrip("/")


def _gate_on(report: Report, arguments: Namespace, folder: Any = None, status: Any = None) -> int:
    """Print a report, and say in which `folder` it was saved."""
    report = report if arguments.values else report.without_values()
    if arguments.json:
        screen.write_json(report.to_dict())
    else:
        screen.write_summary(summarise(report, status=status), as_markdown=arguments.markdown)
    if folder and not arguments.quiet:
        screen.note(f"Full report: {shown(join(folder, PAGE))}")
    return HOLDS if report.holds(arguments.fail_on) else FAILS


def _gate_on_all(replayed: sg.Replay, arguments: Namespace, name: str = "timeline") -> int:
    """Print a replay, and write its page under this `name`."""
    visible = replayed._shown(arguments.values)
    fail_on = arguments.fail_on
    if arguments.json:
        screen.write_json(visible.to_dict())
    else:
        screen.write_summary(visible._summary(), as_markdown=arguments.markdown)
    if arguments.out is not None:
        page = join(arguments.out, f"{name}.html")
        write_bytes(page, visible.to_html().encode())
        screen.note(f"{name.title()}: {shown(page)}")
    if vars(arguments).get("save_policy"):
        replayed.suggest_policy(exclude=arguments.exclude).save(arguments.save_policy)
        screen.note(f"Suggested policy: {shown(arguments.save_policy)}")
    holds = fail_on is None or all(report.holds(fail_on) for report in replayed.reports)
    return HOLDS if holds else FAILS


def _by_name(pairs: Sequence[tuple[Any, str]], flag: str) -> dict[Any, Any]:
    values = dict(pairs)
    for name, value in pairs:
        if values[name] != value:
            raise InputError(f"{flag} was given twice for {name!r}. Give each name one value.")
    return values


def _typed(pairs: list[tuple[str, str]] | None, flag: str) -> dict[str, Any] | None:
    """Values that read as JSON, such as numbers, are taken as that. The rest are text."""
    if pairs is None:
        return None
    values = _by_name(pairs, flag)
    for name, text in pairs:
        with suppress(ValueError):
            values[name] = json.loads(text)
    return values
