"""A comparison from end to end. Every input takes this one way."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

from shiftguard._core.options import Options
from shiftguard._core.results.findings import Findings
from shiftguard._core.threads import one_blas_thread
from shiftguard._pipeline.faulty import blame, mark_rows
from shiftguard._pipeline.flag import flag_rows
from shiftguard._pipeline.quarantine import without_faulty_rows
from shiftguard._pipeline.read import Inputs, read
from shiftguard._pipeline.rules import with_rules
from shiftguard._pipeline.segments import check_segments, measure_segments
from shiftguard._pipeline.steps import fit, measure
from shiftguard._pipeline.weigh import weigh_rows
from shiftguard._policy.decide import decide
from shiftguard._policy.limits import Limits
from shiftguard._shift.explaining.words import describe_texts
from shiftguard._shift.shift import measure_shift
from shiftguard._support.support import find_holes
from shiftguard._table.reading.side import Side


def run(reference: Any, incoming: Any, options: Options, policy: Limits) -> Findings:
    """Everything that `compare` measures, with the rows that the policy finds at fault."""
    if options.model is not None:
        from shiftguard._pipeline.model import with_model_task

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


def run_step(step: str, reference: Any, incoming: Any, options: Options) -> Findings:
    """Findings that hold just one of `shift`, `support` and `weights`."""
    with one_blas_thread(), read(reference, incoming, options) as inputs:
        fitted, options = fit(inputs), inputs.options
        if (domain := fitted.domain) is None:
            return fitted.findings
        found: Any
        if step == "shift":
            found, _ = describe_texts(domain.design.table, measure_shift(domain), inputs.samples)
        elif step == "weights":
            found = weigh_rows(inputs.reference, domain, options).weights
        else:
            holes = find_holes(domain, inputs.incoming.sample)
            found, _ = flag_rows(inputs.reference, inputs.incoming, options, domain, holes)
        return with_rules(replace(fitted.findings, **{step: found}), inputs.incoming.side)


def _measure_all(inputs: Inputs, policy: Limits, table: Side) -> Findings:
    fitted = fit(inputs)
    findings, scored = measure(fitted, policy)
    return with_rules(measure_segments(scored, fitted.timing, findings, policy), table)
