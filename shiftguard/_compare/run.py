"""A comparison from end to end. Every input takes this one way."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from shiftguard._compare.audit import audit_periods
from shiftguard._compare.checking import check, explain
from shiftguard._compare.faulty import blame, mark_rows
from shiftguard._compare.flag import flag_rows
from shiftguard._compare.policy.decide import decide, decide_on_faults
from shiftguard._compare.policy.limits import Limits
from shiftguard._compare.quarantine import without_faulty_rows
from shiftguard._compare.read import Inputs, read
from shiftguard._compare.rules import with_rules
from shiftguard._compare.segments import check_segments, measure_segments
from shiftguard._compare.steps import encode, fit, measure
from shiftguard._compare.weigh import weigh_rows
from shiftguard._core.options import Options
from shiftguard._core.results.findings import Findings
from shiftguard._core.results.verdict import Verdict
from shiftguard._core.threads import one_blas_thread
from shiftguard._shift.explaining.words import describe_texts
from shiftguard._shift.shift import measure_shift
from shiftguard._shift.support.support import find_holes
from shiftguard._table.reading.side import Side

#: An audit draws this many rows at least, since all periods of a window share them.
_AUDITED_ROWS = 500_000


def run(reference: Any, incoming: Any, options: Options, policy: Limits) -> Findings:
    """Everything that `compare` measures, with the rows that the policy finds at fault."""
    if options.model is not None:
        from shiftguard._compare.model import with_model_task

        options = with_model_task(options)
    with one_blas_thread(), read(reference, incoming, options) as inputs:
        check_segments(inputs.reference.sample, inputs.options.segment)
        measured = partial(_measure_all, policy=policy, table=inputs.incoming.side)
        findings = measured(inputs)
        reasons = decide(policy, findings).reasons
        blamed = blame(policy, findings, reasons)
        unsupported = findings.support and findings.support.unsupported
        faulty, count = mark_rows(blamed, inputs.incoming, unsupported)
        findings = replace(findings, faulty=faulty, faulty_rows=count)
        return without_faulty_rows(inputs, findings, policy, measured) or findings


def check_faults(reference: Any, incoming: Any, options: Options, policy: Limits) -> Verdict:
    """The verdict of the checks alone, with no classifier. It says nothing of drift."""
    with one_blas_thread(), read(reference, incoming, options) as inputs:
        findings = check(encode(inputs, has_table=False), policy).findings
        return decide_on_faults(policy, with_rules(findings, inputs.incoming.side))


def audit(table: Any, options: Options, policy: Limits) -> dict[pd.Timestamp, Verdict]:
    """That verdict for each period of one table, by the period's start on the gate's clock."""
    options = replace(options, max_rows=max(options.max_rows, _AUDITED_ROWS))
    with one_blas_thread(), read(table, table, options) as inputs:
        if inputs.reference.sample.empty:
            return {}
        return audit_periods(inputs.reference, inputs.options, policy)


def run_step(step: str, reference: Any, incoming: Any, options: Options) -> Findings:
    """Findings that hold just one of `shift`, `support` and `weights`."""
    with one_blas_thread(), read(reference, incoming, options) as inputs:
        encoded, options = encode(inputs), inputs.options
        domain = fit(encoded)
        if domain is None:
            return encoded.findings
        found: Any
        if step == "shift":
            shift = measure_shift(domain, explain(encoded))
            found, _ = describe_texts(domain.design.table, shift, inputs.samples)
        elif step == "weights":
            found = weigh_rows(inputs.reference, domain, options).weights
        else:
            holes = find_holes(domain, inputs.incoming.sample)
            found, _ = flag_rows(inputs.reference, inputs.incoming, options, domain, holes)
        return with_rules(replace(encoded.findings, **{step: found}), inputs.incoming.side)


def _measure_all(inputs: Inputs, policy: Limits, table: Side) -> Findings:
    encoded = encode(inputs)
    findings, scored = measure(encoded, policy)
    return with_rules(measure_segments(scored, encoded.timing, findings, policy), table)
