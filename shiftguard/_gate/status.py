"""The ledger in the words of the pages: where each run stands, and how to answer what is open.

Reports, timelines and the overview all take their states from here, so no two can disagree.
"""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence

from shiftguard._core import files
from shiftguard._core.files import shown
from shiftguard._core.phrases import counted, sentence, without_cells
from shiftguard._gate.items import QUIET, Case, OpenItem
from shiftguard._gate.ledger import Run, leaves_old_rows, that_can_last
from shiftguard._gate.log import TRIES, Event
from shiftguard._report.wording.outline import Card, Choice, RunStatus

DAMAGED = "The gate's memory is damaged"
#: A longer command would not be read before it is run.
_NAMED_IN_A_COMMAND = 30
_HAPPENED = {
    "waiting": "Waiting for approval since",
    "timed_out": "The wait for approval ended with no answer, as of",
    "promoted": "A batch was promoted{by} at",
    "rejected": "Rejected{by} at",
    "allowed": "Allowed{lasting}{by} at",
}
#: Of a run that still waits, though a later run has judged its period again.
_NOW_SOUND = "A later check found nothing in it, but its task has not been answered."
_OUT = "All its rows leave training, the sound ones too."
#: What allowing and rejecting do to the training set, by the item's state.
_EFFECTS = {
    "notice": ("Its rows stay in training, and the notice is closed.", _OUT),
    "quarantine": ("The rows that were set aside are trained on too.", _OUT),
    "broken labels": (
        "Its labels are trained on as they are. Then check the stopped period again.",
        "Only this period stays out of training. Then check the stopped period again.",
    ),
}
_OF_A_PERIOD = ("Its rows are trained on as they are.", "Its rows stay out of training.")
_OF_A_RUN = (
    "The run goes on to training: at once if it waits, or else when it is repeated.",
    "The run stays stopped, and nothing is trained for it.",
)
_LASTING = "It and later periods like it are trained on."
_OLD_ROWS = {
    "drop": "Earlier rows, in the old unit or code, leave training.",
    "keep": "Earlier rows stay in training, in the old unit or code.",
}


def told(event: Event, *, values: bool) -> str:
    """The event in a sentence or two. A pass needs none."""
    if event.kind in TRIES:
        return event.why(values=values)
    by = f" by {event.by}" if event.by else ""
    lasting = " from now on" * event.lasting
    happened = _HAPPENED[event.kind].format(by=by, lasting=lasting)
    reason = f": {event.reason}" if event.reason else ""
    text = sentence(f"{happened} {event.recorded:%Y-%m-%d %H:%M} UTC{reason}")
    return text if values else without_cells(text)


def state_of(run: Run, items: Sequence[OpenItem]) -> str:
    """The run's status, unless something has since been found in its period or has replaced it.

    `items` are its gate's open ones, the gravest first.
    """
    status = run.status
    if status in ("waiting", "error") or (run.period is None and not run.last_try.flag):
        return status
    if run.is_superseded:
        return "superseded"
    related = [case for item in items for case in _cases_of(run, item)]
    for case in related:
        hides_more = case.state in ("notice", "quarantine") and status != "pass"
        if case.period == run.period and case.state != "waiting" and not hides_more:
            return case.state
    is_stopped = any(case.state not in QUIET for case in related)
    return "released" if run.is_open and not is_stopped else status


def status_of(run: Run, items: Sequence[OpenItem], *, values: bool) -> RunStatus:
    """What the page of the run's latest verdict says has become of it."""
    if run.last_try is not run.verdict:
        return RunStatus("superseded", f"A later try failed: {told(run.last_try, values=values)}")
    state = state_of(run, items)
    related = ((item, _cases_of(run, item)) for item in items)
    cards = [card_of(item, cases, values=values) for item, cases in related if cases]
    text = told(run.answer, values=values) if run.answer else ""
    is_news = state not in (run.last_try.action, "notice", "quarantine")
    return RunStatus(state if is_news else "", text, tuple(cards))


