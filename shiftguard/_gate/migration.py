"""Read the histories of earlier releases as events of today's format. No file is changed.

They hold no digests, so the ledger has each of their periods judged once more. They do not say
what an answer was shown, so the ledger takes what stood at its place in the log.
"""

from __future__ import annotations

import json
import re
from dataclasses import replace
from typing import Any

from shiftguard._gate.findings import Finding, findings_of
from shiftguard._gate.folders import run_folder
from shiftguard._gate.verdicts import describe_verdict
from shiftguard._report.report import Report
from shiftguard._report.store.encoding import require_version

Fields = dict[str, Any]

#: Marks, among an answer's details, that `old_rows` was chosen here and not by the person.
ASSUMED = "old_rows_assumed"


def from_run_record(content: Any) -> list[Fields]:
    """The first format kept one record for each run: its last verdict, and who allowed it."""
    require_version(content, 1, "run record")
    report = Report.from_dict(content["report"])
    run = {"run_id": str(content["run_id"]), "time": _zoned(content["time"])}
    way = content.get("folder")
    if "folder" not in content and "dag_id" in report.metadata:
        # Where the first release's operators saved their reports.
        way = run_folder("..", run["run_id"])
    verdict = describe_verdict(report, _findings(report)) | run
    verdict |= {"recorded": run["time"], "saved_in": way if isinstance(way, str) else None}
    if (override := report.override) is None:
        return [verdict]
    answer = {"recorded": _zoned(override.time), "by": override.by, "reason": override.reason}
    return [verdict, {"kind": "allowed", **run, **answer}]


def with_old_blocks_closed(events: list[Any]) -> list[Any]:
    """The first format had no way to close a block, so there any later run that held closes it."""
    if all(each.is_dated for each in events):
        return events
    held = [each.time for each in events if each.kind == "verdict" and each.flag != "stopped"]
    last = max(held, default=None)
    return [
        each if each.is_dated or not last or each.time >= last else replace(each, flag=None)
        for each in events
    ]


def from_second_format(head: Fields, stored: bytes) -> Fields:
    """The second format had events, with a gate's memory among their details."""
    details = dict(head["details"])
    codes = head["findings"]
    memory = details.pop("memory", None)
    head = head | {"details": details, "findings": None}
    if head["kind"] == "error":
        head["findings"] = tuple(map(Finding, codes))
    elif head["flag"]:
        # The command line's `--fail-on` was not recorded, but the reasons that reached it were.
        stopping = {code.partition(" ")[0] for code in codes if head["flag"] == "stopped"}
        found = _findings(Report.from_dict(json.loads(stored)["report"]), "reweight")
        head["findings"] = [x for x in found if x.effect != "stop" or x.code in stopping]
    if head["lasting"]:
        head["old_rows"], details[ASSUMED] = "keep", True
    if memory is None:
        return head
    require_version(memory, 1, "gate's record")
    head["period"] = memory["period"]
    if head["kind"] != "verdict":
        return head

    judged = [*memory["checks"], *memory["labels"]]
    judgements = [_judgement(each) for each in judged]
    of_labels = [x for each in judgements if each["of_labels"] for x in each["findings"]]
    blamed = {(x.code, x.columns): x for x in of_labels}
    head["findings"] = [blamed.get((x.code, x.columns), x) for x in head["findings"] or ()]
    head["findings"] += of_labels if head["flag"] == "stopped" else []
    columns = [name for each in memory["checks"] for name in each.get("columns", ())]
    figures: Fields = {name: {} for name in columns}
    return head | {"memory": memory | {"judgements": judgements, "figures": figures}}


def _judgement(old: Fields) -> Fields:
    of_labels = "as_of" in old
    period = old["period"] if of_labels else None
    stopping = old.get("findings", ()) if old["outcome"] == "held" else ()
    findings = [Finding(code, tuple(columns), period=period) for code, columns in stopping]
    for code, columns in old.get("quarantined", ()):
        findings.append(Finding(code, tuple(columns), effect="aside", period=period))
    return {
        "period": old["period"],
        "of_labels": of_labels,
        "as_of": old.get("as_of", old["period"]),
        "is_audit": old["outcome"] == "assumed",
        "rows": old["rows"],
        "findings": findings,
        "set_aside": old if "quarantined" in old else None,
    }


def _findings(report: Report, fail_on: str | None = None) -> list[Finding]:
    return [replace(each, values=None) for each in findings_of(report, fail_on)]


def _zoned(time: str) -> str:
    return time if re.search(r"(Z|[+-]\d\d:\d\d)$", time) else f"{time}+00:00"
