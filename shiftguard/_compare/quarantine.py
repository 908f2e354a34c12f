"""Set a few faulty rows aside, and judge the batch without them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from shiftguard._compare.faulty import Blamed, blame, mark_rows
from shiftguard._compare.policy.decide import decide
from shiftguard._compare.policy.limits import Limits
from shiftguard._compare.read import Drawn, Inputs
from shiftguard._core.results.faults import Quarantine
from shiftguard._core.results.findings import Findings
from shiftguard._core.results.verdict import Action, Reason
from shiftguard._core.sql import rule_of
from shiftguard._table.columns.selectors import select

#: One fault can hide another, so the rows that are left are searched this many times at most.
_ROUNDS = 3
#: These find rows that are missing. Setting rows aside must not look like that.
_OF_MISSING_ROWS = ("gap", "cut_short", "missing_slice")


def without_faulty_rows(
    inputs: Inputs, first: Findings, policy: Limits, measure: Callable[[Inputs], Findings]
) -> Findings | None:
    """The findings on the sound rows. None unless few enough are faulty, and the rest holds."""
    incoming = inputs.incoming
    findings = first
    blamed = Blamed(())
    reasons: list[Reason] = []
    faulty = first.faulty
    count = first.faulty_rows or 0
    if not 0 < count <= policy.max_faulty * incoming.side.rows or first.support is None:
        return None
    for _ in range(_ROUNDS):
        blocking = _blocking(policy, findings)
        more = blame(policy, findings, blocking)
        # Rows that no rule describes are known only by the first mask, and only where it is whole.
        if more.has_unsupported and (reasons or not incoming.is_whole):
            return None
        selectors = tuple(dict.fromkeys([*blamed.selectors, *more.selectors]))
        blamed = Blamed(selectors, blamed.has_unsupported or more.has_unsupported)
        if reasons:
            faulty, count = mark_rows(blamed, incoming, first.support.unsupported)
        if count > policy.max_faulty * incoming.side.rows:
            return None
        reasons += blocking
        is_faulty = faulty.to_numpy() if incoming.is_whole else select(selectors, incoming.sample)
        sound = Drawn.of_rows(incoming.sample[~is_faulty], incoming.side.population)
        findings = _with_first_gaps(measure(replace(inputs, incoming=sound)), first, reasons)
        if not _blocking(policy, findings):
            break
    else:
        return None
    share = count / incoming.side.rows
    known = None if blamed.has_unsupported else selectors
    quarantine = Quarantine(count, share, tuple(reasons), rule_of(known) if known else None, known)
    assert findings.support is not None
    unsupported = first.support.unsupported
    if incoming.is_whole:
        unsupported = unsupported & False
        unsupported.iloc[np.flatnonzero(~is_faulty)] = findings.support.unsupported.to_numpy()
    return replace(
        findings,
        support=replace(findings.support, unsupported=unsupported),
        faulty=faulty,
        faulty_rows=count,
        quarantine=quarantine,
        tables=first.tables,
        batch_fingerprint=first.batch_fingerprint,
        incoming_keys=first.incoming_keys,
    )


def _blocking(policy: Limits, findings: Findings) -> list[Reason]:
    return [each for each in decide(policy, findings).reasons if each.action == Action.BLOCK]


def _with_first_gaps(findings: Findings, first: Findings, reasons: list[Reason]) -> Findings:
    blamed = {name for reason in reasons for name in reason.columns}
    marks = [mark for mark in findings.marks if mark.measure not in _OF_MISSING_ROWS]
    marks += [x for x in first.marks if x.measure in _OF_MISSING_ROWS and x.column not in blamed]
    return replace(findings, marks=tuple(marks))