def card_of(item: OpenItem, cases: Sequence[Case], *, values: bool) -> Card:
    """The item with the answers to these of its open cases."""
    names = [f"{case.time:%Y-%m-%d}" if case.period is None else str(case.name) for case in cases]
    title = " to ".join(dict.fromkeys((names[0], names[-1])))
    if len(cases) > 1:
        title += f", {counted(len(cases), 'run' if cases[0].period is None else 'period')}"
    waits = [x.run.answer for x in cases if x.run and x.run.answer and x.state == "waiting"]
    links = {"Answer" + f" {x.time:%Y-%m-%d}" * (len(waits) > 1): x.link for x in waits}
    cause = cases[-1].cause(values=values) or _NOW_SOUND
    run = cases[-1].run
    if run and run.is_open and run.answer:
        cause += f" {told(run.answer, values=values)}"
    return Card(item.state, title, cause, list(_choices(item, cases)), links)


def _cases_of(run: Run, item: OpenItem) -> list[Case]:
    """The open cases that the run found, or was stopped by, or that lie in its period."""
    periods = {run.period, *(each.period for each in run.findings)} - {None}
    return [case for case in item.open if case.run is run or case.period in periods]


def _choices(item: OpenItem, cases: Sequence[Case]) -> Iterator[Choice]:
    first = item.open[0]
    is_for_other_period = first.run and first.run.period != first.period
    if item.state == "error":
        yield Choice("Run it again", "Mend the cause first. Until then nothing is trained for it.")
        if first.event.reason.startswith(DAMAGED):
            effect = "The gate goes on without what it lost, and audits its window again."
            yield _choice(item, "Allow", effect, "The lost record cannot be restored")
        elif first.name is not None:
            yield _choice(item, "Reject", "The run is given up.", "Given up", cases)
        elif first.event.name:  # Else only Airflow knows of it.
            effect = "Closes this, and rejects every other open block of the gate too."
            yield _choice(item, "Reject all", effect, "Given up", (), "--all")
    elif item.state == "waiting" and is_for_other_period:
        # The form answers the run, and not the period whose late labels stopped it.
        yield Choice("Reject", _OF_A_RUN[1])
        yield Choice("Allow", "The run goes on to training, without that period's labels.")
    else:
        yield from _answers_to_findings(item, cases)


def _answers_to_findings(item: OpenItem, cases: Sequence[Case]) -> Iterator[Choice]:
    first = item.open[0]
    # Such a period has been allowed already, and only its old rows are in question.
    is_mixed = any(each.code == "mixed_units" for each in first.findings)
    if not is_mixed:
        usual = _OF_A_RUN if first.period is None else _OF_A_PERIOD
        allowing, rejecting = _EFFECTS.get(item.state, usual)
        yield _choice(item, "Reject", rejecting, "The rows are broken", cases)
        yield _choice(item, "Allow", allowing, "The rows are sound", cases)
    can_last = [] if first.period is None else that_can_last(first.findings, first.period)
    lasting = ("The change is here to stay", [first], "--lasting")
    if is_mixed or any(map(leaves_old_rows, can_last)):
        for way, effect in _OLD_ROWS.items():
            label = f"Allow from now on, {way} old rows"
            yield _choice(item, label, f"{_LASTING} {effect}", *lasting, "--old-rows", way)
    elif can_last:
        yield _choice(item, "Allow from now on", _LASTING, *lasting)


def _choice(
    item: OpenItem, label: str, effect: str, reason: str, named: Sequence[Case] = (), *flags: str
) -> Choice:
    """With the command that gives this answer to the `named` cases."""
    if item.state == "waiting":  # Only the form's buttons end a wait.
        return Choice(label, effect)
    command = ["shiftguard", label.split()[0].lower(), _folder(item.latest.event)]
    for case in named[:_NAMED_IN_A_COMMAND]:
        is_run = case.period is None or case.state == "error"
        command += [f"--run={case.name}"] if is_run else ["--period", str(case.name)]
    return Choice(label, effect, shlex.join([*command, *flags, "--reason", reason]))


def _folder(event: Event) -> str:
    """The event's gate, as a command names it from any directory."""
    system, path = files.filesystem(event.history)
    if not files.is_local(system):  # A path object may name a connection, which only Airflow has.
        is_text = isinstance(event.history, str)
        path = shown(event.history) if is_text else system.unstrip_protocol(path)
    return path.rstrip("/").removesuffix("/history")
