"""What each command does. Each takes the parsed arguments and returns the exit code."""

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
from shiftguard._cli import answers, screen
from shiftguard._compare.policy.policy import Policy
from shiftguard._core.errors import InputError, SourceError
from shiftguard._core.files import filesystem, is_local, join, shown, write_bytes
from shiftguard._core.options import OPTIONS, Options
from shiftguard._core.phrases import counted
from shiftguard._gate.findings import findings_of
from shiftguard._gate.ledger import read_run
from shiftguard._gate.log import as_utc
from shiftguard._gate.recording import among_runs, record_verdict, recording_errors
from shiftguard._gate.saved_runs import keep_override, status_in
from shiftguard._report.report import Report
from shiftguard._report.reruns import promoted_since
from shiftguard._report.signing import signed
from shiftguard._report.store.attachments import PAGE
from shiftguard._report.wording.escaping import printable
from shiftguard._report.wording.summary import summarise

HOLDS = 0
FAILS = 3


def check(arguments: Namespace) -> int:
    recording = {"run_id": None, "values": arguments.values}
    with screen.progress(quiet=arguments.quiet, values=arguments.values) as announce:
        # The gate records the errors of its check, but cannot record that it was never made.
        with recording_errors(join(arguments.gate, "history"), **recording):
            gate = _gate_in(arguments.gate, arguments, announce)
        facts = {"fail_on": arguments.fail_on}
        report = gate.check(arguments.table, arguments.start, metadata=facts)
    code = _gate(report if arguments.values else report.without_values(), arguments)
    if not arguments.quiet and (folder := report.metadata.get("report_folder")):
        screen.note(f"Full report: {join(folder, PAGE)}")
    return code


def rehearse(arguments: Namespace) -> int:
    from shiftguard._monitoring.rehearsal import wording

    values = arguments.values
    with (
        TemporaryDirectory() as empty,
        screen.progress(quiet=arguments.quiet, values=values) as announce,
    ):
        found = _gate_in(arguments.gate or empty, arguments, announce).rehearse(
            arguments.table, arguments.periods, start=arguments.start, columns=arguments.column
        )
    if arguments.json:
        screen.write_json(found.to_dict(values=values))
    else:
        screen.write_summary(
            wording.summarise(found, values=values), as_markdown=arguments.markdown
        )
    if arguments.out is not None:
        page = join(arguments.out, "rehearsal.html")
        write_bytes(page, found.to_html(values=values).encode())
        screen.note(f"Rehearsal: {shown(page)}")
    return _code_of_all(found.reports, arguments.fail_on)


def compare(arguments: Namespace) -> int:
    history, run_id = arguments.history, arguments.run_id or None
    time = as_utc(arguments.run_time)
    if history is not None and run_id and arguments.run_time is None:
        time = run.time if (run := read_run(history, run_id)) else time
    recording = {"run_id": run_id, "time": time, "values": arguments.values}
    with (
        nullcontext() if history is None else recording_errors(history, **recording),
        screen.progress(quiet=arguments.quiet, values=arguments.values) as announce,
    ):
        report = _compared(arguments, time, announce)
        if arguments.out is not None:
            announce("writing the outputs")
        _keep(report, arguments, time)
    report = report if arguments.values else report.without_values()
    code = _gate(report, arguments)
    if arguments.out is not None and not arguments.quiet:
        screen.note(f"Full report: {shown(join(arguments.out, PAGE))}")
    return code


def show(arguments: Namespace) -> int:
    report = Report.load(arguments.report, rows=False)
    status = None
    if arguments.policy is None:
        status = status_in(arguments.report, report, values=arguments.values and report.has_values)
    else:
        report = Report.from_findings(report, Policy.load(arguments.policy))
    return _gate(report if arguments.values else report.without_values(), arguments, status)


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
    return _timeline(replayed, arguments)


def history(arguments: Namespace) -> int:
    from shiftguard._monitoring.gate_status import read_gate
    from shiftguard._monitoring.replay import replay_of_runs
    from shiftguard._monitoring.site import copying
    from shiftguard._monitoring.timelines import GateTimeline

    folder = answers.history_in(arguments.history) or arguments.history
    gate = read_gate(folder, runs=0)
    if gate.problems:
        raise InputError(gate.problems[0])
    if not (gate.runs or gate.between_runs):
        raise SourceError(f"No run is recorded in {shown(folder)}.")
    out, values = arguments.out, arguments.values
    runs = GateTimeline(gate, values=values)
    if out is not None:
        link = copying(gate, out, {"Timeline": "timeline.html"}, "run", set(), values=values)
        runs = GateTimeline(gate, link, values=values)
    code = _timeline(replay_of_runs(gate.judged), arguments, runs)
    has_failed = any(item.state == "error" for item in gate.open)
    return FAILS if has_failed and arguments.fail_on is not None else code


def overview(arguments: Namespace) -> int:
    from shiftguard._monitoring.gate_status import read_gates
    from shiftguard._monitoring.overview import overview_dict, summarise_gates
    from shiftguard._monitoring.site import write_overview
    from shiftguard._monitoring.timelines import GateTimeline

    gates, values = read_gates(arguments.root, runs=arguments.runs), arguments.values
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
    answers.allow(arguments)
    return HOLDS


def reject(arguments: Namespace) -> int:
    answers.reject(arguments)
    return HOLDS


def promote(arguments: Namespace) -> int:
    done = sg.promote(
        arguments.batch,
        arguments.to,
        reason=arguments.reason,
        by=arguments.by,
        force=arguments.force,
        history=arguments.history and (answers.history_in(arguments.history) or arguments.history),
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


def _keep(report: Report, arguments: Namespace, time: datetime) -> None:
    history, out, values = arguments.history, arguments.out, arguments.values
    if history is not None:
        run = {"run_id": report.metadata["run_id"], "time": time, "values": values}
        findings = findings_of(report, arguments.fail_on, values=values)
        record_verdict(history, report, folder=out, save=True, findings=findings, **run)
    elif out is not None:
        report.save(out, values=values)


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


def _gate(report: Report, arguments: Namespace, status: Any = None) -> int:
    if arguments.json:
        screen.write_json(report.to_dict())
    else:
        screen.write_summary(summarise(report, status=status), as_markdown=arguments.markdown)
    return HOLDS if report.holds(arguments.fail_on) else FAILS


def _timeline(replayed: Any, arguments: Namespace, runs: Any = None) -> int:
    """`runs` is a `GateTimeline`, where the periods are those of a gate's history."""
    from shiftguard._report import timeline

    values = arguments.values
    if arguments.json:
        content = timeline.timeline_dict(replayed, values=values)
        screen.write_json(content | (runs.to_dict() if runs else {}))
    else:
        summary = (
            runs.summary(replayed) if runs else timeline.summarise_replay(replayed, values=values)
        )
        screen.write_summary(summary, as_markdown=arguments.markdown)
    if arguments.out is not None:
        page = join(arguments.out, "timeline.html")
        html = runs.html({}, replayed) if runs else timeline.timeline_html(replayed, values=values)
        write_bytes(page, html.encode())
        screen.note(f"Timeline: {shown(page)}")
    if arguments.save_policy is not None:
        replayed.suggest_policy(exclude=arguments.exclude).save(arguments.save_policy)
        screen.note(f"Suggested policy: {shown(arguments.save_policy)}")
    return _code_of_all(replayed.reports, arguments.fail_on)


def _code_of_all(reports: Sequence[Report], fail_on: str | None) -> int:
    holds = fail_on is None or all(report.holds(fail_on) for report in reports)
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
